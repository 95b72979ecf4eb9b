"""Cross-validate: stratified folds of whole groups or, with a time, walking forward."""

from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import ArgumentParser

from feedline.engine.datamodule.preparing import review
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.scorer import metrics_of, pooled
from feedline.engine.runs import folder, predictions, summary
from feedline.engine.runs.data import PreparedData, must_be_ours, opened
from feedline.engine.runs.destination import Destination, add_training_arguments
from feedline.engine.runs.line import Line
from feedline.engine.runs.results import Report
from feedline.engine.runs.scores import Scores
from feedline.engine.runs.warm_start import WarmStart, new_cli
from feedline.engine.split.assign import TEST_PART
from feedline.train import train

SUSPECTS = 32  # in the report


def main(arguments: list[str]) -> None:
    cli = new_cli("crossval", Line.read(arguments), _add_arguments)
    out, count = folder.choose(cli.config.out, "crossval"), cli.config.folds
    module = must_be_ours(cli.make_data(), "cannot be split into folds")
    if cli.config.trainer.fast_dev_run:
        raise DataError("Leave out fast_dev_run, or give it to train.")
    if count < 2:
        raise DataError("The option folds must be at least 2.")
    first = cli.make_trainer(logger=False).is_global_zero
    if first:
        folder.refuse_used(out)
    if opened(module).packed:
        raise DataError("Packed shards keep the split that they were packed with. Cross-validate the files themselves.")
    warm_start = WarmStart(cli.config.weights_from) if cli.config.weights_from else None
    folds = []
    for number in range(count):  # any that cannot be made stops us now
        module.fold = number, count
        prepared = warm_start.split(module) if warm_start else review(module.split_and_fit(), module)
        folds.append(PreparedData(module, prepared))
    options = cli.options()
    if first:
        folder.claim(out, options)

    del cli.config["folds"]  # a fold's config.yaml is that of a run of train
    epochs = cli.config.trainer.max_epochs
    fold_scores = []
    for number, fold in enumerate(folds):
        cli.config.trainer.max_epochs = epochs
        module.fold = number, count
        if "data.init_args.fold" in cli.config:
            cli.config.data.init_args.fold = number, count
        fold_scores.append(train(cli, fold.served(), Destination(out / f"fold-{number}")).scores)
    if first:
        _conclude(out, options, folds, fold_scores)


def _conclude(out: Path, options: dict[str, Any], folds: list[PreparedData], fold_scores: list[Scores]) -> None:
    """Pool the folds' test rows. What a model only logs cannot be pooled."""
    data = folds[0]
    lines = [_about_fold(number, scores) for number, scores in enumerate(fold_scores)]
    whole = Scores(data)
    refusals = [refusal for scores in fold_scores for refusal in scores.refusals][:1]
    report = Report(data, data.cautions + refusals, options)
    if all("test" in scores.results for scores in fold_scores):
        whole.results["test"] = results = pooled([scores.results["test"] for scores in fold_scores])
        whole.scores["test"] = metrics_of(data.target, results)
        by_row: dict[int, predictions.Line] = {}
        for fold, scores in zip(folds, fold_scores, strict=True):
            own = scores.results["test"]
            by_row.update(zip(own["row"].tolist(), predictions.lines(fold, "test", own), strict=True))
        predictions.write(out, [by_row[row] for row in results["row"].tolist()])
        suspects = predictions.suspects(data, results)
        predictions.write_suspects(out, [by_row[row] for row in suspects])
        shown = list(suspects)[:SUSPECTS]
        report.add_scores(whole, cross_validated=True)
        report.about_model["suspects"] = len(suspects)
        report.about_model["mistakes"] = np.array(shown, np.int64), [suspects[row] for row in shown]
    each = [scores.metrics.get("test", {}) for scores in fold_scores]
    folder.write_json(out / "metrics.json", whole.scores | {"folds": each})

    held_back = len(data.prepared.samples.reasons.get(TEST_PART, ()))
    about = f"{data.name} on {data.module.root}, in {len(folds)} folds"
    about += f", without the {counted(held_back, 'row')} of the test part." if held_back else " of all its rows."
    report.about_data["scope"] = f"{about} The score is of all folds, and the rest of the data is as in fold 0."
    report.about_model["remarks"] = lines
    report.write(out)
    findings = list(dict.fromkeys(text for fold in folds for text in fold.findings))
    printed = summary.about_shortcut(data, fold_scores[0])
    printed += [*summary.headed("Data", [about]), *summary.headed("Attention", refusals + findings), *lines]
    summary.show([*printed, *summary.about_scores(whole), *summary.about_next(report.about_model)], out)


def _about_fold(number: int, scores: Scores) -> str:
    if "test" in scores.results:
        score = summary.first_score(scores.data.target, scores.scores["test"])
    else:
        score = summary.as_logged(scores.metrics.get("test", {})) or "nothing logged"
    further = summary.further_logged(scores, "test") if "test" in scores.results else {}
    logged = f"; logged: {summary.as_logged(further)}" if further else ""
    rows = scores.data.rows.get("test")
    return f"Fold {number:<5} {score} on {counted(0 if rows is None else len(rows), 'row')}{logged}"


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--folds", type=int, default=5, help="How many folds.")
