"""Write model.onnx, predict.py and requirements.txt for a checkpoint."""

import json
import logging
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr
from importlib.metadata import version
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule

from feedline.engine.commands.load import Predictor
from feedline.engine.core import Modality, Statistics
from feedline.engine.datamodule.managed import ManagedData
from feedline.engine.errors import DataError, cause, needs_extra
from feedline.engine.evaluation.batches import call_forward
from feedline.engine.evaluation.hooks import own_hooks
from feedline.engine.evaluation.pooling import usual_logits
from feedline.engine.evaluation.scorer import calibrated_outputs
from feedline.engine.images.modality import Images
from feedline.engine.options import listed
from feedline.engine.sequences.arrays import Arrays
from feedline.engine.sequences.clips import Clips
from feedline.engine.sequences.pretrained_inputs import Pieces, Waves
from feedline.engine.sequences.texts import Texts
from feedline.extras.export import arrays, clips, images, program, texts
from feedline.extras.export.bundle import Bundle
from feedline.extras.export.parts import Parts
from feedline.extras.export.program import Settings, cut_windows

EXPORTERS: dict[type[Modality], Callable[[Any, Statistics], Parts]] = {
    Images: images.parts,
    Arrays: arrays.parts,
    Clips: clips.parts,
    Texts: texts.parts,
}
DISTRIBUTIONS = {"PIL": "pillow", "cv2": "opencv-python-headless"}
INSTEAD = "To predict in Python, use feedline.load."
HEAD = '''"""Print a line of CSV for each input, as model.onnx predicts it.

    pip install -r requirements.txt
    python predict.py FILE_OR_FOLDER...

It is built from the source that training ran, and holds none of the training data.
The steps are in the order that they need one another, so start reading at the end.
"""'''


def parts_of(data: ManagedData, model: LightningModule) -> Parts:
    """Return the `Parts` of the data's modality. Raises a `DataError` if prediction needs the user's own code."""
    modality = data.make_modality()
    run = data.restored_run()
    assert run is not None
    if not run.target.scored:
        raise DataError(f"With target own, only your model knows what to predict, so it cannot be exported. {INSTEAD}")
    if type(modality) not in (*EXPORTERS, Pieces, Waves):
        raise DataError(f"{type(data).__name__} cannot be exported. Images, texts, clips and arrays can.")
    if "feature_columns" in run.statistics:
        raise DataError(f"A run with feature_columns cannot be exported, as predict.py reads no columns. {INSTEAD}")
    if len(listed(data.input_column)) > 1:
        raise DataError(f"A run on several columns of text cannot be exported, as predict.py reads one. {INSTEAD}")
    user_steps = [*filter(data.reading_module().user_code().has, ("read", "read_file")), *own_hooks(model, data)]
    if data.make_transforms(run.statistics).test.runs_user_code:
        user_steps.append("eval_transform")
    if data.collate_fn:
        user_steps.append("collate_fn")
    if user_steps:
        raise DataError(
            f"This run prepares its inputs with your own {user_steps[0]}, and your code cannot be exported. {INSTEAD}"
        )
    if type(modality) in EXPORTERS:
        return EXPORTERS[type(modality)](modality, run.statistics)
    with needs_extra("pretrained"):
        from feedline.extras.export import pretrained
    return pretrained.parts(modality, run.statistics)


def refuse_other_route(loaded: Predictor) -> None:
    """Raise a `DataError` unless the checkpoint predicts through `forward`, which is all that can be traced."""
    if loaded.route and not loaded.route.forward_agrees:
        raise DataError(
            f"{type(loaded.model).__name__} does not predict by its forward alone, and only that can be exported. "
            f"Have forward give the logits of its steps. {INSTEAD}"
        )


class Graph(torch.nn.Module):
    """The module that is exported: preprocessing, the model, and the conversion of logits to scores.

    It maps a batch of inputs of equal length to calibrated probabilities, or to regression values in their own units.
    """

    def __init__(self, loaded: Any, parts: Parts) -> None:
        super().__init__()
        self.model = loaded.model
        self.target = loaded.run.target
        self.calibration = loaded.calibration
        self.front = parts.front

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        input = self.front(input)
        batch = {"input": input}
        if input.ndim < 4:
            batch["length"] = torch.full(input.shape[:1], input.shape[1])
        logits = call_forward(self.model, batch)
        if self.target.name != "numbers":
            return calibrated_outputs(self.target, logits, batch, self.calibration)
        means, stds = torch.tensor([self.target.means, self.target.deviations], dtype=torch.float64)
        return torch.addcmul(means, logits.reshape(-1, len(means)).double(), stds)


def write_graph(loaded: Any, parts: Parts, tried: Iterable[Path], folder: Path) -> None:
    """Export model.onnx with a dynamic batch size and length, and with the settings in its metadata.

    It is traced at the median length of the `tried` inputs, which the network is known to accept.
    """
    settings = _settings(loaded) | parts.settings
    rows = sorted((parts.prepare(path, settings) for path in tried), key=len)
    _, windows = cut_windows(rows[len(rows) // 2], settings)
    example = torch.from_numpy(windows[[0, 0]])  # a batch of one would fix that size
    dynamic = torch.export.Dim.AUTO
    shapes = [{0: dynamic} if example.ndim == 4 else {0: dynamic, 1: dynamic}]
    logging.disable(logging.WARNING)
    try:  # silence the exporter, whose warnings are meant for its own developers
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            graph = Graph(loaded, parts).eval()
            exported = torch.onnx.export(
                graph, (example,), output_names=["scores"], dynamic_shapes=shapes, verbose=False
            )
    except Exception as error:
        reason = cause(error.__cause__ or error)[:400]
        raise DataError(f"torch.onnx cannot export the network ({reason}). {INSTEAD}") from None
    finally:
        logging.disable(logging.NOTSET)
    assert exported is not None
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold local file paths
    exported.model.metadata_props["settings"] = json.dumps(settings)
    exported.save(folder / "model.onnx")


def write_program(target: str, parts: Parts, folder: Path) -> None:
    """Write predict.py and its requirements.txt, for the target with this name."""
    to_cells = getattr(images if target == "mask" else program, f"as_{target}")
    steps = parts.list_inputs, parts.prepare, to_cells
    bundle = Bundle(*steps, program.main)
    start = f'if __name__ == "__main__":\n    main({", ".join(step.__name__ for step in steps)})\n'
    (folder / "predict.py").write_text("\n\n\n".join([HEAD, bundle.source, start]), "utf-8")
    needed = sorted(DISTRIBUTIONS.get(name, name) for name in bundle.libraries)
    (folder / "requirements.txt").write_text("".join(f"{name}=={version(name)}\n" for name in needed), "utf-8")


def _settings(loaded: Any) -> Settings:
    """The settings that predict.py needs for any modality, such as the class names and the calibration."""
    target = loaded.run.target
    data = loaded.data
    modality = data.make_modality()
    settings = {"target": target.name, "names": target.names, "temperature": 1, "thresholds": 0.5, **loaded.calibration}
    settings["endings"] = modality.extensions
    settings["columns"] = target.names if target.name == "numbers" else ["prediction", "confidence"]
    settings["column"] = next(iter(listed(data.input_column)), "text")
    if isinstance(modality, Arrays):
        settings |= {"max_length": modality.max_length, "usual": usual_logits(data).tolist()}
    return settings | images.mask_settings(target) if target.name == "mask" else settings
