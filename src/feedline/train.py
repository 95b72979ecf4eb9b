"""Train, choose the best checkpoint on validation, and score it once on the test rows."""

import math
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from jsonargparse import ArgumentParser
from lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.utilities.exceptions import SIGTERMException

from feedline.engine.core import Results
from feedline.engine.errors import DataError, counted
from feedline.engine.evaluation.scorer import metrics_of
from feedline.engine.loading.nodes import decoding_once, together
from feedline.engine.report.board import Board, write_board
from feedline.engine.report.page import write_report
from feedline.engine.runs import checkpoint, folder, predictions, summary
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.data import Stock, prepared_for
from feedline.engine.runs.line import Line
from feedline.engine.runs.progress import History, StepSeeds
from feedline.engine.runs.results import reviewed
from feedline.engine.runs.resume import config_of, open_run
from feedline.engine.runs.scores import gives_logits, logged_by, score
from feedline.engine.runs.slurm import SlurmJob, requeue_signal
from feedline.engine.runs.stops import DivergedError, Divergence, StoppedError, was_terminated
from feedline.engine.runs.warm_start import MisfitError, WarmStart, new_cli
from feedline.engine.workers import EchoError
from feedline.models.task import Task, target_of


@dataclass(frozen=True)
class Result:
    trainer: Trainer
    split_results: dict[str, Results]  # of each split, unless the model has no forward
    metrics: dict[str, Any]
    lines: list[str]


def main(arguments: list[str]) -> None:
    line, job = Line.read(arguments), SlurmJob.of(arguments)
    run, out = (Path(path).expanduser() if (path := line.given.get(name)) else None for name in ("resume", "out"))
    begun = job.earlier_run(out) if job and not run else None
    if begun and (begun / "checkpoints/last.ckpt").is_file():
        run, line = begun, Line([], [("resume", str(begun))])
    cli = Cli("train", line, _add_arguments, config_of(run)) if run else new_cli("train", line, _add_arguments)
    out = run or begun or folder.choose(cli.config.out, "train")
    result = train(cli, cli.make_data(), out, bool(run), job)
    if result.trainer.is_global_zero:
        summary.show(result.lines, out)


def add_training_arguments(parser: ArgumentParser) -> None:
    """Those of every command that reads a run's config.yaml."""
    folder.add_out(parser)
    parser.add_argument(
        "--checkpoint_every", type=int | None, help="Rewrite last.ckpt every so many steps, not only each epoch."
    )
    parser.add_argument("--weights_from", type=Path | None, help="A checkpoint, whose weights the new run starts from.")


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--resume", type=Path | None, help="A run folder, to go on from its config.yaml and last.ckpt.")


