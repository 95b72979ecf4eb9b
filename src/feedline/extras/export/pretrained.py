"""Export for pretrained text and audio backbones. predict.py feeds token ids or a waveform straight to the network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.sequences.mel import window_and_hop
from feedline.engine.sequences.pretrained_inputs import Pieces
from feedline.engine.sequences.subwords import WORD_PIECES, token_ids, token_ids_by_word
from feedline.engine.sequences.words import to_bytes
from feedline.extras.export import clips, texts
from feedline.extras.export.clips import read_resampled
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings
from feedline.extras.export.texts import text_of


def prepare_pieces(source: Path | str, settings: Settings) -> Array:
    """A text as one sequence of subword token ids."""
    return token_ids(settings["tokenizer"], to_bytes(text_of(source, settings)))


def prepare_words(source: Path | str, settings: Settings) -> Array:
    """A text as each word's first subword ids, `[words,WORD_PIECES]`, padded with -1."""
    return token_ids_by_word(settings["tokenizer"], to_bytes(text_of(source, settings)))


def prepare_wave(path: Path, settings: Settings) -> Array:
    """A clip as a waveform of shape `[frames,hop]`."""
    wave = read_resampled(path, settings["sample_rate"])
    _, hop = window_and_hop(settings["sample_rate"])
    return np.pad(wave, (0, hop - len(wave) % hop)).reshape(-1, hop)


def parts(modality: Any, statistics: Statistics) -> Parts:
    if not isinstance(modality, Pieces):
        return Parts(prepare_wave, nn.Identity(), {"sample_rate": modality.sample_rate}, clips.write_clip)
    plain = texts.parts(modality, statistics)
    by_word = statistics.get("geometry") == "paired"
    max_length = min(modality.max_length, statistics["most_pieces"] // (WORD_PIECES if by_word else 1))
    settings = plain.settings | {"tokenizer": statistics["tokenizer"], "max_length": max_length}
    return replace(plain, prepare=prepare_words if by_word else prepare_pieces, front=nn.Identity(), settings=settings)
