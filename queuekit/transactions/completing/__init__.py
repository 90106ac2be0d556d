"""`complete_in`: lets a job's database transaction commit only once.

The transaction inserts a row for the job, and the row's primary key keeps a second run from doing
so. The table is in the application's database, whichever store has the queue.
"""
