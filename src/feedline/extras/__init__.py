"""Optional parts. Each can be removed by deleting its folder."""

from pathlib import Path


def has_extra(name: str) -> bool:
    return Path(__file__).with_name(name).joinpath("__init__.py").is_file()
