"""Store options in checkpoints and manifests, and restore them safely.

Stored options are untrusted data. Of the classes that they name, only DataModules, `nn.Module`s and transforms are
instantiated, and no function that they name is called.
"""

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
import yaml
from jsonargparse import ArgumentParser, Namespace, get_loader, set_loader
from lightning import LightningDataModule
from torch import nn

from feedline.engine.errors import DataError, cause, some
from feedline.engine.legacy import with_moved_classes

Module = TypeVar("Module")
MAX_OPTION_LENGTH = 1000  # characters of one option. A longer one is data, such as a list of files, and is not stored.
NOT_RESTORED = ("cache_dir", "pin_memory")  # these belong to the machine, so a checkpoint must not set them
_load_yaml = get_loader("yaml")


def _load_value(text: str) -> Any:
    """jsonargparse reads each value as YAML, in which a colour such as #ff0000 would be a comment."""
    return text if text.lstrip().startswith("#") and "\n" not in text else _load_yaml(text)


set_loader("yaml", _load_value, exceptions=(yaml.YAMLError,))


def class_at(path: str) -> Any:
    """Import the object at a dotted path, also if it has moved since the path was stored."""
    module, _, name = with_moved_classes(path).rpartition(".")
    return getattr(import_module(module), name)


def own_class_at(path: str, base: type) -> Any:
    """Import the class that an option names. It must subclass `base`, as the option may come from an untrusted file."""
    found = None
    if path.partition(".")[0] not in sys.stdlib_module_names:
        try:
            found = class_at(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(f"{path} cannot be imported ({cause(error)}).") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise DataError(f"{path} is not a subclass of {base.__name__}.")
    return found


def refuse_classes(value: Any, place: str) -> None:
    """Raise a `DataError` if unparsed options name, at any depth, a `class_path` that is not allowed.

    `place` is the dotted key of `value`, such as `data`.
    """
    if isinstance(value, dict) and "class_path" in value:
        _refuse_class(str(value["class_path"]), place)
    if isinstance(value, dict):
        for name, item in value.items():
            refuse_classes(item, place if name == "init_args" else f"{place}.{name}")
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_classes(item, place)


def vetted(stored: dict[str, Any], place: str, typed: Mapping[str, str | None]) -> dict[str, Any]:
    """Drop the stored options that the command line overrides, and check the rest with `refuse_classes`.

    Args:
        stored: A stored `class_path`, with its `init_args`.
        place: Its dotted key, such as `model`.
        typed: The options on the command line, by dotted key. These are trusted.

    Returns:
        The `class_path` and options to parse.
    """
    init_args = stored.get("init_args", {})
    net_option = {}
    options = {name: value for name, value in init_args.items() if f"{place}.{name}" not in typed}
    if _is_class_path(typed.get(f"{place}.net")) and isinstance(net := init_args.get("net"), dict):
        net_option["net"] = vetted(net, f"{place}.net", typed)  # it keeps its options, such as num_classes
    keywords = {"dict_kwargs": stored["dict_kwargs"]} if stored.get("dict_kwargs") else {}
    # If the command line names the class, the stored one has been renamed since, or the user vouches for it.
    stored_class = {} if place in typed else {"class_path": stored["class_path"]}
    refuse_classes({"init_args": options, **keywords, **stored_class}, place)
    return {"class_path": typed.get(place, stored["class_path"]), "init_args": options | net_option, **keywords}


def _is_class_path(value: str | None) -> bool:
    """Whether a command-line value is a dotted class path, rather than a config file."""
    return bool(value and re.fullmatch(r"\w+(\.\w+)+", value) and not value.endswith((".yaml", ".yml", ".json")))


def refuse_functions(parsed: Namespace, place: str, trusted: Mapping[str, str | None]) -> None:
    """Raise a `DataError` if a parsed option holds a function, unless its dotted key is in `trusted`.

    This has to follow parsing, which turns the name of a function into the function.
    """
    for name, value in vars(parsed).items():
        if name == "net" and _is_class_path(trusted.get(f"{place}.net")):  # its own options are still the stored ones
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
    """Raise a `DataError` unless `path` names a DataModule, an `nn.Module` or a transform class."""
    cls = None
    if path.partition(".")[0] not in sys.stdlib_module_names and "__main__" not in path:
        try:
            cls = class_at(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(
                f"The stored options need {path}, which cannot be imported ({cause(error)}). Run from the folder "
                "that holds it or, if it was renamed, give its new name with --data or --model."
            ) from None
    if not isinstance(cls, type) or not (issubclass(cls, LightningDataModule | nn.Module) or _is_transform(cls, place)):
        raise DataError(
            f"The stored options name {path} as {place}. Only DataModule, nn.Module and transform classes are made "
            f"unasked. If you trust it, give it yourself with --{'.'.join(place.split('.')[:2])}."
        )


def _is_transform(cls: type, place: str) -> bool:
    """Whether a transform option names a callable class from torchvision's v1 transforms or the user's own folder."""
    file = Path(getattr(sys.modules[cls.__module__], "__file__", None) or "/")
    is_local = file.is_relative_to(Path.cwd()) and "site-packages" not in file.parts
    is_callable = any("__call__" in vars(base) for base in cls.__mro__)
    return is_callable and "_transform" in place and (is_local or cls.__module__.startswith("torchvision.transforms."))


def storable_options(module: Any) -> dict[str, Any]:
    """Serialise a module's constructor arguments for a checkpoint.

    Returns:
        `options`, those that fit in a short JSON value, and `objects`, the names of the others.
    """
    parameters = inspect.signature(type(module)).parameters
    positional, named = module.made_with
    given = dict(zip(parameters, positional, strict=False)) | named
    given |= {name: vars(module).get(name) for name in parameters if name in module.__dataclass_fields__}
    options, objects = {}, []
    for name in given.keys() - set(NOT_RESTORED):
        try:
            written = json.dumps(given[name], default=lambda path: str(Path(path).absolute()))
        except (TypeError, ValueError):
            written = ""
        if 0 < len(written) <= MAX_OPTION_LENGTH:
            options[name] = json.loads(written)
        else:
            objects.append(name)
    return {"options": dict(sorted(options.items())), "objects": sorted(objects)}


def make_module(cls: type[Module], stored: Mapping[str, Any], given: Mapping[str, Any]) -> Module:
    """Instantiate a DataModule from untrusted `stored` options and the caller's `given` ones, which override them."""
    stored = {name: value for name, value in stored.items() if name not in given}
    refuse_classes(stored, "data")
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(cls, "data", instantiate=False, skip=set(given), fail_untyped=False)
    try:
        parsed = parser.parse_object({"data": stored})
    except argparse.ArgumentError as error:
        raise DataError(f"The stored options do not suit {cls.__name__}: {cause(error)}") from None
    refuse_functions(parsed.get("data", Namespace()), "data", {})
    return cls(**vars(parser.instantiate(parsed).get("data", Namespace())), **given)


def load_module(cls: type[Module], path: Any, given: dict[str, Any]) -> Module:
    """Restore a DataModule from a checkpoint of Feedline's commands or a plain Trainer. `given` overrides options."""
    for lightning_argument in ("map_location", "weights_only"):  # nothing is unpickled, and nothing goes to a device
        given.pop(lightning_argument, None)
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    run = checkpoint.get("feedline", {})
    if not (state := run.get("data") or checkpoint.get(cls.__qualname__)):
        raise DataError(f"{path} holds nothing of a {cls.__name__}.")
    stored = run["options"]["data"].get("init_args", {}) if run else state.get("options")
    if stored is None and not given:
        raise DataError(f"{path} does not hold the options of its {cls.__name__}. Give them as keywords.")
    if not run and (missing := [name for name in state.get("objects", ()) if name not in given]):
        raise DataError(f"{path} cannot hold the options {some(missing)}, as they are objects. Give them as keywords.")
    stored = {name: value for name, value in (stored or {}).items() if name not in NOT_RESTORED}
    module = make_module(cls, stored, given)
    module.load_state_dict(state)  # type: ignore[attr-defined]
    return module
