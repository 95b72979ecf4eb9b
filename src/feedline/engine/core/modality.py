"""What an input is. A kind is a frozen value: its fields are its options, and it keeps nothing of any data."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.digests import Array
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.loading.collate import Batch, BatchDataset, Collate
from feedline.engine.samples import Note, Samples

Statistics = dict[str, Any]  # all that was learnt from the training rows, as plain values or tensors for the checkpoint


@dataclass(frozen=True)
class Modality:
    parts: ClassVar[tuple[str, ...]] = ("input",)  # the arrays that `decode` gives
    facts: ClassVar[Fields] = []  # and its own columns in the store's index
    max_file_bytes: ClassVar[int] = 4 << 30
    inline: ClassVar[bool] = False  # a table holds the samples themselves, rather than their paths
    named_groups: ClassVar[bool] = True  # a group's name means the same under another root, as a speaker's does
    cautions: ClassVar[tuple[str, ...]] = ()  # what Feedline cannot vouch for with this kind
    normalize = "loader"  # where bytes become floats. Only a kind that sends bytes has a choice.
    if_random: ClassVar[str] = "eval_transform is random. Move its random steps to train_transform."

    # Decode.

    def recognises(self, path: Path) -> bool:
        """Whether a file with none of the usual endings is a sample all the same."""
        return False

    def read_file(self, path: Path) -> Any:
        """As little of a file as `decode` needs."""
        raise NotImplementedError

    def read_whole(self, path: Path) -> Any:
        """A file for a user's code, in the form that their `read` returns."""
        return self.read_file(path)

    def decode(self, sample: Any) -> Decoded:
        raise NotImplementedError

    def recipe(self) -> object:
        """The options, source files and library versions that decoding depends on. They key the cache."""
        return None

    # Look over what was decoded.

    def refuse(self, samples: Samples, store: Store) -> None:
        """Stop where the set as a whole would be misread."""

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        """Skip or remark on single rows. `fitted` is empty unless it comes from a run."""
        return []

    def similarity(self) -> Similarity:
        """What finds the samples that come from one original."""
        return Similarity()

    def profile(self, store: Store, rows: Array) -> Array | None:
        """A few numbers for each of these rows, by which groups that nobody declared can show."""
        return None

    # Fit and batch.

    def fit(self, store: Store, rows: Array) -> Statistics:
        return {}

    def collate(self, statistics: Statistics, training: bool) -> Collate:
        raise NotImplementedError

    def check_batches(self, training: BatchDataset, scored: BatchDataset, rows: Array) -> None:
        """Try a user's transforms on these training rows, and refuse them if they would spoil the score."""

    def lengths(self, store: Store, rows: Array) -> Array | None:
        """To batch rows of like length together."""
        return None

    def scored_at_once(self, store: Store, rows: Array, outputs: int, batch_size: int) -> int:
        """How many of these rows go in a batch that is scored, with so many outputs at each step or pixel."""
        return batch_size

    def extents(self, store: Store, rows: Array) -> Array:
        """[rows, axes]: each input's height and width, or its steps, before any resizing or cut."""
        return np.zeros((len(rows), 0), np.int64)

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        """The numbers that go into a batch beside each row's input."""
        return {"label": labels, "row": np.arange(len(labels))}

    def device_step(self, statistics: Statistics) -> Callable[[Batch, tuple[int, ...]], Batch] | None:
        """What augments and then normalises a training batch on the device, given the key of its draws."""

    def on_device(self, input: Any, statistics: Statistics) -> Any:
        """A batch's input, once it has crossed to the device."""
        return input

    def baseline(self, target: Any, rows: Array) -> Array | None:
        """For a forecast: these rows' latest known labels, in the form of the tally's `prediction`."""

    # Show.

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Any:
        """One sample, as the model is fed it, as a PIL image or as text."""
        return f"{list(fed['input'].shape)} values"

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        """Measures of these rows for the report, each under its title."""
        return {}
