"""Time loaders in interleaved turns, so that changes in the machine's load affect all alike."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Epoch = Callable[[], int]  # runs one epoch, and returns the number of samples in it


@dataclass(frozen=True)
class Setting:
    """The options that each benchmark's `measure` is given. The flags in `command.py` explain them."""

    root: Path
    scratch: Path
    only: tuple[str, ...]
    size: int
    batch_size: int
    workers: int
    turns: int
    seconds: float
    counts: tuple[int, ...]
    data: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def short_side(self) -> int:
        return round(self.size * 8 / 7)


def epoch_of(loader: Iterable[Any]) -> Epoch:
    return lambda: sum(len(batch["input"] if isinstance(batch, dict) else batch[0]) for batch in loader)


def compare(title: str, contenders: dict[str, Epoch], setting: Setting) -> None:
    """Print each contender's median samples a second, and the first one's rate as a multiple of it."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for epoch in contenders.values():
        epoch()  # workers start, code compiles and files are paged in
    for _ in range(setting.turns):
        for name, epoch in contenders.items():
            began = time.perf_counter()
            samples = epoch()
            while time.perf_counter() - began < setting.seconds:
                samples += epoch()
            rates[name].append(samples / (time.perf_counter() - began))
    ours, *_ = rates
    print(f"\n{title}")
    for name, measured in rates.items():
        line = (
            f"  {name:22} {statistics.median(measured):9,.0f} a second ({min(measured):,.0f} to {max(measured):,.0f})"
        )
        ratios = [one / other for one, other in zip(rates[ours], measured, strict=True)]
        against = f"   {ours}: {statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line if name == ours else line + against, flush=True)
