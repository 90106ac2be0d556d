"""Compares queuekit with other job queues. Run `python -m benchmarks --help`."""
