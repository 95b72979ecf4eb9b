"""Write a file or a folder whole or not at all, and say so in one message when the disk refuses."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feedline.engine.errors import DataError

DRAFTS = ".*.new"  # what a killed process may leave behind


class WriteError(DataError):
    """The disk is full or read-only."""


@contextmanager
def written(path: Path) -> Iterator[Path]:
    """Yields a draft, to be made as a file or a folder. It takes the place of `path` once the block has ended well."""
    with writing_to(path), drafted(path) as draft:
        yield draft


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn the disk's refusal into a message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise WriteError(f"{path} cannot be written: {reason}. Make room there, or choose another place.") from None


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """As `written`, for a caller that can do without the file, and so wants the OSError itself."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a terminal must not be replaced
        yield path
        return
    path = path.resolve()  # nor must a link
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.new")
    try:
        yield draft
        if draft.is_file():
            with open(draft, "rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the name with no content
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        with suppress(OSError):
            draft.unlink()
