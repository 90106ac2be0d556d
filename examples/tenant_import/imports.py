"""Imports each tenant's contacts, a page to a job."""

import sys
from pathlib import Path

import crm

from queuekit import batch, current_batch, job

FOLDER = Path(__file__).with_name("contacts")

# Jobs with the same group and limit share it, so both kinds of request count against one rate.
calls_the_api = job(group="tenant:{tenant}", rate="10/second", fail_on=crm.Unauthorized)


@calls_the_api
def list_pages(tenant: str) -> None:
    current_batch().add(import_page.bind(tenant, page) for page in range(crm.count_pages(tenant)))


@calls_the_api
def import_page(tenant: str, page: int) -> None:
    """A second run writes the same file, and so does no harm."""
    (FOLDER / tenant).mkdir(parents=True, exist_ok=True)
    (FOLDER / tenant / f"{page}.txt").write_text("\n".join(crm.fetch_page(tenant, page)))


@job
def report(tenant: str) -> None:
    contacts = sum(len(file.read_text().split()) for file in FOLDER.glob(f"{tenant}/*.txt"))
    print(f"{tenant}: import {current_batch().status()}, with {contacts} contacts")


if __name__ == "__main__":
    for tenant in sys.argv[1:]:
        handle = batch([list_pages.bind(tenant)], finally_=report.bind(tenant)).dispatch()
        print(tenant, handle.id)
