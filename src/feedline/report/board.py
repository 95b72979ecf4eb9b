"""What TensorBoard gets beside the curves: a batch, the confusion matrix and the final scores."""

from html import escape

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import ImageOps

from feedline.core.datamodule import DataModule
from feedline.report.charts import confusion_picture
from feedline.report.page import Scores


def write_board(logger: TensorBoardLogger, data: object, scores: Scores, step: int) -> None:
    board = logger.experiment
    for split, figures in scores.metrics.items():
        for name in ("loss", "accuracy", "macro_f1"):
            board.add_scalar(f"best/{split}_{name}", figures[name], step)
    matrix = confusion_picture(scores.label, scores.prediction, len(scores.classes))
    board.add_image(f"confusion/{scores.split}", np.array(matrix), step, dataformats="HWC")
    tiles = data.show_batch("train").tiles if isinstance(data, DataModule) else []
    if pictures := [
        ImageOps.pad(tile.shown.convert("RGB"), (128, 128)) for tile in tiles if not isinstance(tile.shown, str)
    ]:
        board.add_images("batch/train", np.array(pictures), step, dataformats="NHWC")
    elif tiles:  # TensorBoard reads Markdown, except inside this tag
        lines = "\n".join(f"{tile.caption}: {tile.shown}" for tile in tiles)
        board.add_text("batch/train", f"<pre>{escape(lines)}</pre>", step)
    logger.finalize("success")
