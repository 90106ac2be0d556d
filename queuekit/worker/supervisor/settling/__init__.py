"""From the end of a run to the store."""
