"""Follows the transactions of SQLAlchemy, Django and psycopg, and holds their jobs to the end."""
