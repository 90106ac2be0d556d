"""From a call of a job to an envelope in a store."""
