"""Train, choose the best checkpoint on validation, and score it once on the test rows."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser
from lightning import LightningDataModule, Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger

from feedline.core import Tally
from feedline.delivery.nodes import together
from feedline.errors import DataError
from feedline.models.scorer import metrics_of
from feedline.models.task import Task, target_of
from feedline.report.board import write_board
from feedline.report.page import about_training, write_report
from feedline.runs import checkpoint, folder, summary
from feedline.runs.cli import Cli
from feedline.runs.data import Stock, prepared_for
from feedline.runs.line import Line
from feedline.runs.progress import History, StepSeeds
from feedline.runs.resume import config_of, open_run
from feedline.runs.scores import gives_logits, logged_by, score

# Unless the trainer's options say how long to train: this many steps, within these numbers of epochs.
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 1500, 15, 80


@dataclass(frozen=True)
class Result:
    trainer: Trainer
    tallies: dict[str, Tally]  # of each split, unless the model has no forward
    metrics: dict[str, Any]
    lines: list[str]


def main(arguments: list[str]) -> None:
    line = Line.read(arguments)
    run = Path(given).expanduser() if (given := line.given.get("resume")) else None
    cli = Cli("train", line, _add_arguments, config_of(run) if run else None)
    out = run or folder.choose(cli.config.out, "train")
    result = train(cli, cli.make_data(), out, resume=bool(run))
    if result.trainer.is_global_zero:
        summary.show(result.lines, out)


def add_training_arguments(parser: ArgumentParser) -> None:
    """Those of every command that reads a run's config.yaml."""
    folder.add_out(parser)
    parser.add_argument(
        "--checkpoint_every", type=int | None, help="Rewrite last.ckpt every so many steps, not only each epoch."
    )


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--resume", type=Path | None, help="A run folder, to go on from its config.yaml and last.ckpt.")


def train(cli: Cli, module: LightningDataModule, out: Path, resume: bool = False) -> Result:
    config = cli.config
    if config.checkpoint_every is not None and config.checkpoint_every < 1:
        raise DataError("The option checkpoint_every must be at least 1.")
    saver, history = checkpoint.Saver(out, config.checkpoint_every), History()
    board = TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False)
    logger = board if config.trainer.logger in (None, True) else None
    trainer = cli.make_trainer(
        [StepSeeds(config.seed), history, saver], enable_checkpointing=True, **({"logger": logger} if logger else {})
    )
    with together(trainer):  # before anything is written, so that bad data leaves no folder behind
        last = checkpoint.load(saver.last) if resume else None
        if last:
            open_run(cli, module, trainer, last["feedline"], out)
        elif trainer.is_global_zero:
            folder.refuse_used(out)
        data = prepared_for("fit", module)
    if config.trainer.max_epochs is None and config.trainer.max_steps == -1 and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        config.trainer.max_epochs = trainer.fit_loop.max_epochs = _epochs(data, trainer)
    if "val" not in data.rows:
        trainer.limit_val_batches = 0
    seed_everything(config.seed, workers=data.rows.get("train") is None, verbose=False)
    model = cli.make_model(module)
    if last and isinstance(model, Task):  # so that it needs no hub, and no folder of weights
        model.on_load_checkpoint(last)
    del last
    saver.options = cli.options()
    if trainer.is_global_zero and not resume:
        folder.claim(out, saver.options)
        data.write_split(out)

    trainer.fit(model, datamodule=data.served(), ckpt_path=saver.last if resume else None, weights_only=True)
    if not trainer.global_step:
        raise DataError("No training step was taken. Raise the trainer's max_epochs, max_steps or limit_train_batches.")
    best: Any = checkpoint.load(saver.best)["state_dict"] if trainer.is_global_zero else None
    model.load_state_dict(trainer.strategy.broadcast(best))  # other machines may not see the run folder
    splits = ("val", "test") if gives_logits(model) else ()
    tallies = {split: tally for split in splits if (tally := score(trainer, model, data, split))}
    metrics = {split: metrics_of(target_of(data.module), tally) for split, tally in tallies.items()}
    metrics = metrics if splits else logged_by(trainer, model, data)

    cautions = summary.cautions(data, model)
    remarks = [
        summary.about_training(model, trainer, saver, len(history.epochs)),
        *summary.about_waiting(history.waiting_share, data),
    ]
    if trainer.is_global_zero:
        folder.write_metrics(out, metrics)
        about = data.report()
        training = about_training(target_of(module), tallies, metrics, history.epochs, remarks) if tallies else None
        write_report(out, data.name, cautions, about, training)
        if training and logger:
            write_board(logger, about, training, trainer.global_step)
    lines = [
        *summary.about_data(data, cautions),
        *summary.headed("Training", remarks),
        *summary.about_scores(metrics, data),
    ]
    return Result(trainer, tallies, metrics, lines)


def _epochs(data: Stock, trainer: Trainer) -> int:
    steps = data.steps(trainer.world_size)
    return min(max(math.ceil(STEPS / steps), FEWEST_EPOCHS), MOST_EPOCHS) if steps else FEWEST_EPOCHS
