"""Write a checkpoint's prediction for each input."""

import shutil
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from lightning import Callback, LightningModule, Trainer

from feedline.engine.core import Calibration
from feedline.engine.datamodule.preparing import inputs
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.prediction import PredictionRoute, find_prediction_route
from feedline.engine.evaluation.prediction_table import Cells, PredictionTable
from feedline.engine.evaluation.routes import standing_in
from feedline.engine.evaluation.scorer import is_empty
from feedline.engine.files import written
from feedline.engine.loading.nodes import all_gather
from feedline.engine.readers.cells import write_csv
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.data import PreparedData
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import restore


class _Predict(Callback):
    """Runs `Trainer.predict`, and turns each batch's outputs into cells at once, so that none need be kept."""

    def __init__(self, model: LightningModule, table: PredictionTable, calibration: Calibration) -> None:
        self.model = model
        self.table = table
        self.calibration = calibration
        self.route: PredictionRoute | None = None

    def run(self, trainer: Trainer, data: PreparedData) -> None:
        """Add these inputs to the table. Each process predicts the next stretch of the rows."""
        self.prepared = data.prepared
        self.cells: list[Cells] = []
        if "test" in data.rows:
            with standing_in(self.model, "predict_step", self.predict_step):
                trainer.predict(self.model, datamodule=data.served(), return_predictions=False)
            self.cells = [cells for share in all_gather(self.cells) for cells in share]
        self.table.add(data.prepared, data.prepared.samples.texts("id"), self.cells)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.route = self.route or find_prediction_route(pl_module, self.prepared, self.calibration)

    def predict_step(self, batch: Any) -> Any:
        """Stands in for the model's, which the route calls in its turn."""
        assert self.route is not None
        if is_empty(batch, self.model):
            return []
        outputs = self.route.outputs(batch)
        self.cells += self.table.cells(self.model, self.route, self.prepared, outputs, batch)
        return outputs


def main(arguments: list[str]) -> None:
    run = restore("predict", Line.read(arguments), _add_arguments)
    config = run.cli.config
    out = config.out.expanduser()
    paths = [path.expanduser() for path in config.inputs]
    folder = out.with_name(f"{out.stem}-masks")
    draft = out.with_name(f".{out.stem}-masks.new")
    model, trainer = run.make_model_and_trainer(enable_progress_bar=False, limit_predict_batches=1.0)
    table = PredictionTable(run.calibration, config.probabilities, folder, draft)
    predict = _Predict(model, table, run.calibration)
    trainer.callbacks.append(predict)  # type: ignore[attr-defined]
    if trainer.is_global_zero:
        _refuse_used(out)
        shutil.rmtree(draft, ignore_errors=True)
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]} does not exist. An input is a file, a folder or a table.")

    try:
        for path in paths:
            module = run.make_data_for_inputs(root=str(path))
            if not module.reads_root:
                _refuse_unread_input(path, run.cli)
            restored = module.restored_run()
            assert restored is not None
            if restored.target.geometry == "paired" and trainer.is_global_zero:
                _refuse_used(folder)
            if module.feature_columns and "data.table" not in run.cli.typed and path.resolve() != Path(restored.root):
                module.table = None  # the run's own is about other files, which may have the same names
            predict.run(trainer, PreparedData(module, inputs(module.open_inputs(path), restored, module)))
        if not any(line.cells for line in table.lines):
            examples = "".join(f"\n  {line.id}: {line.note}" for line in table.lines[:3])
            count = counted(len(table.lines), "input")
            raise DataError(f"Nothing could be predicted, of {count}. For example:{examples}")
        if trainer.is_global_zero:
            _write(out, table, folder, draft)
    finally:
        if trainer.is_global_zero:
            shutil.rmtree(draft, ignore_errors=True)


def _refuse_unread_input(path: Path, cli: Cli) -> None:
    """A wrapped Dataset holds whatever its function made. That is this input only if the function was given it."""
    options = vars(cli.init_args("data"))
    paths = [Path(value).expanduser() for value in options.values() if isinstance(value, str | Path)]
    if "root" not in options and not any(given.exists() and given.samefile(path) for given in paths):
        raise DataError(
            f"{cli.config.data.class_path} makes its own Dataset, and would not read {path}. Give it that path through "
            "one of its options too, or give it a parameter called root."
        )


def _refuse_used(path: Path) -> None:
    if path.exists() and (path.is_dir() or path.stat().st_size):
        raise DataError(f"{path} already exists, and is never overwritten. Choose another --out.")


def _write(out: Path, table: PredictionTable, folder: Path, draft: Path) -> None:
    with written(out) as file:
        write_csv(file, *table.header_and_rows())
        if draft.exists():
            draft.rename(folder)
    unpredicted = sum(not line.cells for line in table.lines)
    noted = sum(bool(line.cells and line.note) for line in table.lines)
    message = f"Wrote {counted(len(table.lines) - unpredicted, 'prediction')} to {out}."
    if unpredicted:
        message += f" {counted(unpredicted, 'input')} had none: see the notes."
    if noted:
        message += f" {counted(noted, 'prediction')} came with a note."
    print(message)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", help="Files, folders or tables. Labels are not needed.")
    parser.add_argument("--out", type=Path, default=Path("predictions.csv"), help="A new CSV file.")
    parser.add_argument("--probabilities", action="store_true", help="Add a column for each class or label.")
