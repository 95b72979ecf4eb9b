"""Write a checkpoint's prediction for each input."""

from collections.abc import Iterator
from pathlib import Path

from jsonargparse import ArgumentParser

from feedline.core import Prepared, Tally
from feedline.core.prepare import inputs
from feedline.errors import DataError, counted
from feedline.files import written
from feedline.runs.data import Known, must_be_ours
from feedline.runs.line import Line
from feedline.runs.restore import restore
from feedline.runs.scores import score
from feedline.sources.cells import write_csv


def main(arguments: list[str]) -> None:
    run = restore("predict", Line.read(arguments), _add_arguments)
    config = run.cli.config
    out, paths = config.out.expanduser(), [path.expanduser() for path in config.inputs]
    model, trainer = run.make_model_and_trainer(enable_progress_bar=False)
    if trainer.is_global_zero and out.exists() and (out.is_dir() or out.stat().st_size):
        raise DataError(f"{out} already exists, and is never overwritten. Choose another --out.")
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]} does not exist. An input is a file, a folder or a table.")

    lines: list[list[object]] = []
    for path in paths:
        module = must_be_ours(run.make_data(root=str(path)), "cannot be given other inputs")
        restored = module.restored_run()
        assert restored is not None
        prepared = inputs(module.open_inputs(path), restored)
        header = ["id", "prediction", "confidence", "note", *(prepared.target.names if config.probabilities else [])]
        tally = score(trainer, model, Known(module, prepared), "test", config.probabilities)
        lines += _lines(prepared, tally, len(header))
    left = sum(line[1] == "" for line in lines)
    if left == len(lines):
        examples = "".join(f"\n  {id}: {note}" for id, _, _, note, *_ in lines[:3])
        raise DataError(f"Nothing could be predicted, for any of {counted(left, 'input')}. For example:{examples}")
    if trainer.is_global_zero:
        with written(out) as draft:
            write_csv(draft, header, lines)
        noted = sum(line[1] != "" and line[3] != "" for line in lines)
        print(
            f"Wrote {counted(len(lines) - left, 'prediction')} to {out}."
            + f" {counted(left, 'input')} had none: see the notes." * bool(left)
            + f" {counted(noted, 'prediction')} came with a note." * bool(noted)
        )


def _lines(prepared: Prepared, tally: Tally, width: int) -> Iterator[list[object]]:
    places = {row: at for at, row in enumerate(tally["row"].tolist())} if tally else {}
    columns = prepared.target.columns(tally) if tally else {}
    for row, id in enumerate(prepared.samples.texts("id")):
        note, at = prepared.samples.said.get(row, ""), places.get(row)
        if at is None:
            yield [id, "", "", note, *[""] * (width - 4)]
        else:
            shares = [round(share, 6) for share in tally["outputs"][at].tolist()] if "outputs" in tally else []
            yield [id, *(values[at] for values in columns.values()), note, *shares]


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="Such as RUN/checkpoints/best.ckpt.")
    parser.add_argument("inputs", type=Path, nargs="+", help="Files, folders or tables. Labels are not needed.")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="A new CSV file.")
    parser.add_argument("--probabilities", action="store_true", help="Add a column for each class.")
