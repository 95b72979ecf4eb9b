"""How Feedline says that the data or the options are at fault."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class DataError(Exception):
    """A fault in the data or the options. Its message gives the place, the cause and what to do."""


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def counted(number: int, noun: str) -> str:
    """`1 row`, `2 rows`, `3 classes`."""
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def cause(error: BaseException) -> str:
    """An exception on one line, named unless it is one of ours."""
    text = " ".join(str(error).split())
    return text if isinstance(error, DataError) else f"{type(error).__name__}: {text}"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs what is missing."""
    try:
        yield
    except ImportError as error:
        raise DataError(f'{error}. In the project\'s folder, run: pip install ".[{extra}]"') from None
