"""How others learn that a worker is alive: from its store, or from a file on its machine."""
