"""Inputs for pretrained backbones: texts as subword tokens ("pieces"), and clips as waveforms.

Each adds one stored part. The word hashes and mel frames are still stored, so the duplicates and the split are the same
as for any other model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from feedline.engine.cache import Decoded, Sample
from feedline.engine.core import Statistics
from feedline.engine.digests import Array, digest_code
from feedline.engine.errors import needs_extra
from feedline.engine.loading.collate import Batch, Collate
from feedline.engine.loading.job import Job
from feedline.engine.sequences import words
from feedline.engine.sequences.clips import HISS, Clips
from feedline.engine.sequences.draw import draw
from feedline.engine.sequences.long import Windowed
from feedline.engine.sequences.mel import mono, resampled, window_and_hop
from feedline.engine.sequences.pad import converted
from feedline.engine.sequences.texts import SHOWN, Texts

CODE = digest_code(__file__)


@dataclass(frozen=True)
class Pieces(Texts):
    """Texts for a pretrained tokeniser. The raw text is stored, and tokenised during collation.

    A sample is token ids `[T]` or, where each word has a label, `[words,WORD_PIECES]` padded with -1.
    """

    tokenizer: str

    parts = ("input", "text")

    def decode(self, sample: Any) -> Decoded:
        parts, facts = super().decode(sample)
        return Decoded({"input": parts["input"], "text": words.to_bytes(sample)}, facts)

    def recipe(self) -> object:
        return super().recipe(), CODE

    def in_windows(self, padder: Collate, statistics: Statistics, training: bool) -> Collate:
        with needs_extra("pretrained"):
            from feedline.engine.sequences.subwords import WORD_PIECES, token_ids, token_ids_by_word
        geometry = statistics.get("geometry", "")
        by_word = geometry == "paired"
        most = statistics["most_pieces"] // (WORD_PIECES if by_word else 1)
        windows = Windowed(padder, min(self.max_length, most or statistics["most_pieces"]), training, geometry)
        return FromPart("text", partial(token_ids_by_word if by_word else token_ids, statistics["tokenizer"]), windows)

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> str:
        from feedline.engine.sequences.subwords import load_tokenizer

        text = words.to_string(words.from_bytes(stored["text"]))
        pieces = load_tokenizer(statistics["tokenizer"]).encode(text[:SHOWN]).tokens
        return " · ".join(pieces) + (" …" if len(text) > SHOWN else "")


@dataclass(frozen=True)
class Waves(Clips):
    """Clips as waveforms. A sample is `[frames,hop]`, so that its steps line up with the mel frames."""

    parts = ("input", "wave")

    def decode(self, sample: Any) -> Decoded:
        parts, facts = super().decode(sample)
        wave, rate = sample if isinstance(sample, tuple) else (sample, self.sample_rate)
        wave = resampled(mono(np.asarray(wave)), rate, self.sample_rate)
        wave = np.pad(wave, (0, len(parts["input"]) * self._hop - len(wave)))
        return Decoded(parts | {"wave": wave.view(np.uint8)}, facts)  # shards hold a further part as bytes

    def recipe(self) -> object:
        return super().recipe(), CODE

    def in_windows(self, padder: Collate, statistics: Statistics, training: bool) -> Collate:
        return FromPart("wave", partial(_frames, self._hop), super().in_windows(padder, statistics, training))

    def depict(self, fed: Batch, stored: Sample, statistics: Statistics) -> Any:
        return draw((stored["input"][: self.max_length] - statistics["mean"]) / statistics["std"])

    @property
    def _hop(self) -> int:
        return window_and_hop(self.sample_rate)[1]


def _frames(hop: int, wave: Array) -> Array:
    return wave.view(np.float32).reshape(-1, hop)


@dataclass
class FromPart(Collate):
    """A collate that converts the stored `part` of each sample, and passes it as `input` to the collate `inputs`."""

    most_workers: ClassVar[int] = 2
    part: str
    convert: Callable[[Array], Array]
    inputs: Collate

    def __post_init__(self) -> None:
        vars(self).update(parts=(self.part,))

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return self.inputs([{"input": self.convert(sample[self.part])} for sample in samples], job)

    def single(self, samples: Sequence[Sample], job: Job) -> Batch:
        return self.inputs.single([{"input": self.convert(samples[0][self.part])}], job)


class Padded(Collate):
    """A collate that only pads, into `input` `[B,T,...]` and `length` `[B]`."""

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        return converted([sample["input"] for sample in samples], np.asarray, samples[0]["input"].dtype)


@dataclass
class AugmentedWaves(Padded):
    """A collate that augments waveforms with random gain, speed and noise. `AudioDataModule` documents the fields."""

    decibels: float
    stretch: float
    hiss: bool

    def __call__(self, samples: Sequence[Sample], job: Job) -> Batch:
        random = job.random()
        augmented = []
        speed = random.uniform(1 - self.stretch, 1 + self.stretch)  # one for the batch, so that its lengths stay alike
        for frames in (sample["input"] for sample in samples):
            positions = np.arange(max(1, int(len(frames) / speed)) * frames.shape[1]) * speed
            wave = np.interp(positions, np.arange(frames.size), frames.ravel())
            if self.hiss and random.random() < 0.5:
                wave += random.standard_normal(len(wave)) * np.abs(wave).max() * 10 ** (-random.uniform(*HISS) / 20)
            wave *= 10 ** (random.uniform(-self.decibels, self.decibels) / 20)
            augmented.append({"input": wave.astype(np.float32).reshape(-1, frames.shape[1])})
        return super().__call__(augmented, job)
