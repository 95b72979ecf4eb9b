"""The task with a small network that is trained from scratch, or with the user's own."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from feedline.engine.errors import DataError
from feedline.models.cnn import SmallCNN
from feedline.models.last_step import LastStep
from feedline.models.sequence import SequenceNet
from feedline.models.task import Body, Sizes, Task
from feedline.models.unet import UNet


class Classifier(Task):
    """Learns the data's target: classes, labels, numbers, masks or steps.

    Args:
        net: Any network from inputs to logits. By default a small CNN, U-Net or sequence model, to suit the batches.
        lr: The highest learning rate. It rises to this, then falls to nothing along a cosine.
        weight_decay: Of AdamW, on matrices and not on biases.
        label_smoothing: Of the training loss alone.
        mix: Swap a strip of each training image, and as much of its label, for another's. Good for classes of photos.
        width: Of the default network: 24 for images, 16 for masks, 32 for windows and 128 for sequences, unless given.
        dropout: Of the default network.
    """

    def __init__(
        self,
        net: nn.Module | None = None,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.1,
        mix: bool = False,
        width: int | None = None,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(net, Scratch(width, dropout), lr, weight_decay, label_smoothing, mix)
        if not 0 <= dropout < 0.5 or (width or 1) < 1:
            raise DataError("The model needs dropout from 0 to below 0.5, and a width of 1 or more.")
        self.save_hyperparameters(ignore=["net"], logger=False)


@dataclass(frozen=True)
class Scratch(Body):
    width: int | None
    dropout: float

    def before_validation(self, task: Task, data: Any) -> None:
        if isinstance(net := task.net, LastStep) and net.classes and len(data.for_training().rows_in("val")):
            net.choose(task, data)

    def build(self, sizes: Sizes) -> nn.Module:
        shape, outputs = sizes["shape"], sizes["num_classes"]
        if len(shape) == 3 and sizes.get("dense"):
            return UNet(shape[0], min(shape[1:]), outputs, self.width or 16, self.dropout)
        if len(shape) == 3:
            return SmallCNN(shape[0], min(shape[1:]), outputs, self.width or 24, self.dropout)
        if len(shape) not in (1, 2):
            raise DataError(f"The default networks take [C,H,W], [T] or [T,F], not {shape}. Give a model of your own.")
        features = shape[1] if len(shape) == 2 else 1
        each_step, wary = bool(sizes.get("dense")), sizes.get("target") == "numbers" and bool(sizes["vocab_size"])
        if sizes.get("continued") is not None and not each_step:
            net = SequenceNet(outputs, features, None, self.width or 32, self.dropout)
            return LastStep(net, features, outputs, sizes["target"] != "numbers", sizes["continued"])
        return SequenceNet(outputs, features, sizes["vocab_size"], self.width or 128, self.dropout, each_step, wary)
