"""The duties that run beside the path of a job."""
