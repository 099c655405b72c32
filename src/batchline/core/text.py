"""Names from data, made safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
