"""Write a checkpoint's prediction for each input."""

import shutil
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace
from lightning import Callback, LightningModule, Trainer

from feedline.engine.datamodule.preparing import inputs
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.prediction import Cells, PredictionRoute, find_prediction_route, set_keys_for_prediction
from feedline.engine.evaluation.routes import standing_in
from feedline.engine.evaluation.scorer import is_empty
from feedline.engine.files import writing_to, written
from feedline.engine.loading.nodes import all_gather
from feedline.engine.readers.cells import write_csv
from feedline.engine.runs.data import PreparedData, must_be_ours
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import restore
from feedline.engine.targets.sheet import PROBABILITY, Sheet


class _Writer(Callback):
    """Turns each batch's outputs into lines at once, so that none need be kept."""

    def __init__(self, model: LightningModule) -> None:
        self.model = model
        self.route: PredictionRoute | None = None
        self.sheet: Sheet
        self.lines: list[Cells] = []

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.route = self.route or find_prediction_route(pl_module, self.sheet.prepared, self.sheet.calibration)

    def predict_step(self, batch: Any) -> Any:
        """Stands in for the model's, which the route calls in its turn."""
        assert self.route is not None
        if is_empty(batch, self.model):
            return []
        outputs = self.route.outputs(batch)
        with writing_to(self.sheet.folder):
            self.lines += self.route.cells(self.model, outputs, batch, self.sheet)
        return outputs


def main(arguments: list[str]) -> None:
    run = restore("predict", Line.read(arguments), _add_arguments)
    config = run.cli.config
    out = config.out.expanduser()
    paths = [path.expanduser() for path in config.inputs]
    folder = out.with_name(f"{out.stem}-masks")
    draft = out.with_name(f".{out.stem}-masks.new")
    model, trainer = run.make_model_and_trainer(enable_progress_bar=False, limit_predict_batches=1.0)
    writer = _Writer(model)
    trainer.callbacks.append(writer)  # type: ignore[attr-defined]
    if trainer.is_global_zero:
        _refuse_used(out)
        shutil.rmtree(draft, ignore_errors=True)
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]} does not exist. An input is a file, a folder or a table.")

    lines: list[tuple[str, Cells, str]] = []
    try:
        for path in paths:
            module = must_be_ours(run.make_data(root=str(path)), "cannot be given other inputs")
            if not module.reads_root:
                _refuse_unread_input(path, config.data)
            restored = module.restored_run()
            assert restored is not None
            if restored.target.geometry == "paired" and trainer.is_global_zero:
                _refuse_used(folder)
            if module.feature_columns and "data.table" not in run.cli.typed and path.resolve() != Path(restored.root):
                module.table = None  # the run's own is about other files, which may have the same names
            set_keys_for_prediction(module, restored.target)
            data = PreparedData(module, inputs(module.open_inputs(path), restored, module))
            writer.sheet = Sheet(data.prepared, run.calibration, config.probabilities, folder, draft, len(lines))
            said = _predicted(trainer, data, writer)
            samples = data.prepared.samples
            lines += [(id, said.get(row, {}), samples.said.get(row, "")) for row, id in enumerate(samples.texts("id"))]
        if not any(cells for _, cells, _ in lines):
            examples = "".join(f"\n  {id}: {note}" for id, _, note in lines[:3])
            raise DataError(f"Nothing could be predicted, of {counted(len(lines), 'input')}. For example:{examples}")
        if trainer.is_global_zero:
            _write(out, lines, folder, draft)
    finally:
        if trainer.is_global_zero:
            shutil.rmtree(draft, ignore_errors=True)


def _predicted(trainer: Trainer, data: PreparedData, writer: _Writer) -> dict[int, Cells]:
    """Each row's cells. Each process gets the next stretch of the rows."""
    rows = data.prepared.rows_in("test").tolist()
    if not rows:
        return {}
    writer.lines = []
    with standing_in(writer.model, "predict_step", writer.predict_step):
        trainer.predict(writer.model, datamodule=data.served(), return_predictions=False)
    lines = [line for share in all_gather(writer.lines) for line in share]
    if len(lines) != len(rows):
        raise DataError(f"predict_step gave {len(lines):,} results for {len(rows):,} rows. It must give one for each.")
    return dict(zip(rows, lines, strict=True))


def tabled(lines: list[tuple[Any, Cells, str]]) -> tuple[list[str], list[list[Any]]]:
    """The header and the rows. Each line is an id, its cells and its note."""
    names = list(dict.fromkeys(name for _, cells, _ in lines for name in cells)) or ["prediction", "confidence"]
    first, last = ([name for name in names if name.startswith(PROBABILITY) == marked] for marked in (False, True))
    rows = [[id, *map(cells.get, first), note, *map(cells.get, last)] for id, cells, note in lines]
    id_name, note_name = (f"feedline_{name}" if name in first else name for name in ("id", "note"))
    return [id_name, *first, note_name, *(name.removeprefix(PROBABILITY) for name in last)], rows


def _refuse_unread_input(path: Path, data: Namespace) -> None:
    """A wrapped Dataset holds whatever its function made. That is this input only if the function was given it."""
    options = vars(data.get("init_args", Namespace()))
    paths = [Path(value).expanduser() for value in options.values() if isinstance(value, str | Path)]
    if "root" not in options and not any(given.exists() and given.samefile(path) for given in paths):
        raise DataError(
            f"{data.class_path} makes its own Dataset, and would not read {path}. Give it that path through one of its "
            "options too, or give it a parameter called root."
        )


def _refuse_used(path: Path) -> None:
    if path.exists() and (path.is_dir() or path.stat().st_size):
        raise DataError(f"{path} already exists, and is never overwritten. Choose another --out.")


def _write(out: Path, lines: list[tuple[str, Cells, str]], folder: Path, draft: Path) -> None:
    with written(out) as table:
        write_csv(table, *tabled(lines))
        if draft.exists():
            draft.rename(folder)
    unpredicted = sum(not cells for _, cells, _ in lines)
    noted = sum(bool(cells and note) for _, cells, note in lines)
    message = f"Wrote {counted(len(lines) - unpredicted, 'prediction')} to {out}."
    if unpredicted:
        message += f" {counted(unpredicted, 'input')} had none: see the notes."
    if noted:
        message += f" {counted(noted, 'prediction')} came with a note."
    print(message)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", help="Files, folders or tables. Labels are not needed.")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="A new CSV file.")
    parser.add_argument("--probabilities", action="store_true", help="Add a column for each class or label.")
