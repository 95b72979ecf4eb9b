"""Cross-validate: stratified folds of whole groups or, with a time, walking forward."""

from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import ArgumentParser

from feedline.engine.core.prepare import prepare
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.scorer import metrics_of, pooled
from feedline.engine.report.page import write_report
from feedline.engine.runs import folder, predictions, summary
from feedline.engine.runs.data import Known, must_be_ours, opened
from feedline.engine.runs.line import Line
from feedline.engine.runs.results import reviewed
from feedline.engine.runs.warm_start import WarmStart, new_cli
from feedline.engine.split.assign import TEST_PART
from feedline.train import Result, add_training_arguments, train

SUSPECTS = 32  # in the report


def main(arguments: list[str]) -> None:
    cli = new_cli("crossval", Line.read(arguments), _add_arguments)
    out, count = folder.choose(cli.config.out, "crossval"), cli.config.folds
    module = must_be_ours(cli.make_data(), "cannot be split into folds")
    if count < 2:
        raise DataError("The option folds must be at least 2.")
    first = cli.make_trainer(logger=False).is_global_zero
    if first:
        folder.refuse_used(out)
    decoded = opened(module)
    if decoded.packed:
        raise DataError("Packed shards keep the split that they were packed with. Cross-validate the files themselves.")
    folds, start = [], cli.config.weights_from and WarmStart(cli.config.weights_from)
    for number in range(count):  # any that cannot be made stops us now
        module.fold = number, count
        folds.append(Known(module, start.split(module) if start else prepare(decoded, module.make_target(), module)))
    options = cli.options()
    if first:
        folder.claim(out, options)

    del cli.config["folds"]  # a fold's config.yaml is that of a run of train
    epochs, runs, lines = cli.config.trainer.max_epochs, [], []
    for number, fold in enumerate(folds):
        cli.config.trainer.max_epochs, module.fold = epochs, (number, count)
        if "data.init_args.fold" in cli.config:
            cli.config.data.init_args.fold = number, count
        runs.append(result := train(cli, fold.served(), out / f"fold-{number}"))
        scores = result.metrics.get("test", {})
        said = (
            summary.first_score(fold.prepared.target, scores)
            if result.split_results
            else summary.as_logged(scores) or "nothing logged"
        )
        lines.append(f"Fold {number:<5} {said} on {counted(len(fold.prepared.rows_in('test')), 'row')}")
    if first:
        _conclude(out, options, folds, runs, lines)


def _conclude(out: Path, options: dict[str, Any], folds: list[Known], runs: list[Result], lines: list[str]) -> None:
    """Pool the folds' test rows. What a model with no forward logs cannot be pooled."""
    data, scored = folds[0], {}
    metrics: dict[str, Any] = {"folds": [result.metrics.get("test", {}) for result in runs]}
    if runs[0].split_results:
        split_results = [result.split_results["test"] for result in runs]
        results = pooled(split_results)
        metrics = {"test": metrics_of(data.prepared.target, results)} | metrics
        by_row: dict[int, predictions.Line] = {}
        for fold, one in zip(folds, split_results, strict=True):
            by_row.update(zip(one["row"].tolist(), predictions.lines(fold, "test", one), strict=True))
        predictions.write(out, [by_row[row] for row in results["row"].tolist()])
        suspects = predictions.suspects(data, results)
        predictions.write_suspects(out, [by_row[row] for row in suspects])
        shown = list(suspects)[:SUSPECTS]
        scored = reviewed(data, {"test": results}, metrics, options) | {"remarks": lines, "suspects": len(suspects)}
        scored["mistakes"] = np.array(shown, np.int64), [suspects[row] for row in shown]
    folder.write_json(out / "metrics.json", metrics)

    held_back = len(data.prepared.samples.reasons.get(TEST_PART, ()))
    about = f"{data.name} on {data.module.root}, in {len(folds)} folds"
    about += f", without the {counted(held_back, 'row')} of the test part." if held_back else " of all its rows."
    findings = list(dict.fromkeys(text for fold in folds for text in fold.findings))
    view = data.report() | {"scope": f"{about} The score is of all folds, and the rest of the data is as in fold 0."}
    write_report(out, data.name, data.cautions, view, scored)
    said = [*summary.headed("Data", [about]), *summary.headed("Attention", findings), *lines]
    summary.show([*said, *summary.about_scores(metrics, data), *summary.about_next(scored)], out)


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--folds", type=int, default=5, help="How many folds.")
