"""Cross-validate: stratified folds of whole groups or, with a time, walking forward."""

from typing import Any

from jsonargparse import ArgumentParser

from feedline.core.prepare import prepare
from feedline.errors import DataError, counted
from feedline.models.scorer import metrics_of, pooled
from feedline.runs import folder, summary
from feedline.runs.cli import Cli
from feedline.runs.data import Known, must_be_ours
from feedline.runs.line import Line
from feedline.runs.train import add_training_arguments, train
from feedline.split.deal import TEST_PART


def main(arguments: list[str]) -> None:
    cli = Cli("crossval", Line.read(arguments), _add_arguments)
    out, count = folder.choose(cli.config.out, "crossval"), cli.config.folds
    module = must_be_ours(cli.make_data(), "cannot be split into folds")
    if count < 2:
        raise DataError("The option folds must be at least 2.")
    first = cli.make_trainer(logger=False).is_global_zero
    if first:
        folder.refuse_used(out)
    module.prepare_data()
    corpus = module.open_corpus()
    if corpus.packed:
        raise DataError("Packed shards keep the split that they were packed with. Cross-validate the files themselves.")
    folds = []
    for number in range(count):  # any that cannot be made stops us now
        module.fold = number, count
        folds.append(Known(module, prepare(corpus, module.make_target(), module)))
    if first:
        folder.claim(out, cli.options())

    del cli.config["folds"]  # a fold's config.yaml is that of a run of train
    epochs, results, lines = cli.config.trainer.max_epochs, [], []
    for number, fold in enumerate(folds):
        cli.config.trainer.max_epochs, module.fold = epochs, (number, count)
        if "data.init_args.fold" in cli.config:
            cli.config.data.init_args.fold = number, count
        results.append(result := train(cli, fold.served(), out / f"fold-{number}"))
        scores = result.metrics.get("test", {})
        said = (
            summary.first_score(fold.prepared.target, scores)
            if result.tallies
            else summary.as_logged(scores) or "nothing logged"
        )
        lines.append(f"Fold {number:<5} {said} on {counted(len(fold.prepared.rows_in('test')), 'row')}")
    if first:
        metrics: dict[str, Any] = {"folds": [result.metrics.get("test", {}) for result in results]}
        if results[0].tallies:  # what a model with no forward logs cannot be pooled
            metrics = {
                "test": metrics_of(folds[0].prepared.target, pooled([one.tallies["test"] for one in results]))
            } | metrics
        folder.write_metrics(out, metrics)
        findings = list(dict.fromkeys(text for fold in folds for text in fold.findings))
        held_back = len(folds[0].prepared.samples.reasons.get(TEST_PART, ()))
        about = f"{folds[0].name} on {module.root}, in {count} folds"
        about += f", without the {counted(held_back, 'row')} of the test part." if held_back else " of all its rows."
        lines = [*summary.headed("Data", [about]), *summary.headed("Attention", findings), *lines]
        summary.show([*lines, *summary.about_scores(metrics, folds[0])], out)


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--folds", type=int, default=5, help="How many folds.")
