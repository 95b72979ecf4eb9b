"""All that the engine expects of `data/` and `models/`, and of your own DataModules and models.

**A DataModule** of Feedline's overrides some of `DataHooks`. Any other `LightningDataModule` needs only a
`num_classes`, and may have what the other `Has…` protocols name.

**A model** is any `LightningModule`. Its own steps always run, and it is scored by the first of these that holds:

1. `validation_step` and `test_step` return `{"logits": …}`.
2. `forward` is seen to give the logits that those steps compare with the labels. It gets the input, and each other key
   of the batch that it has a parameter for, such as `length`.
3. Otherwise there are no scores but those that it logs.

The protocols for models are all optional. `Classifier` has no other way into the engine.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import pandas as pd
import torch
from lightning import Callback
from torch import nn

from feedline.engine.cache import Store
from feedline.engine.core import Calibration, FittedSplit, Modality, Statistics, Target
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.loading.batch_sampler import BatchSampler
from feedline.engine.loading.collate import Collate
from feedline.engine.loading.device import DeviceStep
from feedline.engine.samples import Samples

Sizes = dict[str, Any]  # what a network is built from: `shape` of one input, `num_classes`, `vocab_size` and so on


class Idle(NamedTuple):
    """Options that cannot take effect, and the reason, which follows "as"."""

    names: tuple[str, ...]
    why: str


class DataHooks:
    """The methods of a Feedline DataModule that the engine calls, in the order that it calls them."""

    extensions: ClassVar[tuple[str, ...]] = ()
    """The extensions, in lower case, of the files that are samples."""

    # Reading. The defaults read the folders and tables under `root`.

    def find_samples(self) -> Samples:
        """List the samples.

        Returns:
            A table with an `id` and a `label` for each, and optionally a `group`, a `time`, a `split` and `columns`.
            With `self.predicting` set, `root` is the input to predict, and `label` may be left out.
        """
        raise NotImplementedError

    def read(self, id: str) -> Any:
        """Read one sample. It is called once for each, from several threads, and must not be random.

        If it raises, the sample is skipped and listed. If over a tenth of the samples do, the run ends with the
        traceback. With `num_workers=0` it runs in the main thread, where `breakpoint()` works.

        Args:
            id: As `find_samples` gave it, as a string.

        Returns:
            Pixels `[H,W]` or `[H,W,C]`, an array `[T]` or `[T,F]`, a string, or a wave, to suit the modality.
        """
        raise NotImplementedError

    def read_file(self, path: Path) -> Any:
        """Read one file, into what `read` would return. Override this alone for a file format of your own."""
        raise NotImplementedError

    def read_target(self, id: str) -> Any:
        """Read one sample's mask, its class for each step, or a target of your own."""
        raise NotImplementedError

    def fingerprint(self, id: str) -> object:
        """Return a value that changes whenever `read(id)` would, so that your own `read` is cached between runs.

        A change to your options or source files empties the cache too. So does a difference in any of the eight samples
        that are read again at each start.
        """
        raise NotImplementedError

    def make_modality(self) -> Modality:
        """Return the modality, which decodes, checks and compares samples."""
        raise DataError(f"{type(self).__name__} should subclass ImageDataModule or a sequence module.")

    def make_target(self) -> Target:
        """What is learnt. By default, that of the option `target`."""
        raise NotImplementedError

    # Splitting and fitting.

    def split_and_fit(self) -> FittedSplit:
        """Give each row its split, and fit the statistics on the training rows. Not called for a restored run."""
        raise NotImplementedError

    def fit_statistics(self, store: Store, train_rows: Array) -> Statistics:
        """Compute what the transforms need, such as a mean and a standard deviation.

        Args:
            store: The decoded samples. `store[row]["input"]` is one row's array.
            train_rows: The only rows that may be looked at.

        Returns:
            Plain values or tensors. The checkpoint keeps them, for evaluation and prediction.
        """
        return {}

    def idle_options(self, fitted: FittedSplit) -> Iterable[Idle]:
        """This module's options that mean nothing for this data and target. A new run stops if the user gave one."""
        return ()

    # Batching.

    def make_train_transform(self, statistics: Statistics) -> Collate:
        """Return the `Collate` that augments decoded samples and makes a training batch of them."""
        raise NotImplementedError

    def make_eval_transform(self, statistics: Statistics) -> Collate:
        """Return the `Collate` for validation, test and prediction. It must not be random."""
        raise NotImplementedError

    def make_device_transform(self, statistics: Statistics) -> DeviceStep | None:
        """Return a function that augments a training batch on the device, or None."""
        return None

    def make_corrupted_transform(self, statistics: Statistics, corruption: str) -> Collate:
        """The evaluation transform with a fixed corruption, for `evaluate --corruption`."""
        raise DataError(f"{type(self).__name__} has no corruptions. They are for GlyphLab.")

    def train_sampler(self, rows: pd.DataFrame) -> Iterable[Any]:
        """Override this to draw the training rows your own way. Seeding, sharing and resuming are done for you.

        If the batches do not divide among the processes, the last step repeats some.

        Args:
            rows: The training rows: `id`, `label` and `group` as text, and the table's other columns.

        Returns:
            A sampler of positions in `rows`, or a batch sampler of lists of them, with one length for all epochs.
        """
        raise NotImplementedError

    def make_batch_sampler(self, split: str) -> BatchSampler:
        """Which rows of `train`, `val` or `test` go into each batch."""
        raise NotImplementedError

    # Training.

    def model_callbacks(self) -> list[Callback]:
        """Callbacks that this type of data has for the default networks."""
        return []

    def describe_network(self, net: nn.Module) -> str | None:
        """A sentence for the summary, where those callbacks have changed what the trained network is."""
        return None


