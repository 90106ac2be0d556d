"""Text for people to read, in a terminal, a log or a page."""

PROSE = "\n\t\u00a0\u200c\u200d\u202f\u3000"
"""Characters to keep in prose: line breaks, tabs, and some languages' spaces and joiners."""


def printable(text: str, keep: str = "") -> str:
    """Escape, as in `\\x1b`, whatever could control a terminal, or reorder or hide text."""
    if text.isprintable():
        return text
    unseen = (char for char in set(text) if not char.isprintable() and char not in keep)
    return text.translate({ord(char): ascii(char)[1:-1] for char in unseen})


def plural(count: int, noun: str, nouns: str = "") -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def interval(seconds: float) -> str:
    """The exact length, in the largest unit that divides it."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds % size == 0:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:,.10g} s"
