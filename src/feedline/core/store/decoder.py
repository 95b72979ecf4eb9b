"""Joins a DataModule's `read` to the store, and decides when an earlier decoding can be trusted."""

import copy
import inspect
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning import LightningDataModule

from feedline.core.digests import Array, digest, digest_file
from feedline.core.errors import DataError
from feedline.core.store import Decoded

if TYPE_CHECKING:
    from feedline.core.datamodule import DataModule

PACKAGE = Path(__file__).parents[2]
# A file changed this recently could change again within one tick of its file system's clock.
SETTLED_NS, COARSELY_SETTLED_NS = 50_000_000, 2_000_000_000


class ModuleDecoder:
    def __init__(self, module: "DataModule", ids: Array, inline: Array | None) -> None:
        self.module = module
        self.ids = ids
        self.facts = module.facts
        self._inline = inline
        self._prefix = os.path.join(module.base_folder, "")
        self._own = module.has_own_reader
        self._fingerprinted = self._own and module.overrides("fingerprint")
        self._files = not (module.overrides("read") or self._fingerprinted) and inline is None
        self.recipe = recipe_of(module) if self._fingerprinted or not module.overrides("read") else None
        self._vars = dict(vars(module))

    def stamps(self, rows: Array) -> Array:
        """Digests of each file's status. Any write moves the change time, which a program cannot set back."""
        if not self._files or os.name != "posix":  # Windows has no such time
            return np.zeros(len(rows), np.uint64)
        now = time.time_ns()

        def stamp(id: str) -> int:
            try:
                status = os.stat(id if id.startswith("/") else self._prefix + id)
            except (OSError, ValueError):
                return 0
            changed = status.st_ctime_ns
            if now - changed < (SETTLED_NS if changed % 10_000_000 else COARSELY_SETTLED_NS):
                return 0
            return digest(f"{id} {status.st_ino} {status.st_size} {status.st_mtime_ns} {changed}")

        return np.fromiter(map(stamp, self.ids[rows]), np.uint64, len(rows))

    def key(self, row: int) -> int:
        id = self.ids[row]
        if self._fingerprinted:
            return digest(f"{id} {digest(self.module.fingerprint(id))}")
        if self._files:
            path = os.path.join(self._prefix, id)
            if not os.path.isfile(path):
                raise DataError(f"there is no such file in {self._prefix}")
            if os.path.getsize(path) > self.module.max_file_bytes:
                raise DataError(f"past the limit of {self.module.max_file_bytes >> 20:,} MiB for a file")
            return digest_file(path)
        return digest(id if self._inline is None else self._inline[row])

    def decode(self, row: int, key: int | None) -> Decoded:
        sample = self.module.read(self.ids[row])
        content = 0 if key is None else key if self._files else _sample_digest(sample)
        return replace(self.module.decode(sample), content=content)

    def refuse_random_reads(self, rows: Array) -> None:
        """A sample is read once, so a `read` that augments would freeze one draw into every split."""
        if not self._own or not len(rows):
            return
        for id in self.ids[np.unique(rows[np.linspace(0, len(rows) - 1, 8).astype(int)])]:
            try:
                digests = {_sample_digest(self.module.read(id)) for _ in range(2)}
            except Exception:  # the store lists it as broken
                continue
            if len(digests) > 1:
                raise DataError(
                    f"{type(self.module).__name__}.read gave different results for {id!r}. It is called once per "
                    "sample, so it must not be random: move augmentation to train_transform."
                )

    def picklable_attributes(self) -> dict[str, Any]:
        """The module as it was before its first read, without the handles opened since."""
        return {
            name: _Fresh() if isinstance(value, threading.local) else value for name, value in self._vars.items()
        } | {"trainer": None}

    def __getstate__(self) -> dict[str, Any]:
        module = copy.copy(self.module)
        vars(module).clear()
        vars(module).update(self.picklable_attributes())
        return vars(self) | {"module": module, "_vars": {}}


class _Fresh:
    """Unpickles as an empty `threading.local`, the usual home of a handle for each worker."""

    def __reduce__(self) -> tuple[Any, ...]:
        return threading.local, ()


def _sample_digest(sample: Any) -> int:
    if isinstance(sample, tuple):
        return digest([_sample_digest(part) for part in sample])
    return digest(sample if isinstance(sample, str) else np.asarray(sample))


def recipe_of(module: "DataModule") -> str:
    """The code, library versions and options that decoding depends on."""
    sources: set[Path] = set()
    built_in = {"arguments", "classes", "findings", *vars(LightningDataModule())}
    code = []
    for kind in type(module).__mro__:
        file = getattr(sys.modules.get(kind.__module__), "__file__", None)
        if file and Path(file).is_relative_to(PACKAGE):
            sources.update(Path(file).parent.rglob("*.py"))
            built_in.update(inspect.get_annotations(kind))
        elif kind is not object and not kind.__module__.startswith("lightning."):
            sources.update([Path(file)] if file else [])
            code.append(kind.__qualname__)
        # A class in a notebook has no file, and a method can be replaced while the program runs.
        for name in ("read", "read_file", "decode"):
            with suppress(KeyError, AttributeError):
                code.append(_code(vars(kind)[name].__code__))
    # A user's own options: whatever the constructor was given, and plain attributes, which may have been set since.
    plain = (str, int, float, tuple, list, dict, Path)
    attributes = {name: value for name, value in vars(module).items() if name[0] != "_" and isinstance(value, plain)}
    given = {str(n): value for n, value in enumerate(module.arguments[0]) if str(value) != str(module.root)}
    given |= module.arguments[1] | attributes
    own = {name: digest(value) for name, value in given.items() if name not in built_in}
    files = sorted(digest_file(path) for path in sources if path.is_file())
    return repr([files, code, sorted(own.items()), module.recipe()])


def _code(code: Any) -> str:
    constants = [
        _code(value) if inspect.iscode(value) else sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for value in code.co_consts
    ]
    return repr([code.co_code, code.co_names, constants])
