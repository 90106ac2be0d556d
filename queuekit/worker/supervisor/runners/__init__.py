"""The runner processes, as their supervisor sees them."""
