"""Find the YAML configs that come with Feedline."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

import feedline
from feedline.engine.legacy import with_moved_classes

PACKAGE = Path(feedline.__file__).parent
FOLDERS = PACKAGE / "configs", PACKAGE.parents[1] / "configs"  # in a wheel, and in a checkout


def config_argument(value: str) -> str:
    """What to give the parser for `--config value`, which is a path or YAML text.

    An installed Feedline has its configs with it, so configs/NAME.yaml works from any folder. A file that names a
    class which has moved is passed as text, with the new name.
    """
    name = Path(Path(value).as_posix().removeprefix("configs/"))
    bundled = [str(folder / name.with_suffix(".yaml")) for folder in FOLDERS if name.name]
    path = next((path for path in [value, *bundled] if os.path.exists(path)), value)
    text = Path(path).read_text("utf-8") if os.path.isfile(path) else ""
    return path if with_moved_classes(text) == text else with_moved_classes(text)


def bundled_data_options() -> list[dict[str, Any]]:
    """The DataModule's options in each file of configs/. A file of another form is passed over."""
    options = []
    for folder in FOLDERS:
        for path in folder.glob("*.yaml"):
            with suppress(yaml.YAMLError, KeyError, TypeError, ValueError):
                options.append(dict(yaml.safe_load(path.read_text("utf-8"))["data"]["init_args"]))
    return options
