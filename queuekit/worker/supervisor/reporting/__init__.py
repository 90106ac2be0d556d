"""What a worker logs and counts."""
