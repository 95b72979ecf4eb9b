"""Load a checkpoint's weights into any model, however late it makes its layers."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from feedline.engine.contract import SizedByData
from feedline.engine.errors import DataError, cause


def build_from(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    """Give a model its stored sizes, so that it needs no data, no hub and no folder of weights to build itself."""
    if isinstance(model, SizedByData) and not model.sizes and checkpoint.get("sizes"):
        model.build(dict(checkpoint["sizes"]))


def load_weights(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    """Call the hooks in which a model may make its layers, in Lightning's order, and then load the weights."""
    build_from(model, checkpoint)
    model.setup("fit")
    model.configure_model()
    model.on_load_checkpoint(checkpoint)
    model.trainer.fit_loop.load_state_dict(checkpoint["loops"]["fit_loop"])  # a step may ask for `global_step`
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise DataError(f"The checkpoint's weights do not fit {type(model).__name__}: {cause(error)[:400]}") from None


class KeepWeights(Callback):
    """Loads the weights at the start of each evaluation, as the model's `setup` may just have made its layers anew."""

    def __init__(self, state_dict: dict[str, Any]) -> None:
        self.weights = state_dict

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.load_state_dict(self.weights)

    on_validation_start = on_predict_start = on_test_start


class LoadCheckpoint(KeepWeights):
    """The same for a new model. It waits until the Trainer has set up the data, from which a model may size itself."""

    def __init__(self, checkpoint: dict[str, Any]) -> None:
        super().__init__(checkpoint["state_dict"])
        self.checkpoint = checkpoint

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self.checkpoint:
            load_weights(pl_module, self.checkpoint)
        self.checkpoint = {}
