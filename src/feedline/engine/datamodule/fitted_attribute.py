"""The descriptor behind a DataModule's `classes`, `mean` and similar attributes."""

from collections.abc import Callable
from typing import Any


class FittedAttribute:
    """Reads as the fitted or restored value, passed through `convert`. Before there is one, it reads as it was set."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self.name] = value

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return None  # the default of an option
        fitted = module.fitted_state()
        values = {"classes": fitted.target.names, **fitted.statistics} if fitted else {}
        return self.convert(values[self.name]) if self.name in values else vars(module).get(self.name)
