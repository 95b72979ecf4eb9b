"""The `export` command: write a checkpoint as an ONNX model, with a program that predicts without torch."""

import tempfile
from pathlib import Path

from jsonargparse import ArgumentParser

from feedline.engine.commands.load import Predictor
from feedline.engine.errors import counted, needs_extra
from feedline.engine.files import written
from feedline.engine.runs.folder import refuse_used
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import restore


def main(arguments: list[str]) -> None:
    run = restore("export", Line.read(arguments), _add_arguments)
    out = run.cli.config.out.expanduser()
    refuse_used(out)
    with needs_extra("export"):
        import onnxscript  # noqa: F401 - torch would ask for it only later

        from feedline.extras.export import check, write
    data = run.make_data_for_inputs()
    model = run.cli.make_model()
    parts = write.parts_of(data, model)
    loaded = Predictor(run, data, model, "cpu")
    target = loaded.run.target
    with tempfile.TemporaryDirectory() as scratch, written(out) as draft:
        draft.mkdir()
        expected = check.trials(loaded, parts, Path(scratch))
        write.refuse_other_route(loaded)
        write.write_graph(loaded, parts, expected, draft)
        write.write_program(target.name, parts, draft)
        check.check(target, expected, draft / "predict.py", Path(scratch))
        depends_on_padding = check.depends_on_padding(loaded, expected)
    print(f"Wrote model.onnx, predict.py and requirements.txt to {out}.", end=" ")
    print(f"They agree with the checkpoint on {counted(len(expected), 'input')}.")
    if depends_on_padding:
        print(
            "Your network's output changes when a row is padded. predict.py never pads, so it agrees with the predict "
            "command only at --data.batch_size 1. To end that, give forward a length, and leave the padding out."
        )


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("exported"), help="A new folder.")
