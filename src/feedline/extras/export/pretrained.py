"""Texts and clips for a pretrained body, which takes a tokeniser's pieces or a wave. Its network does the rest."""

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
from feedline.extras.export.clips import heard
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Model, in_windows
from feedline.extras.export.texts import text_of


@cache
def tokenizer(written: str) -> Any:
    return Tokenizer.from_str(written)


def pieces(text: str, model: Model) -> list[int]:
    return tokenizer(model.settings["tokenizer"]).encode(text, add_special_tokens=False).ids or [0]


def score_pieces(source: Path | str, model: Model) -> Array:
    return in_windows(model, np.array(pieces(text_of(source, model.settings), model), np.int64))


def score_words(source: Path | str, model: Model) -> Array:
    """Each word's first pieces, filled up with -1."""
    text = text_of(source, model.settings)
    plain, cased = tokenize(text), TOKEN.findall(unicodedata.normalize("NFKC", text))
    rows = [pieces(f" {word}", model) + [-1] * WORD_PIECES for word in (cased if len(cased) == len(plain) else plain)]
    return in_windows(model, np.array([row[:WORD_PIECES] for row in rows], np.int64))


def score_wave(path: Path, model: Model) -> Array:
    wave, hop = heard(path, model.settings["sample_rate"]), model.settings["hop"]
    return in_windows(model, np.pad(wave, (0, hop - len(wave) % hop)).reshape(-1, hop))


def parts(modality: Any, statistics: Statistics) -> Parts:
    if isinstance(modality, Pieces):
        made, by_word = texts.parts(modality, statistics), statistics.get("geometry") == "paired"
        most = min(modality.max_length, statistics["most_pieces"] // (WORD_PIECES if by_word else 1))
        settings = made.settings | {"tokenizer": statistics["tokenizer"], "max_length": most}
        made = replace(made, score=score_words if by_word else score_pieces, settings=settings)
        step, dtype = [WORD_PIECES] * by_word, torch.int64
    else:
        made = replace(clips.parts(modality, statistics), score=score_wave)
        step, dtype = [made.settings["hop"]], torch.float32
    return replace(made, front=lambda input: input, example=lambda steps: torch.zeros(2, steps, *step, dtype=dtype))