def train(
    cli: Cli, module: LightningDataModule, out: Path, resume: bool = False, job: SlurmJob | None = None
) -> Result:
    config = cli.config
    if config.checkpoint_every is not None and config.checkpoint_every < 1:
        raise DataError("The option checkpoint_every must be at least 1.")
    divergence, history = Divergence(), History()
    saver = checkpoint.Saver(out, config.checkpoint_every, divergence)
    board = Board(out) if config.trainer.logger in (None, True) else None
    config.weights_from = config.weights_from and config.weights_from.expanduser().absolute()  # for config.yaml
    start = WarmStart(config.weights_from) if config.weights_from and not resume else None
    callbacks = [StepSeeds(config.seed), divergence, history, saver, *([start] if start else [])]
    trainer = cli.make_trainer(callbacks, enable_checkpointing=True, **({"logger": board} if board else {}))
    with together(trainer), decoding_once(trainer):  # before anything is written, so bad data leaves no folder behind
        last = checkpoint.load(saver.last) if resume else None
        if last:
            open_run(cli, module, trainer, last["feedline"], out)
        elif trainer.is_global_zero:
            if job and job.earlier_run(out):  # it was requeued before its first checkpoint
                folder.clear(out)
            folder.refuse_used(out)
        data = start.prepared(module) if start else prepared_for("fit", module)
    if "val" not in data.rows:
        trainer.limit_val_batches = 0
    seed_everything(config.seed, workers=data.rows.get("train") is None, verbose=False)
    model = cli.make_model(module)
    if config.trainer.max_epochs is None and config.trainer.max_steps == -1 and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        config.trainer.max_epochs = trainer.fit_loop.max_epochs = _epochs(model, data, trainer)
    _refuse_empty_batches(model, data, trainer)
    if last and isinstance(model, Task):  # so that it needs no hub, and no folder of weights
        model.on_load_checkpoint(last)
    del last
    saver.options = cli.options()
    with together(trainer, long=False):
        if trainer.is_global_zero and not resume:
            folder.claim(out, saver.options)
            with folder.cleared_if_unwritten(out):
                data.write_split(out)
                if job:
                    job.mark(out)

    diverged = []
    try:
        trainer.fit(model, datamodule=data.served(), ckpt_path=saver.last if resume else None, weights_only=True)
    except DivergedError as error:
        diverged = [str(error)]
    except MisfitError:
        if trainer.is_global_zero:
            folder.clear(out)
        raise
    except StoppedError as stop:
        _leave(stop, trainer, job, out)
    except Exception:
        if was_terminated():  # and so were its worker processes, before this step could be saved
            raise SIGTERMException from None
        raise
    if not trainer.global_step and not diverged:
        raise DataError("No training step was taken. Raise the trainer's max_epochs, max_steps or limit_train_batches.")
    split_results: dict[str, Results] = {}
    metrics: dict[str, Any] = {}
    remarks = []
    if trainer.strategy.broadcast(not diverged or saver.best.is_file()):
        split_results, metrics = _score_best(trainer, model, data, saver)
        remarks = [
            *(start.remarks if start else []),
            summary.about_training(model, trainer, saver, len(history.epochs)),
            *summary.about_waiting(history.waiting_share, data),
        ]

    cautions = [*diverged, *summary.cautions(data, model)]
    scored: dict[str, Any] = {}
    if trainer.is_global_zero:
        if metrics or not diverged:
            folder.write_json(out / "metrics.json", metrics)
        predictions.write(
            out, [line for split in split_results for line in predictions.lines(data, split, split_results[split])]
        )
        about, scored = data.report(), reviewed(data, split_results, metrics, saver.options, model, history.epochs)
        if scored and board:
            write_board(board, about, scored, trainer.global_step)
        cautions += board.events.faults if board else []
        write_report(out, data.name, cautions, about, scored and scored | {"remarks": remarks})
    lines = [
        *summary.about_data(data, cautions),
        *summary.headed("Training", remarks),
        *summary.about_scores(metrics, data),
        *summary.about_next(scored),
    ]
    if diverged:
        if trainer.is_global_zero:
            summary.show(lines, out)
        trainer.strategy.barrier()  # a launcher ends all processes as soon as one has failed
        kept = "The scores are those of the best checkpoint from before." if remarks else "There is nothing to score."
        raise (EchoError if trainer.local_rank else DataError)(f"{diverged[0]} {kept}")
    return Result(trainer, split_results, metrics, lines)


def _refuse_empty_batches(model: LightningModule, data: Stock, trainer: Trainer) -> None:
    """A Task passes over them. Another module's validation would give NaN, and so choose no checkpoint."""
    rows = data.rows.get("val")
    if not isinstance(model, Task) and rows is not None and len(rows) < trainer.world_size:
        raise DataError(
            f"{counted(len(rows), 'validation row')} cannot be shared among {trainer.world_size} processes. "
            "Use fewer, or raise val_fraction."
        )


def _leave(stop: StoppedError, trainer: Trainer, job: SlurmJob | None, out: Path) -> NoReturn:
    requeues = job and stop.number == requeue_signal(trainer)
    with together(trainer, long=False):
        if trainer.is_global_zero:
            by_hand = f"Go on with --resume {shlex.quote(str(out))}"
            then = "SLURM will start the job again, and it will resume." if requeues else by_hand
            print(f"Stopped by {stop} after step {trainer.global_step:,}, which is saved. {then}", file=sys.stderr)
            if job and requeues:
                job.requeue()
    sys.exit(128 + stop.number)


def _score_best(
    trainer: Trainer, model: LightningModule, data: Stock, saver: checkpoint.Saver
) -> tuple[dict[str, Results], dict[str, Any]]:
    best = checkpoint.load(saver.best) if trainer.is_global_zero else {}
    weights = trainer.strategy.broadcast(best.get("state_dict", {}))  # other machines may not see the run folder
    model.load_state_dict(weights)
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    callbacks[:] = [one for one in callbacks if not isinstance(one, WeightAveraging)]  # it would swap in its last
    if not gives_logits(model) or not target_of(data.module).scored:
        return {}, logged_by(trainer, model, data)
    chosen: dict[str, Any] = {}
    split_results = {
        split: results for split in ("val", "test") if (results := score(trainer, model, data, split, chosen))
    }
    if best and chosen != best.get("chosen", {}):  # a user's module chose nothing while it trained
        checkpoint.write(best | {"chosen": chosen}, saver.best)
    return split_results, {
        split: metrics_of(target_of(data.module), results) for split, results in split_results.items()
    }


def _epochs(model: LightningModule, data: Stock, trainer: Trainer) -> int:
    """Unless the trainer's options say how long to train."""
    in_all, fewest, most = model.epochs(data.served()) if isinstance(model, Task) else target_of(data.module).epochs
    steps = data.steps(trainer.world_size)
    return min(max(math.ceil(in_all / steps), fewest), most) if steps else fewest
