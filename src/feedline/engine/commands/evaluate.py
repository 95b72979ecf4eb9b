"""Score a checkpoint on rows that its run never saw."""

from dataclasses import replace
from typing import Any

from jsonargparse import ArgumentParser

from feedline.engine.core import Results
from feedline.engine.core.prepare import unseen
from feedline.engine.errors import DataError
from feedline.engine.evaluation.scorer import metrics_of
from feedline.engine.loading.nodes import together
from feedline.engine.report.page import write_report
from feedline.engine.runs import folder, predictions, summary
from feedline.engine.runs.data import Known, Stock, opened, ours, prepared_for
from feedline.engine.runs.line import Line
from feedline.engine.runs.restore import restore
from feedline.engine.runs.results import reviewed
from feedline.engine.runs.scores import logged_by, score
from feedline.engine.targets.classes import Classes
from feedline.engine.targets.interval import difference, share_right, tries
from feedline.models.task import target_of


def main(arguments: list[str]) -> None:
    run = restore("evaluate", Line.read(arguments), _add_arguments)
    out, corruption = folder.choose(run.cli.config.out, "evaluate"), run.cli.config.corruption
    model, trainer = run.make_model_and_trainer()
    with together(trainer):
        if trainer.is_global_zero:
            folder.refuse_used(out)
        module = run.make_data()
        if run.cli.config.new_groups and (own := ours(module)) and (restored := own.restored_run()):
            own.serve_prepared(unseen(opened(own), restored, own, new_groups=True))
        data = prepared_for("test", module)
    corrupted = _corrupted(data, corruption) if corruption else None

    if "test" not in data.rows:
        raise DataError(f"{data.name} has no test_dataloader.")
    split_results = {}
    if target_of(data.module).scored:
        split_results["test"] = clean = score(trainer, model, data, "test", run.chosen)
        metrics = {"test": metrics_of(target_of(data.module), clean)}
    else:
        metrics = logged_by(trainer, model, data, ("test",))
    lines = [*summary.about_data(data, data.cautions), *summary.about_scores(metrics, data)]
    if corrupted:
        spoiled = score(trainer, model, corrupted, "test", run.chosen)
        figures = {"corruption": corruption} | _difference(clean, spoiled) | metrics_of(target_of(data.module), spoiled)
        metrics["corrupted"], (low, high) = figures, figures["difference_interval"]
        lines.append(
            f"Corrupted  accuracy {figures['accuracy']:.1%} with {corruption}: {100 * figures['difference']:+.1f} "
            f"points on the same views (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
        )
    if trainer.is_global_zero:
        folder.claim(out, run.cli.options())
        folder.write_json(out / "metrics.json", metrics)
        data.write_split(out)
        predictions.write(out, predictions.lines(data, "test", clean) if split_results else [])
        scored = reviewed(data, split_results, metrics, run.cli.options(), model)
        write_report(out, data.name, data.cautions, data.report(), scored)
        summary.show([*lines, *summary.about_next(scored)], out)


def _corrupted(data: Stock, corruption: str) -> Known:
    if not isinstance(target_of(data.module), Classes):
        raise DataError("Corruptions are scored for the target class alone.")
    if not isinstance(data, Known) or not hasattr(modality := data.prepared.decoded.modality, "corrupted"):
        raise DataError(f"{data.name} has no corruptions. They are for GlyphLab.")
    decoded = replace(data.prepared.decoded, modality=modality.corrupted(corruption))
    return Known(data.module, replace(data.prepared, decoded=decoded))


def _difference(clean: Results, spoiled: Results) -> dict[str, Any]:
    before, after = (tries(results["prediction"] == results["label"]) for results in (clean, spoiled))
    change, interval = difference(share_right, before, after, clean["group"])
    return {"difference": change, "difference_interval": interval}


def _add_arguments(parser: ArgumentParser) -> None:
    folder.add_out(parser)
    parser.add_argument(
        "--new_groups", action="store_true", help="The groups under the new root only share their names with the run's."
    )
    parser.add_argument(
        "--corruption", type=str | None, help="For GlyphLab: also score the images under noise, blur or occlusion."
    )
