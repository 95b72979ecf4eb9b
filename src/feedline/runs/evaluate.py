"""Score a checkpoint on rows that its run never saw."""

from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError
from feedline.core.nodes import together
from feedline.runs import folder, summary
from feedline.runs.interval import difference_interval
from feedline.runs.restore import restore
from feedline.runs.scores import Scorer, class_names


def main(arguments: list[str]) -> None:
    cli, saved, data = restore("evaluate", arguments, _add_arguments)
    out = folder.choose(cli.config.out, "evaluate")
    trainer = cli.make_trainer(logger=False, enable_checkpointing=False)
    with together(trainer):
        if trainer.is_global_zero:
            folder.refuse_used(out)
        if isinstance(data, DataModule):
            data.setup("test")
    corruption = cli.config.corruption
    if corruption and not hasattr(data, "corrupted"):
        raise DataError(f"{type(data).__name__} has no corruptions. They are for GlyphLab.")
    corrupted = data.corrupted(corruption) if corruption else None  # type: ignore[attr-defined]

    scorer = Scorer(cli.make_model(), saved)
    if not (clean := scorer.score(trainer, data, "test")):
        raise DataError(f"{type(data).__name__} has no test_dataloader.")
    metrics: dict[str, Any] = {"test": clean.metrics(class_names(data))}
    lines = [*summary.about_data(data, summary.cautions(data)), *summary.about_scores(metrics)]
    if corrupted and (spoiled := scorer.score(trainer, corrupted, "test")):
        change = float(spoiled.right.mean() - clean.right.mean())
        low, high = difference_interval(clean.right, spoiled.right, clean.group)
        metrics["corrupted"] = {
            "corruption": corruption,
            "difference": change,
            "difference_interval": [low, high],
        }
        metrics["corrupted"] |= spoiled.metrics(class_names(data))
        lines.append(
            f"Corrupted  accuracy {spoiled.right.mean():.1%} with {corruption}: {100 * change:+.1f} points on the same "
            f"views (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
        )
    if trainer.is_global_zero:
        folder.claim(out, cli.options())
        folder.write_metrics(out, metrics)
        if isinstance(data, DataModule):
            data.write_split(out / "split.csv")
        summary.show(lines, out)


def _add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="Such as RUN/checkpoints/best.ckpt.")
    folder.add_out(parser)
    parser.add_argument(
        "--corruption",
        type=str | None,
        help="For GlyphLab: also score the images under noise, blur or occlusion.",
    )
