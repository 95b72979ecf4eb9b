"""`feedline.load`: a checkpoint that predicts in Python, on inputs in memory."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning import LightningModule
from PIL import Image

from feedline.engine.cache.build import build_store
from feedline.engine.cache.readers import Reader
from feedline.engine.core import DecodedDataset
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.datamodule.named_columns import with_named_columns
from feedline.engine.datamodule.preparing import inputs
from feedline.engine.errors import DataError
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.evaluation.prediction import PredictionRoute, find_prediction_route, refuse_no_predict_step
from feedline.engine.evaluation.prediction_table import PredictionTable
from feedline.engine.loading.trainer import idle_trainer
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import Restored, restore
from feedline.engine.runs.weights import load_weights
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import join_parts


def load(checkpoint: str | Path, device: str = "cpu", options: dict[str, str] | None = None) -> "Predictor":
    """`options` are as on the command line, such as {"data.eval_transform": "mine.crop"} to vouch for a function."""
    line = Line([str(checkpoint)], list((options or {}).items()))
    run = restore("predict", line, lambda parser: None)
    return Predictor(run, run.make_data_for_inputs(), run.cli.make_model(), device)


@dataclass(frozen=True)
class _InMemory(Reader):
    """Samples that the caller holds. Each one's id is its place among them."""

    open: Callable[[int], Any]

    def read(self, entry: str) -> Any:
        return self.open(int(entry))


class Predictor:
    """A restored model with its preprocessing. `classes` has the names of its outputs."""

    def __init__(self, run: Restored, data: ManagedData, model: LightningModule, device: str) -> None:
        restored = data.restored_run()
        assert restored is not None
        self.run = restored
        self.calibration = run.calibration
        self.classes = list(restored.target.names)
        self.data = data
        self.modality = data.make_modality()
        self.route: PredictionRoute | None = None  # found on the first inputs
        self._reading = data.reading_module().user_code()
        model.trainer = idle_trainer(data, "predict")  # a model finds its data through it
        model.trainer.strategy.connect(model)
        load_weights(model, run.saved)
        refuse_no_predict_step(model)
        self.model = model.to(device).eval()

    def predict(self, items: Sequence[Any], probabilities: bool = False, columns: Any = None) -> pd.DataFrame:
        """A line for each path, PIL image, array or text, as the predict command writes it.

        Where the samples are texts, a string or a tuple of its parts is one, and a file must be a Path. A mask comes
        as a PIL image. With `feature_columns`, `columns` is a DataFrame or a dict of lists, with a row for each input.
        """
        if not isinstance(items, list | tuple | pd.Series):
            raise DataError(f"predict takes a list of inputs, not one {type(items).__name__}. Put it in brackets.")
        items = list(items)
        table = PredictionTable(self.calibration, probabilities)
        if self.data.many_rows_in_an_input:
            for item in items:
                if not self._is_path(item):
                    raise DataError(f"{type(self.data).__name__} predicts from paths, not a {type(item).__name__}.")
                decoded = self.data.open_inputs(Path(item).expanduser())
                self._add(table, decoded, decoded.samples.texts("id"))
        elif items:
            ids = [os.fspath(item) if self._is_path(item) else place for place, item in enumerate(items)]
            self._add(table, self._decode(items, columns), ids)
        header, rows = table.header_and_rows()
        return pd.DataFrame(rows, columns=header)

    def _is_path(self, item: Any) -> bool:
        return isinstance(item, os.PathLike) or (isinstance(item, str) and not self.modality.inline)

    def _decode(self, items: list[Any], columns: Any) -> DecodedDataset:
        modality, own = self.modality, self._reading

        def read(place: int) -> Any:
            item = items[place]
            if isinstance(item, Image.Image):  # decoding changes an image, and gives a file that is unread more care
                unread = getattr(item, "tile", None) and getattr(item, "filename", "") and not item.tell()
                return modality.read_file(Path(item.filename)) if unread else item.copy()  # type: ignore[attr-defined]
            if isinstance(item, tuple) and modality.inline:  # the texts of several columns
                return join_parts(item)
            if not self._is_path(item):
                return item
            if own.has("read") and not own.has("read_file"):
                return own.read(os.fspath(item))
            return (own.read_file if own.has("read_file") else modality.read_file)(Path(item).expanduser())

        samples = Samples(range(len(items)), columns=None if columns is None else dict(columns.items()))
        samples = with_named_columns(samples, self.data.reading_module(), predicting=True)
        reader = _InMemory(samples, modality.decode, read)
        store, unreadable = build_store(reader, modality.parts, modality.facts, None, None, Path())
        return DecodedDataset(
            Path("The input"), modality, samples.with_notes(unreadable), store, np.arange(len(samples))
        )

    @torch.inference_mode()
    def _add(self, table: PredictionTable, decoded: DecodedDataset, ids: Sequence[Any]) -> None:
        prepared = inputs(decoded, self.run, self.data)
        self.data.serve_prepared(prepared)
        cells = []
        for rows in replace(self.data.make_batch_sampler("test"), ranks=1).batches(0):
            self.route = self.route or find_prediction_route(self.model, prepared, self.calibration)
            batch = evaluation_batch(self.model, prepared, rows)
            cells += table.cells(self.model, self.route, prepared, self.route.outputs(batch), batch)
        table.add(prepared, ids, cells)
