"""Text that every supported database accepts: no NUL, no lone surrogate, and of bounded size."""

TEXT_LIMIT = 64 * 1024


def storable(text: str, limit: int = TEXT_LIMIT) -> str:
    """`text` in at most `limit` bytes of UTF-8, with what cannot be stored written as an escape."""
    if len(text) <= limit and len(encoded := _encode(text)) <= limit:
        return encoded.decode()
    return both_ends(text, len(text), limit)


def both_ends(text: str, length: int, limit: int = TEXT_LIMIT) -> str:
    """The start and end of `text`, around a note that the whole had `length` characters."""
    note = f"\n[... cut from {length:,} characters ...]\n"
    if limit < 2 * len(note):
        note = "..."
    keep = max((limit - len(note)) // 2, 1)
    start, end = _encode(text[:keep])[:keep], _encode(text[-keep:])[-keep:]
    return start.decode(errors="ignore") + note + end.decode(errors="ignore")


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")
