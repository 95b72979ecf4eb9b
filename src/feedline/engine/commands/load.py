"""`feedline.load`: a checkpoint that predicts in Python, on things in memory."""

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
from feedline.engine.commands.predict import tabled
from feedline.engine.core import DecodedDataset
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.datamodule.named_columns import with_named_columns
from feedline.engine.datamodule.preparing import inputs
from feedline.engine.errors import DataError
from feedline.engine.evaluation.hooks import evaluation_batch
from feedline.engine.evaluation.prediction import (
    Cells,
    PredictionRoute,
    find_prediction_route,
    refuse_no_predict_step,
    set_keys_for_prediction,
)
from feedline.engine.loading.trainer import idle_trainer
from feedline.engine.runs.data import must_be_ours
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import Restored, restore
from feedline.engine.runs.weights import load_weights
from feedline.engine.samples import Samples
from feedline.engine.samples.columns import join_parts
from feedline.engine.targets.sheet import Sheet


def load(checkpoint: str | Path, device: str = "cpu", options: dict[str, str] | None = None) -> "Predictor":
    """`options` are as on the command line, such as {"data.eval_transform": "mine.crop"} to vouch for a function."""
    line = Line([str(checkpoint)], list((options or {}).items()))
    run = restore("predict", line, lambda parser: None)
    data = must_be_ours(run.make_data(), "cannot be given other inputs")
    return Predictor(run, data, run.cli.make_model(), device)


@dataclass(frozen=True)
class _Things(Reader):
    """Samples that the caller holds. Each one's id is its place among them."""

    open: Callable[[int], Any]

    def read(self, entry: str) -> Any:
        return self.open(int(entry))


class Predictor:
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
        set_keys_for_prediction(data, restored.target)
        model.trainer = idle_trainer(data, "predict")  # a model finds its data through it
        model.trainer.strategy.connect(model)
        load_weights(model, run.saved)
        refuse_no_predict_step(model)
        self.model = model.to(device).eval()

    def predict(self, things: Sequence[Any], probabilities: bool = False, columns: Any = None) -> pd.DataFrame:
        """A line for each path, PIL image, array or text, as the predict command writes it.

        Where the samples are texts, a string or a tuple of its parts is one, and a file must be a Path. A mask comes
        as a PIL image. With `feature_columns`, `columns` is a DataFrame or a dict of lists, with a row for each input.
        """
        if not isinstance(things, list | tuple | pd.Series):
            raise DataError(f"predict takes a list of inputs, not one {type(things).__name__}. Put it in brackets.")
        things = list(things)
        lines: list[tuple[Any, Cells, str]] = []
        if self.data.many_rows_in_an_input:
            for thing in things:
                if not self._is_path(thing):
                    raise DataError(f"{type(self.data).__name__} predicts from paths, not a {type(thing).__name__}.")
                decoded = self.data.open_inputs(Path(thing).expanduser())
                lines += self._lines(decoded, decoded.samples.texts("id"), probabilities)
        elif things:
            ids = [os.fspath(thing) if self._is_path(thing) else place for place, thing in enumerate(things)]
            lines = self._lines(self._decode(things, columns), ids, probabilities)
        header, rows = tabled(lines)
        return pd.DataFrame(rows, columns=header)

    def _is_path(self, thing: Any) -> bool:
        return isinstance(thing, os.PathLike) or (isinstance(thing, str) and not self.modality.inline)

    def _decode(self, things: list[Any], columns: Any) -> DecodedDataset:
        modality, own = self.modality, self._reading

        def read(place: int) -> Any:
            thing = things[place]
            if isinstance(thing, Image.Image):  # decoding changes an image, and gives a file that is unread more care
                unread = getattr(thing, "tile", None) and getattr(thing, "filename", "") and not thing.tell()
                return modality.read_file(Path(thing.filename)) if unread else thing.copy()  # type: ignore[attr-defined]
            if isinstance(thing, tuple) and modality.inline:  # the texts of several columns
                return join_parts(thing)
            if not self._is_path(thing):
                return thing
            if own.has("read") and not own.has("read_file"):
                return own.read(os.fspath(thing))
            return (own.read_file if own.has("read_file") else modality.read_file)(Path(thing).expanduser())

        samples = Samples(range(len(things)), columns=None if columns is None else dict(columns.items()))
        samples = with_named_columns(samples, self.data.reading_module(), predicting=True)
        reader = _Things(samples, modality.decode, read)
        store, unreadable = build_store(reader, modality.parts, modality.facts, None, None, Path())
        return DecodedDataset(
            Path("The input"), modality, samples.with_notes(unreadable), store, np.arange(len(samples))
        )

    @torch.inference_mode()
    def _lines(self, decoded: DecodedDataset, ids: Sequence[Any], probabilities: bool) -> list[tuple[Any, Cells, str]]:
        prepared = inputs(decoded, self.run, self.data)
        self.data.serve_prepared(prepared)
        sheet = Sheet(prepared, self.calibration, probabilities)
        cells: dict[int, Cells] = {}
        for rows in replace(self.data.make_batch_sampler("test"), ranks=1).batches(0):
            self.route = self.route or find_prediction_route(self.model, prepared, self.calibration)
            batch = evaluation_batch(self.model, prepared, rows)
            outputs = self.route.outputs(batch)
            cells.update(zip(rows.tolist(), self.route.cells(self.model, outputs, batch, sheet), strict=True))
        return [(id, cells.get(row, {}), prepared.samples.said.get(row, "")) for row, id in enumerate(ids)]
