"""What outlives a job: results, batches, cancellations and cron ticks, kept as a store's records.

Each step here can be repeated. It is taken before the job that causes it is settled, so a crash
in between only makes another worker take it again.
"""
