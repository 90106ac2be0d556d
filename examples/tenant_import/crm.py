"""Stands in for a CRM's API, which allows each tenant 10 requests a second."""

CONTACTS = {"acme": 1200, "globex": 150, "initech": 40}
PAGE_SIZE = 50


class Unauthorized(Exception):
    pass


def count_pages(tenant: str) -> int:
    if tenant not in CONTACTS:
        raise Unauthorized(f"{tenant} has not connected its account")
    return -(-CONTACTS[tenant] // PAGE_SIZE)


def fetch_page(tenant: str, page: int) -> list[str]:
    numbers = range(CONTACTS[tenant])[page * PAGE_SIZE :][:PAGE_SIZE]
    return [f"contact{number}@{tenant}.example" for number in numbers]
