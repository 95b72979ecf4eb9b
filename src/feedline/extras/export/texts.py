"""Export for texts. predict.py splits a text into words and hashes them. The graph maps the hashes to ids."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from feedline.engine.core import Statistics
from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.readers.separated import read_lines, unescaped
from feedline.engine.sequences.texts import FIRST_WORD, UNKNOWN, Texts
from feedline.engine.sequences.words import word_digests
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings, files

ENDINGS = ".txt", ".csv", ".tsv"
# A checkpoint has only the hashes of its words. Test texts use these, as some are likely to be in any vocabulary.
COMMON_WORDS = "I the a is not to my and of it you de la que der und и в 的 是 の に 이 في है 0 1 2 . , ? ! ' Café 😀"


def texts(path: Path, settings: Settings) -> Iterator[tuple[str, Any]]:
    """Yield the id and source of each input: a .txt file's path, or the text in each row of a CSV or TSV table."""
    for id, file in files(path, settings):
        if file.suffix.lower() in (".xlsx", ".parquet", ".jsonl", ".ndjson"):
            raise DataError(f"{file} is a kind of table that this program cannot read. Save it as CSV.")
        if file.suffix.lower() not in (".csv", ".tsv"):
            yield id, file
            continue
        for number, text in enumerate(read_column(file, settings["column"], settings["encoding"]), 1):
            yield f"{id}:{number}", unescaped(text)


def read_column(file: Path, column: str | int, encoding: str) -> list[str]:
    """The cells of one column of a CSV or TSV table: by its name in the header or, with no header, by its index."""
    csv.field_size_limit(1 << 30)
    lines = list(read_lines(file, encoding))
    try:
        delimiter = max("\t,;" if file.suffix.lower() == ".tsv" else ",;\t", key=lines[0].count)
        table = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        rows = [row for row in table if "".join(row).strip()]
        if len(set(map(len, rows))) > 1:
            raise ValueError("its rows have different numbers of cells")
        if isinstance(column, int):
            return [row[column] for row in rows]
        index = [name.strip().casefold() for name in rows[0]].index(column.casefold())
        return [row[index] for row in rows[1:]]
    except (csv.Error, IndexError, ValueError) as error:
        raise DataError(f"{file} is not a plain table with the column {column!r}: {error}") from None


def text_of(source: Path | str, settings: Settings) -> str:
    text = source if isinstance(source, str) else "".join(read_lines(source, settings["encoding"]))
    if not text.strip():
        raise DataError("the text is empty")
    return text


def prepare_text(source: Path | str, settings: Settings) -> Array:
    return word_digests(text_of(source, settings))


def parts(modality: Texts, statistics: Statistics) -> Parts:
    vocabulary = statistics["vocabulary"].cpu()

    def front(digests: torch.Tensor) -> torch.Tensor:
        """Map word hashes `[B,T]` to vocabulary ids by binary search, as ONNX has no searchsorted."""
        position = torch.zeros_like(digests)
        for bit in reversed(range(len(vocabulary).bit_length())):
            candidate = (position + (1 << bit)).clamp(max=len(vocabulary) - 1)
            position = torch.where(vocabulary[candidate] <= digests, candidate, position)
        return torch.where(vocabulary[position] == digests, position + FIRST_WORD, UNKNOWN)

    def write_text(folder: Path, length: int) -> None:
        text = " ".join(np.random.default_rng(length).choice(COMMON_WORDS.split(), length))
        (folder / f"{length}.txt").write_text(text, modality.encoding, "replace")

    return Parts(prepare_text, front, {"encoding": modality.encoding, "endings": ENDINGS}, write_text, texts)
