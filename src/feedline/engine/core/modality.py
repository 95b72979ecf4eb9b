"""The interface of a modality: how one type of input is decoded, checked, compared and shown."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from feedline.engine.cache import Decoded, Fields, Sample, Store
from feedline.engine.digests import Array
from feedline.engine.duplicates.similarity import Similarity
from feedline.engine.loading.collate import Batch, BatchDataset
from feedline.engine.samples import Note, Samples

Statistics = dict[str, Any]  # all that was fitted on the training rows, as plain values or tensors for the checkpoint


@dataclass(frozen=True)
class Metadata:
    """What is known of M samples apart from their content, in which to look for a shortcut to the label."""

    columns: dict[str, Array]  # each [M] or [M,D], under a name that fits in a sentence
    fair: tuple[str, ...] = ()  # those that are no shortcut, as a forecast's own past is not
    classes: Array | None = None  # [M] to predict in place of a label at each step, or -1


@dataclass(frozen=True)
class Modality:
    """A frozen value whose fields are its options. It keeps nothing of any data.

    The statistics and the transforms are not here, but in the DataModule, where its owner can change them.
    """

    parts: ClassVar[tuple[str, ...]] = ("input",)  # the arrays that `decode` gives
    facts: ClassVar[Fields] = []  # its own columns in the store's index
    max_file_bytes: ClassVar[int] = 4 << 30
    inline: ClassVar[bool] = False  # a table holds the samples themselves, rather than their paths
    named_groups: ClassVar[bool] = True  # a group's name means the same under another root, as a speaker's does
    cautions: ClassVar[tuple[str, ...]] = ()  # what Feedline cannot vouch for with this modality
    normalize = "loader"  # where uint8 becomes float. Only a modality whose batches are uint8 has a choice.
    if_random: ClassVar[str] = "eval_transform is random. Move its random steps to train_transform."

    @property
    def reads_series(self) -> bool:
        """Whether a table may hold a sample on each line, with a column for each step."""
        return False

    @property
    def has_measurements(self) -> bool:
        """Whether the inputs are the user's own numbers, which may have spikes."""
        return False

    # Decoding.

    def recognises(self, path: Path) -> bool:
        """Whether a file with none of the usual extensions is a sample all the same."""
        return False

    def read_file(self, path: Path) -> Any:
        """Open a file for `decode`, reading as little as possible."""
        raise NotImplementedError

    def read_whole(self, path: Path) -> Any:
        """Read a file for a user's code, in the form that their own `read` would return."""
        return self.read_file(path)

    def decode(self, sample: Any) -> Decoded:
        """Turn what was read into the arrays and facts that are cached."""
        raise NotImplementedError

    def recipe(self) -> object:
        """The cache key: the options, source files and library versions that decoding depends on."""
        return None

    # Checking what was decoded.

    def refuse(self, samples: Samples, store: Store) -> None:
        """Raise a `DataError` where the set as a whole would be misread."""

    def inspect(self, samples: Samples, store: Store, statistics: Statistics) -> list[Note]:
        """Skip or remark on single rows. `statistics` is empty unless it comes from a checkpoint."""
        return []

    def note_spikes(self, store: Store, rows: Array, statistics: Statistics) -> list[Note]:
        """Flag those of these rows that have values outside the statistics' `bounds`."""
        return []

    def similarity(self) -> Similarity:
        """The searches for near duplicates."""
        return Similarity()

    def profile(self, store: Store, rows: Array) -> Array | None:
        """A short feature vector for each of these rows, in which undeclared groups can show."""
        return None

    def metadata(self, store: Store, rows: Array, statistics: Statistics) -> Metadata:
        """The sizes, depths and the like of these rows."""
        return Metadata({})

    def check_batches(self, training: BatchDataset, scored: BatchDataset, rows: Array) -> None:
        """Try a user's transforms on these training rows, and refuse them if they would spoil the score."""

    def with_other_rows_changed(self, store: Store, rows: Array) -> Store | None:
        """For `check_datamodule`, where rows overlap: a store in which all values outside these rows differ."""
        return None

    # Batching.

    def for_scoring(self, store: Store, split: Array) -> Store:
        """Where rows overlap: a store in which no label is in two held-out rows. `split` has each row's."""
        return store

    def lengths(self, store: Store, rows: Array) -> Array | None:
        """The lengths by which these rows are bucketed, or None if they are not."""
        return None

    def eval_batch_size(self, store: Store, rows: Array, outputs: int, batch_size: int) -> int:
        """How many of these rows fit in an evaluation batch, with so many outputs at each step or pixel."""
        return batch_size

    def extents(self, store: Store, rows: Array) -> Array:
        """[rows, axes]: each input's height and width, or its steps, before any resizing or cropping."""
        return np.zeros((len(rows), 0), np.int64)

    def columns(self, samples: Samples, labels: Array) -> dict[str, Array]:
        """The further keys of a batch, each with a value for every row."""
        return {"label": labels, "row": np.arange(len(labels))}

    def on_device(self, input: Any, statistics: Statistics) -> Any:
        """Finish a batch's input once it is on the device, such as by normalising uint8 pixels."""
        return input

    def baseline(self, target: Any, rows: Array) -> Array | None:
        """For a forecast: these rows' latest known labels, in the form of the results' `prediction`."""

    # Showing.

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Any:
        """Draw a batch of one sample as a PIL image, or describe it as text."""
        return f"{list(fed['input'].shape)} values"

    def sizes(self, store: Store, rows: Array) -> dict[str, Array]:
        """Measures of these rows for the report's histograms, each under its title."""
        return {}
