"""`queuekit work`: a supervisor that talks to the store, and runners that run the jobs."""
