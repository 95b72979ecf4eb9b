"""The TensorBoard logger, and what it gets besides curves: a batch and the confusion matrix."""

import io
import os
import socket
import time
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import ImageOps
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.writer import FileWriter, SummaryWriter

from feedline.engine.report.page import View


class Board(TensorBoardLogger):
    """A `TensorBoardLogger` that writes to RUN/tensorboard, and survives a full disk."""

    def __init__(self, run: Path) -> None:
        super().__init__(run, "tensorboard", "", default_hp_metric=False)
        self.events = EventFile(Path(self.log_dir))
        self._experiment = _SummaryWriter(self.events)

    def save(self) -> None:
        """Do not write hparams.yaml, since config.yaml has all of that."""


class EventFile:
    """A synchronous writer of TensorBoard events, which stops at the first write error and records it in `faults`.

    TensorBoard's own writer runs in a thread, where a full disk gives tracebacks and leaves half a record.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}.{os.getpid()}"
        self.faults: list[str] = []  # reported as warnings: a run must not fail because of its curves

    def add_event(self, event: Any) -> None:
        if self.faults:
            return
        size = self.path.stat().st_size if self.path.exists() else 0
        records = io.BytesIO()
        for one in [event] if size else [Event(wall_time=time.time(), file_version="brain.Event:2"), event]:
            RecordWriter(records).write(one.SerializeToString())
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with open(self.path, "ab") as file:
                file.write(records.getvalue())
        except OSError as error:
            self.faults.append(f"{self.path.parent} cannot be written: {error.strerror}. Its curves end early.")
            with suppress(OSError):
                os.truncate(self.path, size)

    def get_logdir(self) -> str:
        return str(self.path.parent)

    def flush(self) -> None:
        """Nothing is buffered: each event is written at once."""

    close = flush


class _SummaryWriter(SummaryWriter):
    """A `SummaryWriter` that sends its events to an `EventFile`."""

    def __init__(self, events: EventFile) -> None:
        self._writer = FileWriter.__new__(FileWriter)  # its constructor only starts TensorBoard's own writer
        self._writer.event_writer = events
        super().__init__(events.get_logdir())

    def _get_file_writer(self) -> FileWriter:
        return self._writer


def write_board(logger: TensorBoardLogger, data: View | None, training: View, step: int) -> None:
    """Log any confusion matrix and a training batch, from the report's two views."""
    board = logger.experiment
    if "matrix" in training:
        board.add_image(f"confusion/{training['split']}", np.array(training["matrix"]), step, dataformats="HWC")
    tiles = data["batches"]["train"].tiles if data else []
    pictures = [
        ImageOps.pad(tile.shown.convert("RGB"), (128, 128)) for tile in tiles if not isinstance(tile.shown, str)
    ]
    if pictures:
        board.add_images("batch/train", np.array(pictures), step, dataformats="NHWC")
    elif tiles:  # TensorBoard reads Markdown, except inside this tag
        lines = "\n".join(f"{tile.caption}: {tile.shown}" for tile in tiles)
        board.add_text("batch/train", f"<pre>{escape(lines)}</pre>", step)
    logger.finalize("success")
