"""Options in a checkpoint or a manifest are only data: of what they name, only classes of allowed kinds are made."""

import argparse
import inspect
import json
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import torch
from jsonargparse import ArgumentParser, Namespace
from lightning import LightningDataModule
from torch import nn

from feedline.engine.errors import DataError, cause, some

Module = TypeVar("Module")
LONGEST = 1000  # characters of one option. A longer one is data, such as a list of files, and is not stored.
NOT_RESTORED = ("cache_dir", "pin_memory")  # where to write, and on what machine, are not for a checkpoint to say
MOVED = {
    "feedline.images.digits.": "feedline.data.digits.",
    "feedline.sequences.strokes.": "feedline.data.digit_strokes.",
}


def class_at(path: str) -> Any:
    module, _, name = with_moved_classes(path).rpartition(".")
    return getattr(import_module(module), name)


def own_class_at(path: str, base: type) -> Any:
    """The subclass of `base` that an option names. Nothing else is returned, as the option may come from a file."""
    found = None
    if path.partition(".")[0] not in sys.stdlib_module_names:
        try:
            found = class_at(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(f"{path} cannot be imported ({cause(error)}).") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise DataError(f"{path} is not a subclass of {base.__name__}.")
    return found


def with_moved_classes(text: str) -> str:
    """Migrate the class paths that earlier releases stored in checkpoints, configs and manifests."""
    for old, new in MOVED.items():
        text = text.replace(old, new)
    return text


def refuse_classes(value: Any, place: str) -> None:
    """Look through plain options, before they are parsed. `place` is their key, such as data."""
    if isinstance(value, dict) and "class_path" in value:
        _refuse_class(str(value["class_path"]), place)
    if isinstance(value, dict):
        for name, item in value.items():
            refuse_classes(item, place if name == "init_args" else f"{place}.{name}")
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_classes(item, place)


def vetted(stored: dict[str, Any], place: str, typed: Mapping[str, str | None]) -> dict[str, Any]:
    """A stored class with its options, less those that the command line gives. What is left is looked through."""
    held, named_again = stored.get("init_args", {}), {}
    options = {name: value for name, value in held.items() if f"{place}.{name}" not in typed}
    if _names_net(typed.get(f"{place}.net")) and isinstance(net := held.get("net"), dict):
        named_again["net"] = vetted(net, f"{place}.net", typed)  # it keeps its options, such as num_classes
    # A class that the line names has been renamed since, or is vouched for by the user.
    keywords = {"dict_kwargs": stored["dict_kwargs"]} if stored.get("dict_kwargs") else {}
    refuse_classes(
        {"init_args": options, **keywords} | ({} if place in typed else {"class_path": stored["class_path"]}), place
    )
    return {"class_path": typed.get(place, stored["class_path"]), "init_args": options | named_again, **keywords}


def _names_net(value: str | None) -> bool:
    return bool(value and re.fullmatch(r"\w+(\.\w+)+", value) and not value.endswith((".yaml", ".yml", ".json")))


def refuse_functions(parsed: Namespace, place: str, trusted: Mapping[str, str | None]) -> None:
    """Look through a class's parsed options, in which the name of a function has become the function."""
    for name, value in vars(parsed).items():
        if name == "net" and _names_net(trusted.get(f"{place}.net")):  # its own options are still the stored ones
            refuse_functions(value.get("init_args", Namespace()), f"{place}.net", trusted)
        elif f"{place}.{name}" not in trusted and _holds_function(value):
            raise DataError(
                f"The stored option {place}.{name} names a function, and none is called unasked. If you trust it, "
                f"give it yourself with --{place}.{name}."
            )


def _holds_function(value: Any) -> bool:
    inner = vars(value) if isinstance(value, Namespace) else value
    if isinstance(inner, dict | list | tuple):
        return any(map(_holds_function, inner.values() if isinstance(inner, dict) else inner))
    return callable(value)


def _refuse_class(path: str, place: str) -> None:
    kind = None
    if path.partition(".")[0] not in sys.stdlib_module_names and "__main__" not in path:
        try:
            kind = class_at(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(
                f"The stored options need {path}, which cannot be imported ({cause(error)}). Run from the folder "
                "that holds it or, if it was renamed, give its new name with --data or --model."
            ) from None
    if not isinstance(kind, type) or not (
        issubclass(kind, LightningDataModule | nn.Module) or _is_transform(kind, place)
    ):
        raise DataError(
            f"The stored options name {path} as {place}. Only DataModule, nn.Module and transform classes are made "
            f"unasked. If you trust it, give it yourself with --{'.'.join(place.split('.')[:2])}."
        )


def _is_transform(kind: type, place: str) -> bool:
    """A callable class of torchvision's older transforms, or one from the user's own folder."""
    file = Path(getattr(sys.modules[kind.__module__], "__file__", None) or "/")
    own = file.is_relative_to(Path.cwd()) and "site-packages" not in file.parts
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    return is_callable and "_transform" in place and (own or kind.__module__.startswith("torchvision.transforms."))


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
    refuse_functions(parsed.get("data", Namespace()), "data", {})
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
