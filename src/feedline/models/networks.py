"""Choose the default network by the shape of the data. This file is yours to edit."""

from torch import nn

from feedline.engine.contract import Sizes
from feedline.engine.errors import DataError
from feedline.models.cnn import SmallCNN
from feedline.models.last_step import LastStep
from feedline.models.sequence import SequenceNet
from feedline.models.unet import UNet
from feedline.models.volume import VolumeCNN


def default_network(sizes: Sizes, width: int | None, dropout: float) -> nn.Module:
    """A CNN or a U-Net for [C,H,W], a 1D or 3D CNN for other arrays, and a sequence network for [T] or [T,F]."""
    shape, num_classes, vocab_size = sizes["shape"], sizes["num_classes"], sizes["vocab_size"]
    dense = bool(sizes.get("dense"))  # there is a label for each pixel or step
    if len(shape) == 3 and dense:
        return UNet(shape[0], min(shape[1:]), num_classes, width or 16, dropout)
    if len(shape) == 3:
        return SmallCNN(shape[0], min(shape[1:]), num_classes, width or 24, dropout)
    if "array_shape" in sizes and not dense:
        return VolumeCNN(shape, num_classes, width or 16, dropout)
    if len(shape) not in (1, 2):
        raise DataError(f"The default networks take [C,H,W], [T] or [T,F], not {shape}. Give a model of your own.")
    if "float" not in sizes.get("dtype", "float") and not vocab_size:
        raise DataError(
            f"The inputs are {sizes['dtype']}. Give floats or, for token ids, give the datamodule a vocab_size."
        )

    features = shape[1] if len(shape) == 2 else 1
    regression = sizes.get("target") == "numbers"
    if sizes.get("continued") is not None and not dense:  # windows of a table
        net = SequenceNet(num_classes, features, None, width or 32, dropout)
        return LastStep(net, features, num_classes, not regression, sizes["continued"])
    rates_texts = regression and bool(vocab_size)
    part_mark = sizes.get("part_mark")
    return SequenceNet(num_classes, features, vocab_size, width or 128, dropout, dense, rates_texts, part_mark)
