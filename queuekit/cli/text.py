"""Values as a terminal should show them."""


def printable(text: str, *, lines: bool = False) -> str:
    """With every character that could steer a terminal spelled out, as in `\\x1b`."""
    if lines:
        return "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
