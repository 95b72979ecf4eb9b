"""Rebuild a run's parts from its checkpoint, with whatever the command line overrides."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from lightning import LightningDataModule

from feedline.core.named import refuse_classes, refuse_functions
from feedline.runs import checkpoint
from feedline.runs.cli import Cli

SWITCHES = ("--probabilities", "--print_config", "-h", "--help")  # the options that take no value


def restore(
    command: str, arguments: list[str], add_arguments: Callable[[ArgumentParser], object]
) -> tuple[Cli, dict[str, Any], LightningDataModule]:
    """The options, the checkpoint that the arguments name, and its DataModule with classes and statistics."""
    typed, positional = _typed(arguments)
    saved = checkpoint.load(Path(positional[0]).expanduser()) if positional else {}
    cli = Cli(command, arguments, add_arguments, _stored_options(saved, typed) if saved else None)
    for key in ("data", "model"):
        refuse_functions(cli.config[key], key, typed)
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
        given = {
            name: value for name, value in options[key].get("init_args", {}).items() if f"--{key}.{name}" not in typed
        }
        options[key]["init_args"] = given
        if f"--{key}" in typed:  # renamed since, or vouched for by the user
            del options[key]["class_path"]
        refuse_classes(options[key], key)
        options[key].setdefault("class_path", typed.get(f"--{key}"))
    return options
