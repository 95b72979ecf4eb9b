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
from feedline.extras.export.program import Model, files, in_windows

ENDINGS = ".txt", ".csv", ".tsv"
# A checkpoint has only the hashes of its words. Test texts use these, as some are likely to be in any vocabulary.
COMMON_WORDS = "I the a is not to my and of it you de la que der und и в 的 是 の に 이 في है 0 1 2 . , ? ! ' Café 😀"


def texts(path: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the id and source of each input: the path of a .txt file, or the text in each row of a CSV or TSV table.

    The setting `column` is a name in the table's header or, for a table with no header, an index.
    """
    csv.field_size_limit(1 << 30)
    for id, file in files(path, settings):
        if file.suffix.lower() in (".xlsx", ".parquet", ".jsonl", ".ndjson"):
            raise DataError(f"{file} is a kind of table that this program cannot read. Save it as CSV.")
        if file.suffix.lower() not in (".csv", ".tsv"):
            yield id, file
            continue
        lines = list(read_lines(file, settings["encoding"]))
        column = settings["column"]
        try:
            delimiter = max("\t,;" if file.suffix.lower() == ".tsv" else ",;\t", key="".join(lines[:1]).count)
            table = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
            rows = [row for row in table if "".join(row).strip()]
            if isinstance(column, str):
                column = [name.strip().casefold() for name in rows[0]].index(column.casefold())
            if len(set(map(len, rows))) > 1:
                raise ValueError("its rows have different numbers of cells")
            has_header = isinstance(settings["column"], str)
            cells = [row[column] for row in (rows[1:] if has_header else rows)]
        except (csv.Error, IndexError, ValueError) as error:
            raise DataError(f"{file} is not a plain table with the column {settings['column']!r}: {error}") from None
        yield from ((f"{id}:{number}", unescaped(text)) for number, text in enumerate(cells, 1))


def text_of(source: Path | str, settings: dict[str, Any]) -> str:
    text = source if isinstance(source, str) else "".join(read_lines(source, settings["encoding"]))
    if not text.strip():
        raise DataError("the text is empty")
    return text


def score_text(source: Path | str, model: Model) -> Array:
    return in_windows(model, word_digests(text_of(source, model.settings)))


def parts(modality: Texts, statistics: Statistics) -> Parts:
    vocabulary = statistics["vocabulary"].cpu()

    def front(digests: torch.Tensor) -> torch.Tensor:
        """Map word hashes `[B,T]` to vocabulary ids by binary search, as ONNX has no searchsorted."""
        position = torch.zeros_like(digests)
        for bit in reversed(range(len(vocabulary).bit_length())):
            candidate = (position + (1 << bit)).clamp(max=len(vocabulary) - 1)
            position = torch.where(vocabulary[candidate] <= digests, candidate, position)
        return torch.where(vocabulary[position] == digests, position + FIRST_WORD, UNKNOWN)

    def trials(folder: Path, lengths: list[int]) -> None:
        for length in lengths:
            text = " ".join(np.random.default_rng(length).choice(COMMON_WORDS.split(), length))
            (folder / f"{length}.txt").write_text(text, modality.encoding, "replace")

    return Parts(
        front=front,
        example=lambda steps: torch.zeros(2, steps, dtype=torch.int64),
        score=score_text,
        settings={"encoding": modality.encoding, "endings": ENDINGS},
        trials=trials,
        listed=texts,
    )
