"""The side of durable jobs that runs in their handlers. `lifecycle.durable` is the store's side.

Each operation is one coroutine. With `blocking` it never suspends, so sync handlers use it too.
"""
