"""What the store keeps for durable jobs, and what a worker does on their behalf.

A job's saved steps are signals to itself, which weigh nothing. So they are written under its lease,
travel with it in a move, and are deleted with it. An event, or the end of a job that it has called,
reaches it as a signal that does weigh, and that ends its wait.
"""
