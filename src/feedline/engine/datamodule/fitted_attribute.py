"""How `classes`, `mean` and the like show on a DataModule."""

from collections.abc import Callable
from typing import Any


class FittedAttribute:
    """An attribute that reads as what was fitted or restored. Until there is that, it reads as it was set."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self.convert = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self.name] = value

    def __get__(self, module: Any, owner: type) -> Any:
        if module is None:
            return None  # the default of an option
        learnt = module.fitted_state()
        values = {"classes": learnt.target.names, **learnt.statistics} if learnt else {}
        return self.convert(values[self.name]) if self.name in values else vars(module).get(self.name)
