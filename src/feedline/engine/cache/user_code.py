"""A user's own `read` or `read_file`: checking it, keying the cache on it, and sending it to a worker."""

import inspect
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np

from feedline.engine.cache.readers import Calls, Files, Reader, WithTarget, decode_paired, digest_raw
from feedline.engine.digests import digest_file
from feedline.engine.errors import DataError

_PLAIN = (str, int, float, tuple, list, dict, Path)


class RemembersArguments:
    """Remembers how a module came about: its constructor's arguments, and its file as that was when imported."""

    made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *positional: Any, **named: Any) -> Self:
        module = super().__new__(cls)
        module.made_with = positional, named
        return module

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._home_at_import = _digest_home(cls)  # type: ignore[attr-defined]


class UserCode:
    """A module's reading methods. It pickles as the module was before its first read, with no handle opened since."""

    def __init__(self, module: Any, built_in: type) -> None:
        self.module, self.built_in = module, built_in
        self.attributes = {
            name: _Fresh() if isinstance(value, threading.local) else value for name, value in vars(module).items()
        } | {"trainer": None}

    def has(self, method: str) -> bool:
        """Whether a method is the user's, wherever their file lies."""
        return getattr(getattr(self.module, method), "__func__", None) is not getattr(self.built_in, method)

    @property
    def reads_by_id(self) -> bool:
        return self.has("read") or (self.has("read_file") and self.has("fingerprint"))

    def read(self, id: str) -> Any:
        return self.module.read(id)

    def read_file(self, path: Path) -> Any:
        return self.module.read_file(path)

    def read_target(self, id: str) -> Any:
        return self.module.read_target(id)

    def fingerprint(self, id: str) -> object:
        return self.module.fingerprint(id)

    def recipe(self, declared: Collection[str]) -> str | None:
        """The user's classes, and their options beside the `declared` ones. None if nothing may be kept."""
        if self.has("read") and not self.has("fingerprint"):
            return None
        module, (positional, named) = self.module, self.module.made_with
        classes = [kind for kind in type(module).__mro__ if kind not in self.built_in.__mro__]
        # An option may be kept in a field, be handed to a constructor, or be set on the module afterwards.
        options = {
            name: value
            for name, value in vars(module).items()
            if name in module.__dataclass_fields__ or (name[0] != "_" and isinstance(value, _PLAIN))
        }
        options = {name: value for name, value in (named | options).items() if name not in {*declared, "made_with"}}
        given = [value for value in positional if str(value) != str(module.root)]
        try:
            methods = [inspect.getsource(method) for method in (module.read, module.read_file)]
            return str(
                joblib.hash(
                    [methods, [_code_of(kind) for kind in classes], sorted(options.items()), given, module.encoding]
                )
            )
        except Exception:  # code with no source, or an option that cannot be pickled
            return None

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (type(self.module), self.attributes, self.built_in)


def _rebuilt(kind: type, attributes: dict[str, Any], built_in: type) -> UserCode:
    module: object = object.__new__(kind)
    vars(module).update(attributes)
    return UserCode(module, built_in)


class _Fresh:
    """Unpickles as an empty `threading.local`, the usual home of a handle for each worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return threading.local, ()


def _digest_home(kind: type) -> int | None:
    """The digest of the file that defines a class, if there is one."""
    with suppress(OSError, KeyError, AttributeError, TypeError):
        return digest_file(str(sys.modules[kind.__module__].__file__))
    return None


def _code_of(kind: type) -> object:
    if now := _digest_home(kind):  # a file that was edited since its import is not the code that runs
        return kind.__qualname__, now, vars(kind).get("_home_at_import")
    members = {name: value for name, value in vars(kind).items() if not name.startswith("__")}  # as in a notebook
    return {
        name: inspect.getsource(value) if inspect.isfunction(value) else repr(value) for name, value in members.items()
    }


def with_targets(inputs: Reader, own: UserCode, decode: Callable[[Any], Any]) -> Reader | None:
    """A reader that also reads each row's target, from the user's code or from its file. None if there is neither."""
    samples = inputs.samples
    targets: Reader | None = None
    if own.has("read_target"):
        targets = Calls(samples, decode, own.read_target, None)
        refuse_random_reads(targets, type(own.module).__name__, "read_target")
    elif "target_file" in samples:
        targets = Files(samples, decode, own.module.base_folder, Path, 4 << 30, ("target_file",))
    return targets and WithTarget(samples, partial(decode_paired, inputs.decode), inputs, targets)


def refuse_random_reads(reader: Reader, name: str, method: str = "read") -> None:
    """A sample is read once, so a `read` that augments would freeze one draw into every split."""
    rows = reader.samples.used
    rows = rows[np.linspace(0, len(rows) - 1, min(8, len(rows))).astype(int)]
    for id, entry in zip(reader.samples.texts("id", rows), reader.entries(rows), strict=True):
        try:
            digests = {
                digest_raw(reader.read(entry) if method == "read" else reader.decode(reader.read(entry)))
                for _ in range(2)
            }
        except Exception:  # the store lists it as broken
            continue
        if len(digests) > 1:
            raise DataError(
                f"{name}.{method} gave different results for {id!r}. It is called once per "
                "sample, so it must not be random: move augmentation to train_transform."
            )
