"""Train, choose the best checkpoint on validation, and score it once on the test rows."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.model_helpers import is_overridden

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError
from feedline.core.nodes import together
from feedline.report.board import write_board
from feedline.report.page import Scores, write_report
from feedline.runs import checkpoint, folder, summary
from feedline.runs.cli import Cli
from feedline.runs.progress import History, StepSeeds
from feedline.runs.resume import open_run, resume_arguments
from feedline.runs.scores import Outcome, Scorer, class_names, gives_logits, has_rows

# Unless the trainer's options say how long to train: this many steps, within these numbers of epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 1500, 15, 80


@dataclass
class Result:
    trainer: Trainer
    outcomes: dict[str, Outcome]
    lines: list[str]


def main(arguments: list[str]) -> None:
    cli = Cli("train", resume_arguments(arguments), _add_arguments)
    out = cli.config.resume or folder.choose(cli.config.out, "train")
    result = train(cli, cli.make_data(), out, resume=bool(cli.config.resume))
    if result.trainer.is_global_zero:
        summary.show(result.lines, out)


def add_training_arguments(parser: ArgumentParser) -> None:
    """Those of every command that reads a run's config.yaml."""
    folder.add_out(parser)
    parser.add_argument(
        "--checkpoint_every",
        type=int | None,
        help="Rewrite last.ckpt every so many steps, not only each epoch.",
    )


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--resume", type=Path | None, help="A run folder, to go on from its config.yaml and last.ckpt.")


def train(cli: Cli, data: LightningDataModule, out: Path, resume: bool = False) -> Result:
    config = cli.config
    if config.checkpoint_every is not None and config.checkpoint_every < 1:
        raise DataError("The option checkpoint_every must be at least 1.")
    saver, history = checkpoint.Saver(out, config.checkpoint_every), History()
    board = TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False)
    logger = board if config.trainer.logger in (None, True) else None
    trainer = cli.make_trainer(
        [StepSeeds(config.seed), history, saver],
        enable_checkpointing=True,
        **({"logger": logger} if logger else {}),
    )
    with together(trainer):  # before anything is written, so that bad data leaves no folder behind
        if resume:
            open_run(cli, data, trainer, saver.last)
        elif trainer.is_global_zero:
            folder.refuse_used(out)
        if isinstance(data, DataModule):
            data.prepare_data()
            data.setup("fit")
    if config.trainer.max_epochs is None and config.trainer.max_steps == -1 and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        config.trainer.max_epochs = trainer.fit_loop.max_epochs = _epochs(data, trainer)
    if not has_rows(data, "val"):
        trainer.limit_val_batches = 0
    seed_everything(config.seed, workers=not isinstance(data, DataModule), verbose=False)
    model = cli.make_model(data)
    saver.options = cli.options()
    if trainer.is_global_zero and not resume:
        folder.claim(out, saver.options)
        if isinstance(data, DataModule):
            data.write_split(out / "split.csv")

    trainer.fit(model, datamodule=data, ckpt_path=saver.last if resume else None, weights_only=True)
    if not trainer.global_step:
        raise DataError("No training step was taken. Raise the trainer's max_epochs, max_steps or limit_train_batches.")
    best: Any = checkpoint.load(saver.best)["state_dict"] if trainer.is_global_zero else None
    model.load_state_dict(trainer.strategy.broadcast(best))  # other machines may not see the run folder
    outcomes, metrics = _score(trainer, model, data)

    cautions = summary.cautions(data, model)
    remarks = [
        summary.about_training(model, trainer, saver, len(history.epochs)),
        *summary.about_waiting(history.waiting_share, data),
    ]
    if trainer.is_global_zero:
        folder.write_metrics(out, metrics)
        scores = None
        if outcomes:
            split, last = list(outcomes.items())[-1]
            scores = Scores(
                split,
                class_names(data),
                metrics,
                last.row,
                last.label,
                last.prediction,
                last.confidence,
                history.epochs,
                remarks,
            )
        write_report(out, data, scores, cautions)
        if scores and logger:
            write_board(logger, data, scores, trainer.global_step)
    lines = [
        *summary.about_data(data, cautions),
        *summary.headed("Training", remarks),
        *summary.about_scores(metrics),
    ]
    return Result(trainer, outcomes, lines)


def _score(
    trainer: Trainer, model: LightningModule, data: LightningDataModule
) -> tuple[dict[str, Outcome], dict[str, Any]]:
    splits = [split for split in ("val", "test") if has_rows(data, split)]
    if not gives_logits(model):  # all that can be had is what the model logs itself
        steps = {"val": ("validation_step", trainer.validate), "test": ("test_step", trainer.test)}
        return {}, {
            split: dict(steps[split][1](model, datamodule=data, verbose=False)[0])
            for split in splits
            if is_overridden(steps[split][0], model)
        }
    scorer = Scorer(model, None)
    outcomes = {split: outcome for split in splits if (outcome := scorer.score(trainer, data, split))}
    return outcomes, {split: outcome.metrics(class_names(data)) for split, outcome in outcomes.items()}


def _epochs(data: LightningDataModule, trainer: Trainer) -> int:
    if not isinstance(data, DataModule):
        return FEWEST_EPOCHS
    return min(max(math.ceil(STEPS / len(data.plan("train", trainer.world_size))), FEWEST_EPOCHS), MOST_EPOCHS)
