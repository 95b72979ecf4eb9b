"""Time loaders in interleaved turns, so that changes in the machine's load affect all alike."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

Epoch = Callable[[], int]  # runs one epoch, and returns the number of samples in it


class Setting:
    """The parsed command line, which each benchmark's `measure` is given. The flags in `command.py` explain it."""

    root: Path
    scratch: Path  # a temporary folder
    part: str
    only: list[str]
    mixed: int
    data: dict[str, Any]
    size: int
    batch_size: int
    workers: int
    turns: int
    seconds: float
    counts: list[int]

    @property
    def module_options(self) -> dict[str, Any]:
        """The options of every DataModule that is timed."""
        return {"root": self.root, "batch_size": self.batch_size, "cache_dir": self.scratch / "cache"}

    def plain_loader(self, dataset: Any, workers: int, **options: Any) -> Iterable[Any]:
        """A shuffled `DataLoader` with persistent workers."""
        return DataLoader(
            dataset, self.batch_size, True, num_workers=workers, persistent_workers=workers > 0, **options
        )

    def plain_epochs(self, name: str, dataset: Any, **options: Any) -> dict[str, Epoch]:
        """Two contenders: a `DataLoader` with workers and one without, as either may be faster."""
        return {
            f"{name}, {workers} workers": epoch_of(self.plain_loader(dataset, workers, **options))
            for workers in (0, self.workers)
        }


def epoch_of(loader: Iterable[Any]) -> Epoch:
    return lambda: sum(len(batch["input"] if isinstance(batch, dict) else batch[0]) for batch in loader)


def compare(title: str, contenders: dict[str, Epoch], setting: Setting) -> None:
    """Print each contender's samples a second, and the rate of "Feedline" as a multiple of it."""
    for epoch in contenders.values():
        epoch()  # workers start, code compiles and files are paged in
    rates = np.array([[_rate(epoch, setting.seconds) for epoch in contenders.values()] for _ in range(setting.turns)])
    by_name = dict(zip(contenders, rates.T, strict=True))
    print(f"\n{title}")
    for name, rate in by_name.items():
        line = f"  {name:22} {np.median(rate):9,.0f} a second ({rate.min():,.0f} to {rate.max():,.0f})"
        if name != "Feedline":
            ratio = by_name["Feedline"] / rate
            line += f"   Feedline: {np.median(ratio):.2f} times ({ratio.min():.2f} to {ratio.max():.2f})"
        print(line, flush=True)


def _rate(epoch: Epoch, seconds: float) -> float:
    """Run whole epochs for at least so many seconds, and return the samples a second."""
    began = time.perf_counter()
    samples = epoch()
    while time.perf_counter() - began < seconds:
        samples += epoch()
    return samples / (time.perf_counter() - began)
