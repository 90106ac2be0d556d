"""Stand-ins for services that charge for each request. Each prints a line when it is paid."""

from pathlib import Path

PUBLISHED = Path(__file__).with_name("published")


def scan(document: str) -> list[str]:
    print(f"paid: scan {document}")
    return [f"page {number} of {document}" for number in range(1, 4)]


def translate(page: str) -> str:
    print(f"paid: translate {page}")
    return page.upper()


def summarise(pages: list[str]) -> str:
    print("paid: summarise")
    return f"{len(pages)} pages, starting with {pages[0]}"


def publish(document: str, pages: list[str]) -> None:
    """A second run writes the same file, and so does no harm."""
    PUBLISHED.mkdir(exist_ok=True)
    (PUBLISHED / f"{document}.txt").write_text("\n".join(pages))
