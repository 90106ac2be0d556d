"""What a job is: its options, its arguments, and what surrounds its handler."""
