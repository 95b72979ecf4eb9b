"""What TensorBoard gets beside the curves: a batch, the confusion matrix and the final scores."""

from html import escape

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import ImageOps

from feedline.report.page import View


def write_board(logger: TensorBoardLogger, data: View | None, training: View, step: int) -> None:
    board = logger.experiment
    for split, figures in training["metrics"].items():
        for name in ("loss", "accuracy", "macro_f1"):
            board.add_scalar(f"best/{split}_{name}", figures[name], step)
    board.add_image(f"confusion/{training['split']}", np.array(training["matrix"]), step, dataformats="HWC")
    tiles = data["batches"]["train"].tiles if data else []
    if pictures := [
        ImageOps.pad(tile.shown.convert("RGB"), (128, 128)) for tile in tiles if not isinstance(tile.shown, str)
    ]:
        board.add_images("batch/train", np.array(pictures), step, dataformats="NHWC")
    elif tiles:  # TensorBoard reads Markdown, except inside this tag
        lines = "\n".join(f"{tile.caption}: {tile.shown}" for tile in tiles)
        board.add_text("batch/train", f"<pre>{escape(lines)}</pre>", step)
    logger.finalize("success")
