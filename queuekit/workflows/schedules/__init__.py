"""Schedules, from `@job(cron=...)` and from `queuekit.schedule()` alike.

A schedule is one waiting job of an internal queue, called its *entry*, whose deadline is the next
tick. Any worker reserves it then, and one write stores the tick's job and the entry's next wait. So
there is no leader, ticks follow the store's clock, and a schedule costs nothing between its ticks.

Only the worker that has reserved an entry writes it. Everyone else dispatches a *change*, which
joins a transaction as any job does. A worker delivers that to the entry as a signal.
"""
