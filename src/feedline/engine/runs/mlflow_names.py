"""Escape the names of logged metrics for MLflow."""

import re
from collections.abc import Callable, Mapping, Sequence

from lightning.pytorch.loggers import MLFlowLogger


def names_for_loggers(classes: Sequence[str], loggers: Sequence[object]) -> Sequence[str]:
    """Lightning drops from MLflow's keys all that is not ASCII, so for that logger 猫 is written as u732b."""
    if not any(isinstance(logger, MLFlowLogger) for logger in loggers):
        return classes
    return [_escaped(r"[^\w -]", name) for name in classes]


def with_plain_keys(log: Callable[..., None], metrics: Mapping[str, float], step: int | None) -> None:
    """The same for the names that a model of the user's logs."""
    log({_escaped(r"[^\w/. -]", key): value for key, value in metrics.items()}, step)


def _escaped(pattern: str, name: str) -> str:
    return re.sub(pattern, lambda sign: f"u{ord(sign[0]):04x}", name, flags=re.ASCII)
