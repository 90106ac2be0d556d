"""Scans and translates a document, and publishes it once a person has approved it."""

import sys
from datetime import timedelta

import services

from queuekit import batch, durable, job


@job(rate="20/second")
def translate(page: str) -> str:
    return services.translate(page)


@job
def process(document: str) -> None:
    pages = durable.step("scan", services.scan, document)
    translated = durable.call("translate", batch(translate.bind(page) for page in pages))
    summary = durable.step("summarise", services.summarise, translated)
    durable.step("ask", print, f"Please review {document}: {summary}")

    try:
        review = durable.wait_for(f"reviewed:{document}", timeout=timedelta(days=3))
    except durable.WaitTimeout:
        review = {"approved": False, "by": "nobody"}

    if review["approved"]:
        durable.step("publish", services.publish, document, translated)
    verdict = "published" if review["approved"] else "rejected"
    durable.step("report", print, f"{document} is {verdict}, reviewed by {review['by']}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(process.dispatch(name).id)
