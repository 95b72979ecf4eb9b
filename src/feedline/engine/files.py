"""Atomic writes of files and folders, with one clear message when the disk is full or read-only."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feedline.engine.errors import DataError

DRAFTS = ".*.new"  # glob of the temporary files that a killed process may leave behind


class WriteError(DataError):
    """The disk is full or read-only."""


@contextmanager
def written(path: Path) -> Iterator[Path]:
    """Write a file or a folder atomically.

    Yields a temporary path, at which the caller creates the file or folder. It is renamed to `path` if the block ends
    without an exception, and deleted otherwise.

    Raises:
        WriteError: In place of any `OSError`.
    """
    with writing_to(path), atomic_path(path) as draft:
        yield draft


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise WriteError(f"{path} cannot be written: {reason}. Make room there, or choose another place.") from None


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Write atomically as `written` does, but let an `OSError` through, for a caller that can do without the file."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a terminal must not be replaced
        yield path
        return
    path = path.resolve()  # replace a symlink's target, not the link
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
