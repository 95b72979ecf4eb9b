"""Export for pretrained text and audio backbones. predict.py feeds token ids or a waveform straight to the network."""

import unicodedata
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.sequences.pretrained_inputs import WORD_PIECES, Pieces
from feedline.engine.sequences.words import TOKEN, tokenize
from feedline.extras.export import clips, texts
from feedline.extras.export.clips import read_resampled
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Model, in_windows
from feedline.extras.export.texts import text_of


@cache
def tokenizer(serialized: str) -> Any:
    return Tokenizer.from_str(serialized)


def pieces(text: str, model: Model) -> list[int]:
    return tokenizer(model.settings["tokenizer"]).encode(text, add_special_tokens=False).ids or [0]


def score_pieces(source: Path | str, model: Model) -> Array:
    """Score a text as one sequence of subword token ids."""
    return in_windows(model, np.array(pieces(text_of(source, model.settings), model), np.int64))


def score_words(source: Path | str, model: Model) -> Array:
    """Score each word of a text. The input is each word's first subword ids, `[words,WORD_PIECES]`, padded with -1."""
    text = text_of(source, model.settings)
    plain = tokenize(text)
    cased = TOKEN.findall(unicodedata.normalize("NFKC", text))
    rows = [pieces(f" {word}", model) + [-1] * WORD_PIECES for word in (cased if len(cased) == len(plain) else plain)]
    return in_windows(model, np.array([row[:WORD_PIECES] for row in rows], np.int64))


def score_wave(path: Path, model: Model) -> Array:
    """Score a clip as a waveform of shape `[frames,hop]`."""
    wave = read_resampled(path, model.settings["sample_rate"])
    hop = model.settings["hop"]
    return in_windows(model, np.pad(wave, (0, hop - len(wave) % hop)).reshape(-1, hop))


def parts(modality: Any, statistics: Statistics) -> Parts:
    if isinstance(modality, Pieces):
        base = texts.parts(modality, statistics)
        by_word = statistics.get("geometry") == "paired"
        max_length = min(modality.max_length, statistics["most_pieces"] // (WORD_PIECES if by_word else 1))
        settings = base.settings | {"tokenizer": statistics["tokenizer"], "max_length": max_length}
        base = replace(base, score=score_words if by_word else score_pieces, settings=settings)
        step_shape = [WORD_PIECES] if by_word else []
        dtype = torch.int64
    else:
        base = replace(clips.parts(modality, statistics), score=score_wave)
        step_shape = [base.settings["hop"]]
        dtype = torch.float32
    return replace(
        base, front=lambda input: input, example=lambda steps: torch.zeros(2, steps, *step_shape, dtype=dtype)
    )
