"""The exception for bad data or options, and helpers for writing its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class DataError(Exception):
    """A fault in the data or the options. Its message gives the place, the cause and what to do."""


class AlreadyReportedError(DataError):
    """An error that another process on this machine also reports, so this process exits without printing it."""


def some(names: Iterable[object], most: int = 5) -> str:
    """Join the first `most` names for a message: `a, b, c and 12 more`."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def counted(number: int, noun: str) -> str:
    """Format a count with its noun: `1 row`, `2 rows`, `3 classes`."""
    plural = "es" if noun.endswith("s") else "s"
    ending = "" if number == 1 else plural
    return f"{number:,} {noun}{ending}"


def cause(error: BaseException) -> str:
    """Format an exception on one line, prefixed with its type unless it is a `DataError`."""
    text = " ".join(str(error).split())
    return text if isinstance(error, DataError) else f"{type(error).__name__}: {text}"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn an `ImportError` in the block into a `DataError` with the pip command that installs this extra."""
    try:
        yield
    except ImportError as error:
        raise DataError(f'{error}. In the project\'s folder, run: pip install ".[{extra}]"') from None
