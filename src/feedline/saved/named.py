"""Stored options name classes. Only those of the allowed kinds are ever made, and no function is called."""

import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning import LightningDataModule
from torch import nn

from feedline.errors import DataError, cause


def class_at(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)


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


def refuse_functions(parsed: Namespace, place: str, trusted: Collection[str] = ()) -> None:
    """Look through a class's parsed options, in which the name of a function has become the function."""
    for name, value in vars(parsed).items():
        if f"{place}.{name}" not in trusted and _holds_function(value):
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
