"""Rebuild a run's parts from its checkpoint, calling nothing that it names but classes of the allowed kinds."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from lightning import LightningDataModule
from torch import nn

from feedline.core.errors import DataError, cause
from feedline.runs import checkpoint
from feedline.runs.cli import Cli, class_at

SWITCHES = ("--probabilities", "--print_config", "-h", "--help")  # the options that take no value


def restore(
    command: str, arguments: list[str], add_arguments: Callable[[ArgumentParser], object]
) -> tuple[Cli, dict[str, Any], LightningDataModule]:
    """The options, the checkpoint that the arguments name, and its DataModule with classes and statistics."""
    typed, positional = _typed(arguments)
    saved = checkpoint.load(Path(positional[0]).expanduser()) if positional else {}
    cli = Cli(command, arguments, add_arguments, _stored_options(saved, typed) if saved else None)
    for key in ("data", "model"):
        for name, value in vars(cli.config[key].get("init_args", Namespace())).items():
            if f"--{key}.{name}" not in typed and _holds_function(value):
                raise DataError(
                    f"The checkpoint's {key}.{name} names a function, and opening a checkpoint calls none. If you "
                    f"trust it, give it yourself with --{key}.{name}."
                )
    data = cli.make_data()
    if saved["feedline"]["data"]:
        data.load_state_dict(saved["feedline"]["data"])
    return cli, saved, data


def _typed(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """The options and the other words. The parser cannot tell yet, as its defaults are in the checkpoint."""
    options, positional = {}, []
    words = iter(arguments)
    for word in words:
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            options[flag.replace(".init_args", "")] = value if equals or flag in SWITCHES else next(words, "")
        else:
            positional.append(word)
    return options, positional


def _stored_options(saved: dict[str, Any], typed: dict[str, str]) -> dict[str, Any]:
    options = {key: dict(saved["feedline"]["options"][key]) for key in ("data", "model")}
    data = options["data"]["init_args"] = dict(options["data"].get("init_args", {}))
    # Where to write, and how to train, are not for a checkpoint to say.
    for name in (
        "train_transform",
        "batch_keys",
        "pin_memory",
        *(["cache_dir"] if data.get("cache_dir") else []),
    ):
        data.pop(name, None)
    if data.get("table") and "--data.root" in typed and Path(data["table"]).is_relative_to(data["root"]):
        data["table"] = str(Path(typed["--data.root"]) / Path(data["table"]).relative_to(data["root"]))
    for key in ("data", "model"):
        if renamed := typed.get(f"--{key}"):
            options[key]["class_path"] = renamed
        _check_classes(options[key], key, vouched=bool(renamed))
    return options


def _holds_function(value: Any) -> bool:
    inner = vars(value) if isinstance(value, Namespace) else value
    if isinstance(inner, dict | list | tuple):
        return any(map(_holds_function, inner.values() if isinstance(inner, dict) else inner))
    return callable(value)


def _check_classes(value: Any, place: str, vouched: bool = False) -> None:
    if isinstance(value, list):
        for item in value:
            _check_classes(item, place)
    if not isinstance(value, dict):
        return
    if "class_path" in value and not vouched:
        path = str(value["class_path"])
        if path.partition(".")[0] in sys.stdlib_module_names or "__main__" in path:
            raise _refusal(path, place)
        try:
            kind = class_at(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise DataError(
                f"The checkpoint needs {path}, which cannot be imported ({cause(error)}). Run from the folder that "
                "holds it or, if it was renamed, give its new name with --data or --model."
            ) from None
        if not isinstance(kind, type) or not (
            issubclass(kind, LightningDataModule | nn.Module) or _is_transform(kind, place)
        ):
            raise _refusal(path, place)
    for name, item in value.items():
        _check_classes(item, place if name == "init_args" else f"{place}.{name}")


def _is_transform(kind: type, place: str) -> bool:
    """A callable class of torchvision's older transforms, or one from the user's own folder."""
    file = Path(getattr(sys.modules[kind.__module__], "__file__", None) or "/")
    own = file.is_relative_to(Path.cwd()) and "site-packages" not in file.parts
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    return (
        is_callable
        and "_transform" in place
        and (own or kind.__module__.startswith("torchvision.transforms."))
    )


def _refusal(path: str, place: str) -> DataError:
    return DataError(
        f"The checkpoint names {path} as {place}. Only DataModule, nn.Module and transform classes are allowed."
    )
