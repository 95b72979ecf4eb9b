"""Time contenders in interleaved turns, so that a machine's changing mood affects all alike."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Epoch = Callable[[], int]  # runs one epoch, and returns the number of samples in it


@dataclass(frozen=True)
class Setting:
    """What each part's `measure` is given. `runs/benchmark.py` explains the fields."""

    root: Path
    scratch: Path
    only: tuple[str, ...]
    size: int
    batch_size: int
    workers: int
    turns: int
    seconds: float
    counts: tuple[int, ...]

    @property
    def short_side(self) -> int:
        return round(self.size * 8 / 7)


def epoch_of(loader: Iterable[Any]) -> Epoch:
    return lambda: sum(len(batch["input"] if isinstance(batch, dict) else batch[0]) for batch in loader)


def compare(work: str, contenders: dict[str, Epoch], setting: Setting) -> None:
    """Print each contender's rate, and that of the first as a multiple of it."""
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
    print(f"\n{work}")
    for name, taken in rates.items():
        line = f"  {name:22} {statistics.median(taken):9,.0f} a second ({min(taken):,.0f} to {max(taken):,.0f})"
        ratios = [one / other for one, other in zip(rates[ours], taken, strict=True)]
        against = f"   {ours}: {statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line + against * (name != ours), flush=True)
