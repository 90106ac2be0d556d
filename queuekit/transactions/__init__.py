"""Makes a job exist if and only if the transaction in which it was dispatched commits."""
