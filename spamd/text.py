"""Keeps text from mail as text, wherever it is shown."""


def printable(text: str) -> str:
    """Escapes line breaks, terminal controls, direction overrides and invalid bytes."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
