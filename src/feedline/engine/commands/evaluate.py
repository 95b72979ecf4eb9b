"""Score a checkpoint on rows that its run never saw."""

from dataclasses import replace
from typing import Any

from jsonargparse import ArgumentParser
from lightning import LightningModule, Trainer

from feedline.engine.core import Calibration, Results
from feedline.engine.datamodule.preparing import unseen
from feedline.engine.errors import DataError
from feedline.engine.evaluation.data_info import ours
from feedline.engine.loading.nodes import together
from feedline.engine.runs import folder, summary
from feedline.engine.runs.data import PreparedData, RunData, opened, prepared_for
from feedline.engine.runs.line import Line
from feedline.engine.runs.loggers import UserLoggers, best_scores
from feedline.engine.runs.restore import restore
from feedline.engine.runs.results import Report, write_scores
from feedline.engine.runs.scores import Scores
from feedline.engine.targets.classes import Classes
from feedline.engine.targets.interval import difference, fraction_correct, tries


def main(arguments: list[str]) -> None:
    run = restore("evaluate", Line.read(arguments), _add_arguments)
    out = folder.choose(run.cli.config.out, "evaluate")
    corruption = run.cli.config.corruption
    model, trainer = run.make_model_and_trainer()
    with together(trainer):
        if trainer.is_global_zero:
            folder.refuse_used(out)
        module = run.make_data()
        if run.cli.config.new_groups and (own := ours(module)) and (restored := own.restored_run()):
            own.serve_prepared(unseen(opened(own), restored, own, new_groups=True))
        data = prepared_for("test", module)
    if not ours(module):
        data.cautions.append("Nor were its loaders checked. The audit command does that.")
    corrupted = _corrupted(data, corruption) if corruption else None
    if "test" not in data.rows:
        raise DataError(f"{data.name} has no test_dataloader.")

    scores = _test(trainer, model, data, run.calibration)
    if scores.refusals and (corrupted or not scores.metrics):
        raise DataError(scores.refusals[0])
    cautions = data.cautions + scores.refusals
    lines = [*summary.about_data(data, cautions), *summary.about_scores(scores)]
    further = {}
    if corrupted:
        after = _test(trainer, model, corrupted, run.calibration)
        figures = _difference(scores.results["test"], after.results["test"]) | after.metrics["test"]
        further["corrupted"] = {"corruption": corruption} | figures
        low, high = figures["difference_interval"]
        lines.append(
            f"Corrupted  accuracy {figures['accuracy']:.1%} with {corruption}: {100 * figures['difference']:+.1f} "
            f"points on the same views (95% interval {100 * low:+.1f} to {100 * high:+.1f})"
        )
    if trainer.is_global_zero:
        options = run.cli.options()
        folder.claim(out, options)
        data.write_split(out)
        write_scores(out, scores, **further)
        loggers = UserLoggers(run.cli, out, resumes=False)
        loggers.begin(options)
        loggers.finish(best_scores(scores.scores), 0)
        report = Report(data, cautions, options)
        report.add_scores(scores, model)
        report.write(out)
        summary.show([*lines, *summary.about_next(report.about_model)], out)
    if scores.test_error:
        raise scores.test_error


def _test(trainer: Trainer, model: LightningModule, data: RunData, calibration: Calibration) -> Scores:
    scores = Scores(data, calibration)
    with scores.measuring("test", trainer, model):
        trainer.test(model, datamodule=data.served(), verbose=False)
    return scores


def _corrupted(data: RunData, corruption: str) -> PreparedData:
    if not isinstance(data.target, Classes):
        raise DataError("Corruptions are scored for the target class alone.")
    if not isinstance(data, PreparedData):
        raise DataError(f"{data.name} has no corruptions. They are for GlyphLab.")
    prepared = data.prepared
    transform = data.module.transform_module().make_corrupted_transform(prepared.statistics, corruption)
    return PreparedData(data.module, replace(prepared, transforms=replace(prepared.transforms, test=transform)))


def _difference(clean: Results, corrupted: Results) -> dict[str, Any]:
    before, after = (tries(results["prediction"] == results["label"]) for results in (clean, corrupted))
    change, interval = difference(fraction_correct, before, after, clean["group"])
    return {"difference": change, "difference_interval": interval}


def _add_arguments(parser: ArgumentParser) -> None:
    folder.add_out(parser)
    parser.add_argument(
        "--new_groups", action="store_true", help="The groups under the new root only share their names with the run's."
    )
    parser.add_argument(
        "--corruption", type=str | None, help="For GlyphLab: also score the images under noise, blur or occlusion."
    )
