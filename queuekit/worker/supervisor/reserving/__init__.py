"""Decides which queue to reserve from, when, and how many jobs."""
