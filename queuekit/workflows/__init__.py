"""Chains, batches and schedules, as an application builds them."""
