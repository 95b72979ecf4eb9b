"""What a source or a kind of data says about itself. The base DataModule calls these, and does the rest."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from feedline.core.batch import Batch, Batcher
from feedline.core.digests import Array
from feedline.core.options import Options
from feedline.core.samples import SKIPPED, Samples
from feedline.core.samples.sources import Source
from feedline.core.store import Decoded, Entry, Fields, Store


@dataclass(eq=False)
class Kind(Options):
    extensions: ClassVar[tuple[str, ...]] = ()
    """The endings, in lower case, of the files that are samples."""
    max_file_bytes: ClassVar[int] = 4 << 30
    facts: ClassVar[Fields] = []
    """The kind's own columns in the store's index, which `decode` fills."""
    inline: ClassVar[bool] = False
    """Whether a table holds the samples themselves, rather than their paths."""
    named_groups: ClassVar[bool] = True
    """Whether a group's name means the same under another root, as a speaker's does."""

    if TYPE_CHECKING:  # set by the base DataModule, and hidden from the dataclass as they are no options
        arguments: tuple[tuple[Any, ...], dict[str, Any]] = field(init=False)  # of the constructor
        store: Store = field(init=False)
        samples: Samples = field(init=False)  # a row for each input
        side: Array = field(init=False)  # each row's split
        labels: Array = field(init=False)  # each row's position in `classes`
        groups: Array = field(init=False)  # a key that a row shares with its group and its copies
        copies: Array = field(init=False)  # a number that a row shares with its copies
        fitted: dict[str, Any] = field(init=False)  # all that was learned from the training rows
        _inline: dict[str, str] = field(init=False)
        _labelled: bool = field(init=False)  # false for inputs to predict

    # What a module of your own overrides.

    def find_samples(self) -> Samples:
        """The table of samples. By default it comes from `root`, `table` and `pattern`."""
        return Source(self, self.is_sample, self.inline, self._labelled).find()

    def read(self, id: str) -> Any:
        """One sample. It is called once for each, from several threads, and must not be random."""
        return self._inline[id] if id in self._inline else self.read_file(self.base_folder / id)

    def fingerprint(self, id: str) -> object:
        """A value that changes whenever `read(id)` would. With it, your own `read` is cached between runs."""
        raise NotImplementedError

    # What a kind of data overrides.

    def is_sample(self, folder: Path, name: str) -> bool:
        return name.lower().endswith(self.extensions)

    def read_file(self, path: Path) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a read method")

    def decode(self, sample: Any) -> Decoded:
        """What `read` returned, as it is to be stored."""
        raise NotImplementedError(f"{type(self).__name__} should subclass ImageDataModule or a sequence module")

    def recipe(self) -> object:
        """The options and library versions that `read_file` and `decode` depend on."""
        return None

    def inspect(self, samples: Samples, rows: Array) -> None:
        """Skip or remark on stored rows, before they are split. `fitted` is empty unless it was restored."""

    def are_copies(self, one: Entry, other: Entry) -> bool:
        """Whether two samples with close sketches are copies."""
        return False

    def fit(self, rows: Array) -> dict[str, Any]:
        """What is learned from these training rows, as plain values or tensors for the checkpoint."""
        return {}

    def adopt(self) -> None:
        """Called whenever `fitted` has been fitted or restored."""

    def check_batches(self, rows: Array) -> None:
        """Try a user's transforms on these training rows, and refuse them if they would spoil the score."""

    def batcher(self, training: bool) -> Batcher:
        raise NotImplementedError

    def bucket_lengths(self, rows: Array) -> Array | None:
        """To batch rows of like length together."""
        return None

    def batch_columns(self) -> dict[str, Array]:
        """The numbers that go into a batch beside each row's input."""
        return {"label": self.labels, "row": np.where(self.side == SKIPPED, -1, np.arange(len(self.side)))}

    def depict(self, sample: Batch) -> Any:
        """One sample of a batch as a PIL image or as text, for a person to look at."""
        return f"{list(sample['input'].shape)} values"

    def report_sizes(self, rows: Array) -> dict[str, Array]:
        """Measures of these rows for the report, each under its title."""
        return {}

    def name_classes(self, samples: Samples) -> list[str]:
        return sorted(set(samples.label[~samples.skipped]))

    @property
    def base_folder(self) -> Path:
        """What ids are relative to."""
        return self.root.parent if self.root.is_file() else self.root

    @property
    def normalizes(self) -> str:
        """Where bytes become floats. Only a kind that sends bytes has a choice."""
        return "loader"

    @property
    def has_own_reader(self) -> bool:
        """Whether samples pass through the user's code on their way to `decode`."""
        return self.overrides("read") or self.overrides("read_file")

    def overrides(self, method: str) -> bool:
        """Whether a method is the user's, and so could do anything."""
        owner = next(kind for kind in type(self).__mro__ if method in vars(kind))
        if method == "read_file":
            return not owner.__module__.startswith(__name__.partition(".")[0] + ".")
        return owner is not Kind
