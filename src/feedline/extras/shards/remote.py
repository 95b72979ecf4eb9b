"""Read files through fsspec, retrying with exponential backoff when storage fails."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import fsspec

from feedline.engine.errors import DataError, cause, needs_extra

log = logging.getLogger("feedline")
Result = TypeVar("Result")
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 15.0  # seconds


class MissingError(DataError):
    """Storage answered that the file does not exist."""


@dataclass(frozen=True)
class Remote:
    """A local folder or a URL. Credentials and endpoints come from the environment, so no run folder holds them."""

    url: str
    retries: int

    def __post_init__(self) -> None:
        if self.url.lower().startswith("pipe:") or "::" in self.url.replace("[::", ""):
            raise DataError(f"{self.url}: root must be a folder or one plain URL. It is never run as a command.")

    def place(self, name: str) -> str:
        """The full path or URL of a file in this folder."""
        return f"{self.url.rstrip('/')}/{name}"

    def attempt(self, name: str, work: Callable[[Any, str], Result]) -> Result:
        """Call `work(filesystem, path)` for the file `name`, with retries. `work` must be safe to repeat.

        Raises `MissingError` at once if the file does not exist, and `DataError` when the retries run out.
        """
        with needs_extra("shards"):
            try:
                storage, path = fsspec.url_to_fs(self.place(name))
            except ValueError as error:
                raise DataError(f"{self.url} is not a URL that fsspec knows: {error}.") from None
        for tried in range(self.retries + 1):
            try:
                return work(storage, path)
            except DataError:
                raise
            except FileNotFoundError as error:
                # Over HTTP, fsspec raises this for any failure to get a file's details, with the true one as its cause.
                underlying = error.__cause__ if "http" in storage.protocol else None
                if underlying is None or getattr(underlying, "status", None) in (404, 410):
                    raise MissingError(f"{self.place(name)} is missing.") from None
                fault = cause(underlying)
            except Exception as error:  # each kind of storage has exceptions of its own
                fault = cause(error)
            if tried < self.retries:
                log.warning(f"{self.place(name)}: {fault}. Trying again.")
                time.sleep(min(FIRST_PAUSE * 2**tried, LONGEST_PAUSE))
        raise DataError(f"{self.place(name)} cannot be read, after {self.retries + 1} tries: {fault}")

    def info(self, name: str) -> dict[str, Any]:
        """Ask storage, and not fsspec's cache, for a file's `size` and other details."""

        def ask(storage: Any, path: str) -> dict[str, Any]:
            storage.invalidate_cache(path)
            return dict(storage.info(path))

        return self.attempt(name, ask)

    def size(self, name: str) -> int:
        return int(self.info(name)["size"])

    def read_whole(self, name: str) -> bytes:
        return self.attempt(name, lambda storage, path: bytes(storage.cat_file(path)))

    def read(self, name: str, start: int, end: int, size: int) -> bytes:
        """Read bytes `start` to `end` of a file that is known to have `size` bytes."""

        def ranged(storage: Any, path: str) -> bytes:
            content: bytes = storage.cat_file(path, start=start, end=end)
            if len(content) == end - start:
                return content
            if len(content) == size:  # a plain web server ignores the range
                return content[start:end]
            self.refuse_cut(name, size)
            raise OSError(f"{len(content):,} of {end - start:,} bytes arrived")

        return self.attempt(name, ranged)

    def refuse_cut(self, name: str, size: int) -> None:
        """Raise `DataError` if a file no longer has `size` bytes."""
        if (found := self.size(name)) != size:
            raise DataError(
                f"{self.place(name)} is cut short or changed: it has {found:,} bytes, not {size:,}. Copy it again."
            )
