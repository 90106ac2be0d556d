"""The bounded record of finished jobs."""
