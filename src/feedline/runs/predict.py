"""Write a checkpoint's prediction for each input."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jsonargparse import ArgumentParser

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError, counted
from feedline.core.samples.cells import write_csv
from feedline.runs.restore import restore
from feedline.runs.scores import Outcome, Scorer


def main(arguments: list[str]) -> None:
    cli, saved, data = restore("predict", arguments, _add_arguments)
    out, probabilities = cli.config.out.expanduser(), cli.config.probabilities
    if not isinstance(data, DataModule):
        raise DataError(f"{type(data).__name__} is not a Feedline DataModule, so it cannot be given other inputs.")
    trainer = cli.make_trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False)
    if trainer.is_global_zero and out.exists() and (out.is_dir() or out.stat().st_size):
        raise DataError(f"{out} already exists, and is never overwritten. Choose another --out.")
    paths = [path.expanduser() for path in cli.config.inputs]
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]} does not exist. An input is a file, a folder or a table.")

    scorer = Scorer(cli.make_model(), saved, probabilities)
    header = ["id", "prediction", "confidence", "note", *(data.classes if probabilities else [])]
    lines: list[list[object]] = []
    for path in paths:
        inputs = data.for_inputs(path)
        lines += _lines(inputs, scorer.score(trainer, inputs, "test"), len(header))
    if trainer.is_global_zero:
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            write_csv(out, header, lines)
        except OSError as error:
            raise DataError(f"{out} cannot be written: {error.strerror}. Choose another --out.") from None
        left = sum(line[1] == "" for line in lines)
        print(
            f"Wrote {counted(len(lines) - left, 'prediction')} to {out}."
            + f" {counted(left, 'input')} had none: see the notes." * bool(left)
        )


def _lines(inputs: DataModule, outcome: Outcome | None, width: int) -> Iterator[list[object]]:
    places = np.full(len(inputs.samples), -1)
    if outcome:
        places[outcome.row] = np.arange(len(outcome.row))
    for id, note, at in zip(inputs.samples.id, inputs.samples.note, places, strict=True):
        if outcome is None or at < 0:
            yield [id, "", "", note] + [""] * (width - 4)
        else:
            shares = [round(float(share), 6) for share in (outcome.confidence[at], *outcome.probabilities[at])]
            yield [id, inputs.classes[outcome.prediction[at]], shares[0], note, *shares[1:]]


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="Such as RUN/checkpoints/best.ckpt.")
    parser.add_argument("inputs", type=Path, nargs="+", help="Files, folders or tables. Labels are not needed.")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="A new CSV file.")
    parser.add_argument("--probabilities", action="store_true", help="Add a column for each class.")
