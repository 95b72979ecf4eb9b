"""Training from top to bottom: options, Trainer, data, model, fit, test, report. This file is yours to edit.

`scripts/train.py` and `feedline train` run `main`, and `crossval` runs `train` once for each fold.
"""

from lightning import LightningDataModule, seed_everything

from feedline.engine.runs import summary
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.destination import Destination, parse_training_command
from feedline.engine.runs.scores import Scores
from feedline.engine.runs.training_run import Outcome, TrainingRun


def main(arguments: list[str]) -> None:
    cli, destination = parse_training_command(arguments)
    datamodule = cli.make_data()  # from --data and --data.NAME
    outcome = train(cli, datamodule, destination)
    if outcome.is_global_zero:
        summary.show(outcome.summary, destination.path)


def train(cli: Cli, datamodule: LightningDataModule, destination: Destination) -> Outcome:
    """Train a model, choose its best checkpoint on the validation rows, and score that once on the test rows."""
    run = TrainingRun(cli, destination)

    # A plain Trainer, from --trainer.NAME. Callbacks of your own can be added here, or with --trainer.callbacks+=.
    trainer = cli.make_trainer(callbacks=run.callbacks, logger=run.loggers, enable_checkpointing=not run.is_trial)

    # The DataModule's `setup` splits by group, and fits its statistics on the training rows.
    data = run.prepare_data(datamodule, trainer)

    # From --model and --model.NAME. Feedline's loaders seed their own workers, and Lightning seeds any others'.
    seed_everything(cli.config.seed, workers=data.rows.get("train") is None, verbose=False)
    model = cli.make_model(datamodule)

    if run.is_trial:  # fast_dev_run: each step on one batch, with no scores and no run folder
        return run.try_steps(trainer, model, data)

    run.begin(trainer, model, data)
    with run.stopping_safely(trainer):
        trainer.fit(model, datamodule=datamodule, ckpt_path=run.resume_from, weights_only=True)

    # The model's own steps run. Beside them, a callback turns their logits into scores with intervals.
    scores = Scores(data)
    if run.load_best_weights(trainer):
        if "val" in data.rows:
            with scores.measuring("val", trainer, model):
                trainer.validate(model, datamodule=datamodule, verbose=False)
        if "test" in data.rows:
            with scores.measuring("test", trainer, model):
                trainer.test(model, datamodule=datamodule, verbose=False)

    return run.finish(trainer, model, scores)  # metrics.json, predictions.csv and report.html