@runtime_checkable
class HasClassCount(Protocol):
    """Any DataModule that is to be scored."""

    num_classes: int | None


@runtime_checkable
class HasClassNames(Protocol):
    """A DataModule that names its classes. Otherwise they are named by their numbers."""

    classes: Sequence[Any] | None


@runtime_checkable
class HasVocabulary(Protocol):
    """A DataModule whose inputs are token ids."""

    vocab_size: int | None


@runtime_checkable
class BringsModel(Protocol):
    """A DataModule that knows which model it was prepared for, as packed shards do."""

    def packed_model(self) -> dict[str, Any] | None:
        """The model's `class_path` and `init_args`. They stand unless another model is given."""


@runtime_checkable
class SizedByData(Protocol):
    """A model that builds its network from the data's sizes, and so can build it again with no data at hand.

    It is taken to have the options `lr` and `weight_decay`, to weight its loss under `balance=loss`, and to pass over
    an empty evaluation batch, which a process gets where there are fewer rows than processes.
    """

    net: nn.Module | None
    sizes: Sizes

    def build(self, sizes: Sizes) -> None:
        """Keep the sizes, and make `net` if there is none."""


@runtime_checkable
class Calibrated(Protocol):
    """A model that uses the temperature or thresholds which validation chose. The engine keeps this up to date."""

    calibration: Calibration


@runtime_checkable
class HasLearningRates(Protocol):
    """A model some of whose weights keep their own learning rate under `--optimizer`."""

    def learning_rates(self) -> dict[torch.nn.Parameter, float]:
        """Return the learning rate of each of those weights."""


@runtime_checkable
class HasTrainingLength(Protocol):
    """A model that says how long to train, where the trainer's options do not."""

    def training_length(self, data: Any) -> tuple[int, int, int]:
        """The steps to aim for, then the fewest and the most epochs."""


@runtime_checkable
class SetsPreprocessing(Protocol):
    """A model whose pretrained weights dictate some of the DataModule's options."""

    def required_data_options(self) -> dict[str, Any]:
        """Return the value of each of those options."""
