"""Keeps the leases of reserved jobs until they are settled."""
