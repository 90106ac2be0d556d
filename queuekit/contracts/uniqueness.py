"""Unique keys. A key travels with its job as one short ASCII text, which is empty if unused.

A key is a letter for its mode, then a name of up to 32 letters and digits. Within a queue, one job
at a time holds a name, from its push until it is first reserved or, in mode `FINISHED`, until it is
done, failed or removed. A job whose name is held is not stored.

A job that is cancelled lets go of its name at once. If it held the name in mode `FINISHED` and has
a lease, then until it is deleted or failed, a job that takes the name is `waiting`, and signals do
not end that wait. Inspection reports such a job without a `wait`, and it keeps its `at`.
"""

STARTED, FINISHED = "s", "f"
DEBOUNCED = "d"
"""As `STARTED`, but a duplicate takes the holder's place, under the holder's id."""
FREED = "x"
"""Holds nothing. Inspection reports a key in this mode once its job has let go of it."""
