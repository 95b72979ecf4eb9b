"""A DataModule's options, into a checkpoint as plain values and back out."""

import argparse
import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from jsonargparse import ArgumentParser, Namespace

from feedline.errors import DataError, cause, some
from feedline.saved.named import refuse_classes, refuse_functions

Module = TypeVar("Module")
LONGEST = 1000  # characters of one option. A longer one is data, such as a list of files, and is not stored.
NOT_RESTORED = ("cache_dir", "pin_memory")  # where to write, and on what machine, are not for a checkpoint to say


def storable_options(module: Any) -> dict[str, Any]:
    """The constructor's arguments under `options`, and the names of those that are no plain values under `objects`."""
    parameters, (positional, named) = inspect.signature(type(module)).parameters, module.made_with
    given = dict(zip(parameters, positional, strict=False)) | named
    given |= {name: vars(module)[name] for name in parameters if name in module.__dataclass_fields__}
    options, objects = {}, []
    for name in given.keys() - set(NOT_RESTORED):
        try:
            written = json.dumps(given[name], default=lambda path: str(Path(path).absolute()))
        except (TypeError, ValueError):
            written = ""
        if 0 < len(written) <= LONGEST:
            options[name] = json.loads(written)
        else:
            objects.append(name)
    return {"options": dict(sorted(options.items())), "objects": sorted(objects)}


def make_module(kind: type[Module], stored: Mapping[str, Any], given: Mapping[str, Any]) -> Module:
    """From stored options, which are only ever data, and from the caller's own, which win and are trusted."""
    stored = {name: value for name, value in stored.items() if name not in given}
    refuse_classes(stored, "data")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(kind, "data", instantiate=False, skip=set(given), fail_untyped=False)
    try:
        parsed = parser.parse_object({"data": stored})
    except argparse.ArgumentError as error:
        raise DataError(f"The stored options do not suit {kind.__name__}: {cause(error)}") from None
    refuse_functions(parsed.get("data", Namespace()), "data")
    return kind(**vars(parser.instantiate(parsed).get("data", Namespace())), **given)


def load_module(kind: type[Module], path: Any, given: dict[str, Any]) -> Module:
    """From a checkpoint that Feedline's commands wrote, or that a plain Trainer did."""
    for lightnings in ("map_location", "weights_only"):  # nothing is unpickled, and nothing goes to a device
        given.pop(lightnings, None)
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    run = checkpoint.get("feedline", {})
    if not (state := run.get("data") or checkpoint.get(kind.__qualname__)):
        raise DataError(f"{path} holds nothing of a {kind.__name__}.")
    stored = run["options"]["data"].get("init_args", {}) if run else state.get("options")
    if stored is None and not given:
        raise DataError(f"{path} does not hold the options of its {kind.__name__}. Give them as keywords.")
    if not run and (missing := [name for name in state.get("objects", ()) if name not in given]):
        raise DataError(f"{path} cannot hold the options {some(missing)}, as they are objects. Give them as keywords.")
    stored = {name: value for name, value in (stored or {}).items() if name not in NOT_RESTORED}
    module = make_module(kind, stored, given)
    module.load_state_dict(state)  # type: ignore[attr-defined]
    return module
