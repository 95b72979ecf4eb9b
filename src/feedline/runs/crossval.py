"""Cross-validate: stratified folds of whole groups or, with a time, walking forward."""

from jsonargparse import ArgumentParser

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError, counted
from feedline.runs import folder, summary
from feedline.runs.cli import Cli
from feedline.runs.scores import Outcome
from feedline.runs.train import add_training_arguments, train


def main(arguments: list[str]) -> None:
    cli = Cli("crossval", arguments, _add_arguments)
    out, count, data = folder.choose(cli.config.out, "crossval"), cli.config.folds, cli.make_data()
    if not isinstance(data, DataModule):
        raise DataError(f"{type(data).__name__} is not a Feedline DataModule, so it cannot be split into folds.")
    if count < 2:
        raise DataError("The option folds must be at least 2.")
    first = cli.make_trainer(logger=False).is_global_zero
    if first:
        folder.refuse_used(out)
    data.prepare_data()
    folds = [data.in_fold(number, count) for number in range(count)]  # any that cannot be made stops us now
    if first:
        folder.claim(out, cli.options())

    del cli.config["folds"]  # a fold's config.yaml is that of a run of train
    epochs, outcomes, lines = cli.config.trainer.max_epochs, [], []
    for number, fold in enumerate(folds):
        cli.config.trainer.max_epochs, cli.config.data.init_args.fold = epochs, (number, count)
        outcome = train(cli, fold, out / f"fold-{number}").outcomes["test"]
        outcomes.append(outcome)
        lines.append(f"Fold {number:<5} accuracy {outcome.right.mean():.1%} on {counted(len(outcome.row), 'row')}")
    if first:
        metrics = {"test": Outcome.joined(outcomes).metrics(folds[0].classes)}
        folder.write_metrics(out, metrics | {"folds": [outcome.metrics(folds[0].classes) for outcome in outcomes]})
        findings = list(dict.fromkeys(finding.text for fold in folds for finding in fold.findings))
        about = f"{type(data).__name__} on {data.root}, in {count} folds of all its rows. No given split applies."
        lines = [*summary.headed("Data", [about]), *summary.headed("Attention", findings), *lines]
        summary.show([*lines, *summary.about_scores(metrics)], out)


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--folds", type=int, default=5, help="How many folds.")
