"""A run's output so far, in constant memory."""

from threading import RLock

from django_tickwheel.functions.secrets import Secrets
from django_tickwheel.text import TEXT_LIMIT, both_ends, storable


class Output:
    def __init__(self) -> None:
        self._secrets: Secrets | None = None
        self._unfinished = ""  # The end of a line waits here, as it may be the start of a secret.
        self._closed = False
        self.length = 0  # This counts all that was written, also what was cut.
        self._parts: list[str] = []
        self._held = 0
        self._lock = RLock()  # A finaliser may print in the middle of a write.

    def write(self, text: str, length: int = 0, secrets: Secrets | None = None) -> None:
        """Add `text`, which may be just the two ends of `length` characters."""
        with self._lock:
            self._secrets = secrets = secrets or self._secrets
            if secrets:
                text, self._unfinished = self._unfinished + text, ""
                text = secrets.scrub(text)
                if not self._closed:
                    safe = max(text.rfind("\n") + 1, len(text) - secrets.longest)
                    text, self._unfinished = text[:safe], text[safe:]
            self.length += length or len(text)
            text = _ends(text)
            self._parts.append(text)
            self._held += len(text)
            if self._held > 3 * TEXT_LIMIT:
                self._parts = [_ends("".join(self._parts))]
                self._held = len(self._parts[0])

    def close(self) -> None:
        """Write out the unfinished line, as the function has ended."""
        self._closed = True
        if self._unfinished:
            self.write("")

    def take(self) -> tuple[str, int]:
        """Empty the buffer, and give what `write` needs to repeat its content elsewhere."""
        with self._lock:
            taken = "".join(self._parts), self.length
            self._parts, self._held, self.length = [], 0, 0
            return taken

    def __str__(self) -> str:
        with self._lock:
            text, length = "".join(self._parts), self.length
        return storable(text) if length == len(text) else both_ends(text, length)


def _ends(text: str) -> str:
    return text if len(text) <= 2 * TEXT_LIMIT else text[:TEXT_LIMIT] + text[-TEXT_LIMIT:]
