"""Faults of a single loader: random evaluation, rows dropped, repeated or reweighted, and workers that draw alike."""

import math
from collections import Counter
from collections.abc import Iterator, Sized
from itertools import chain, cycle, islice
from typing import Any

from lightning.fabric.utilities.data import sized_len
from torch.utils.data import DataLoader, DistributedSampler

from feedline.engine.audit.reading import digests_of, planned_batches, replay
from feedline.engine.errors import counted

MAX_REPEATED = 0.25  # the share of a loader's samples that may repeat another by chance
WORKER_TRIALS = 32  # samples that each worker makes. A mere flip draws alike for so many once in four billion times


def random_evaluation(split: str, loader: Any, most: int | None) -> Iterator[str]:
    """Make the same batches twice, with at most about `most` samples. A shuffled order is no fault."""
    batches = planned_batches(loader)
    if batches is None:
        first, second = (sorted(chain.from_iterable(map(digests_of, loader))) for _ in range(2))
        varies = first != second
    else:
        batches = batches if most is None else batches[: math.ceil(most / len(batches[0]))]
        # In one pass, as new workers would each begin with the same copy of the dataset's own generator.
        made = list(replay(loader, batches + batches, min(loader.num_workers, 1)))
        varies = made[: len(batches)] != made[len(batches) :]
    if varies:
        yield (
            f"Evaluation is random: the {split} loader gives other values each time that it reads a sample. After "
            f"random_split all parts share one transform. Give {split} a dataset of its own, with no augmentation."
        )


def miscounted_rows(split: str, loader: Any, digests: list[int] | None, shares_dataset: bool) -> Iterator[str]:
    """Check that an evaluation loader counts each row once.

    Args:
        digests: Of all samples that it yielded, if it was read to its end.
        shares_dataset: Another split has a dataset of this length, so a sampler may choose this one's part.
    """
    batches = planned_batches(loader)
    if batches is not None and isinstance(loader.dataset, Sized):
        drawn = Counter(chain.from_iterable(batches))
        drawn_again = Counter(chain.from_iterable(planned_batches(loader) or ()))
        expected = len(loader.dataset)
        if shares_dataset or isinstance(loader.sampler, DistributedSampler):
            expected = (sized_len(loader.sampler) or expected) if loader.batch_size else drawn.total()
        yielded = drawn.total() if digests is None else len(digests)
        if max(drawn.values()) > 1 or (drawn != drawn_again and not loader.drop_last):
            yield (
                f"Rows are repeated or reweighted: the {split} loader's sampler draws {len(drawn):,} different rows of "
                f"{len(loader.dataset):,}, in {counted(drawn.total(), 'draw')}. Use a sampler in training alone."
            )
            return
        if yielded < expected:
            yield (
                f"Rows are dropped: the {split} loader gives {yielded:,} of its {expected:,}. Turn drop_last off, and "
                "let no sampler or collate_fn leave any out."
            )
    if digests:
        yield from repeated_samples(split, loader, digests)


def repeated_samples(split: str, loader: Any, digests: list[int]) -> Iterator[str]:
    """Check the digests of all that a loader yielded for far more repeats than chance would give."""
    distinct = len(set(digests))
    if distinct >= (1 - MAX_REPEATED) * len(digests):
        return
    found = f"the {split} loader gives {counted(len(digests), 'sample')}, of which {distinct:,} are different."
    if planned_batches(loader) is None and isinstance(loader, DataLoader) and loader.num_workers > 1:
        yield f"Workers repeat each other: {found} Have each worker take its own share, by get_worker_info()."
    elif split != "train":
        yield f"Rows are repeated: {found} Oversample after the split, and in training alone."


def workers_drawing_alike(loader: Any) -> Iterator[str]:
    """Have two workers each make the same samples twice. A random dataset must not give both the same."""
    batches = planned_batches(loader)
    if not batches or loader.num_workers < 2:
        return
    indices = list(islice(cycle(batches[0]), WORKER_TRIALS))
    one, other, one_again, _ = replay(loader, [indices] * 4, workers=2)
    if one == other and one != one_again:
        yield (
            "Workers repeat each other: all draw the same augmentations, as each has a copy of one random generator. "
            "Draw from torch's global generator, or seed yours in worker_init_fn."
        )
