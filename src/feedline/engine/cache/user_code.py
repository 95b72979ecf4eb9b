"""A user's own `read` or `read_file`: validate it, key the cache on it, and pickle it for workers."""

import inspect
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np

from feedline.engine.cache.imports import digest_imported_files
from feedline.engine.cache.readers import Reader, digest_raw
from feedline.engine.cache.store import Store
from feedline.engine.digests import Array, digest_file
from feedline.engine.errors import DataError
from feedline.engine.samples.screen import MAX_UNREADABLE_FRACTION

_PLAIN_TYPES = (str, int, float, tuple, list, dict, Path)


class RemembersArguments:
    """A mixin that records the constructor's arguments, and the hash of each subclass's source file at import."""

    made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        module = super().__new__(cls)
        module.made_with = positional, named
        return module

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._digest_at_import = _digest_source_file(cls)  # type: ignore[attr-defined]


class UserCode:
    """A picklable wrapper of a DataModule's reading methods.

    It pickles the module's attributes as they were before the first read, so handles opened since are left out.

    Args:
        module: The user's DataModule.
        built_in: The Feedline class to compare it with, to tell which methods are overridden.
    """

    def __init__(self, module: Any, built_in: type) -> None:
        self.module = module
        self.built_in = built_in
        self.attributes = {
            name: _EmptyThreadLocal() if isinstance(value, threading.local) else value
            for name, value in vars(module).items()
        } | {"trainer": None}

    def has(self, method: str) -> bool:
        """Whether the user has overridden `method`."""
        return getattr(getattr(self.module, method), "__func__", None) is not getattr(self.built_in, method)

    def read(self, id: str) -> Any:
        return self.module.read(id)

    def read_file(self, path: Path) -> Any:
        return self.module.read_file(path)

    def read_target(self, id: str) -> Any:
        return self.module.read_target(id)

    def fingerprint(self, id: str) -> object:
        return self.module.fingerprint(id)

    def collate_fn(self, samples: list[dict[str, Any]]) -> Any:
        return self.module.collate_fn(samples)

    def recipe(self, declared: Collection[str]) -> str | None:
        """Compute the cache key from the user's source code and options, leaving out the `declared` options.

        Returns None if the samples must not be cached: `read` has no `fingerprint`, or the code cannot be hashed.
        """
        if self.has("read") and not self.has("fingerprint"):
            return None
        module = self.module
        positional, named = module.made_with
        classes = [cls for cls in type(module).__mro__ if cls not in self.built_in.__mro__]
        # An option may be kept in a field, be handed to a constructor, or be set on the module afterwards.
        options = {
            name: value
            for name, value in vars(module).items()
            if name in module.__dataclass_fields__ or (name[0] != "_" and isinstance(value, _PLAIN_TYPES))
        }
        options = {name: value for name, value in (named | options).items() if name not in {*declared, "made_with"}}
        given = [value for value in positional if str(value) != str(module.root)]
        try:
            methods = [inspect.getsource(method) for method in (module.read, module.read_file)]
            imported = digest_imported_files(cls.__module__ for cls in classes)
            return str(joblib.hash([methods, list(map(_code_of, classes)), imported, options, given, module.encoding]))
        except Exception:  # code with no source, or an option that cannot be pickled
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self.module), self.attributes, self.built_in)


def _unpickle(cls: type, attributes: dict[str, Any], built_in: type) -> UserCode:
    module: object = object.__new__(cls)
    vars(module).update(attributes)
    return UserCode(module, built_in)


class _EmptyThreadLocal:
    """Unpickles as an empty `threading.local`, in which users commonly keep a handle for each worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return threading.local, ()


def _digest_source_file(cls: type) -> int | None:
    """Hash the source file that defines a class. Returns None if there is none."""
    with suppress(OSError, KeyError, AttributeError, TypeError):
        return digest_file(str(sys.modules[cls.__module__].__file__))
    return None


def _code_of(cls: type) -> object:
    """Identify a class's code for the cache key: by its file's hash, or else by the source of its members."""
    if current_digest := _digest_source_file(cls):  # a file that was edited since its import is not the code that runs
        return cls.__qualname__, current_digest, vars(cls).get("_digest_at_import")
    members = {name: value for name, value in vars(cls).items() if not name.startswith("__")}  # as in a notebook
    return {
        name: inspect.getsource(value) if inspect.isfunction(value) else repr(value) for name, value in members.items()
    }


def refuse_random_reads(reader: Reader, name: str, method: str = "read") -> dict[int, Any]:
    """Read a few samples twice, and raise a `DataError` if the results differ.

    Each sample is read once and cached, so a `read` that augments would freeze one random draw into every split.

    Returns:
        What was read, by row.
    """
    rows = reader.samples.used
    rows = rows[np.linspace(0, len(rows) - 1, min(8, len(rows))).astype(int)]
    read = {}
    for row, entry in zip(rows.tolist(), reader.entries(rows), strict=True):
        try:
            digests = set()
            for _ in range(2):
                sample = reader.read(entry)
                digests.add(digest_raw(sample if method == "read" else reader.decode(sample)))
        except Exception:  # the store lists it as broken
            continue
        if len(digests) > 1:
            raise DataError(
                f"{name}.{method} gave different results for {reader.samples.cell('id', row)!r}. It is called once per "
                "sample, so it must not be random: move augmentation to train_transform."
            )
        read[row] = sample
    return read


def is_stale(store: Store, reader: Reader, read: dict[int, Any]) -> bool:
    """Whether the cache differs from these rows as they were just read, for a cause that its key cannot see."""
    for row, sample in read.items():
        with suppress(Exception):  # the store lists it as broken
            if not np.array_equal(reader.decode(sample).parts["input"], store[row]["input"]):
                return True
    return False


def raise_users_error(reader: Reader, unreadable: Array) -> None:
    """Re-raise the error of a user's `read` with its traceback, if it failed on so many rows that it has a bug."""
    if len(unreadable) > MAX_UNREADABLE_FRACTION * len(reader.samples.used):
        with suppress(DataError, OSError):  # these are faults of the files, and get the usual message
            reader.read(reader.entries(unreadable[:1])[0])
