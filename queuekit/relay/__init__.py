"""Carries jobs from one store to another: push them there first, and only then delete them here."""
