"""All that surrounds `fit` in a run of `train`: its folder, resuming, stopping safely, and writing the results."""

import math
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import SIGTERMException

from feedline.engine.audit.run import QuickAudit
from feedline.engine.contract import HasTrainingLength
from feedline.engine.errors import AlreadyReportedError, DataError
from feedline.engine.evaluation.data_info import ours
from feedline.engine.evaluation.routes import defining_class
from feedline.engine.loading.nodes import decoding_once, together
from feedline.engine.report.board import Board, write_board
from feedline.engine.report.page import View
from feedline.engine.runs import checkpoint, folder, summary
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.data import RunData, prepared_for
from feedline.engine.runs.destination import Destination
from feedline.engine.runs.loggers import UserLoggers, best_scores, flat_options
from feedline.engine.runs.monitor import monitor_option
from feedline.engine.runs.preflight import Preflight
from feedline.engine.runs.progress import History, StepSeeds
from feedline.engine.runs.results import Report, write_scores
from feedline.engine.runs.resume import open_run
from feedline.engine.runs.scores import Scores, refuse_empty_batches
from feedline.engine.runs.slurm import requeue_signal
from feedline.engine.runs.stops import DivergedError, Divergence, StoppedError, was_terminated
from feedline.engine.runs.thawing import TrainThawed
from feedline.engine.runs.warm_start import WarmStart
from feedline.engine.runs.weights import KeepWeights, build_from

FEWEST_STEPS = 600  # that a set gets, however small, unless its model or target aims for fewer


@dataclass(frozen=True)
class Outcome:
    scores: Scores
    summary: list[str]  # to print
    is_global_zero: bool


class TrainingRun:
    """`train.py` calls these methods in the order that they stand in."""

    def __init__(self, cli: Cli, destination: Destination) -> None:
        config = cli.config
        if config.checkpoint_every is not None and config.checkpoint_every < 1:
            raise DataError("The option checkpoint_every must be at least 1.")
        if config.weights_from:
            config.weights_from = config.weights_from.expanduser().absolute()  # for config.yaml
        self.cli = cli
        self.destination = destination
        self.out = destination.path
        self.history = History()
        monitor = monitor_option(config.monitor, config.monitor_mode)
        self.saver = checkpoint.Saver(self.out, config.checkpoint_every, Divergence(), monitor)
        self.is_trial = bool(config.trainer.fast_dev_run)
        logs = config.trainer.logger is not False and not self.is_trial
        self.board = Board(self.out) if logs else None  # TensorBoard's logger
        self._user_loggers = UserLoggers(cli, self.out, destination.resumes)
        self.warm_start = WarmStart(config.weights_from) if config.weights_from and not destination.resumes else None
        self.resume_from = self.saver.last if destination.resumes else None
        self._last: dict[str, Any] = {}  # that checkpoint, until the model has been built from it
        self._diverged = ""
        self._trained = False  # there is a best checkpoint

    @property
    def callbacks(self) -> list[Callback]:
        """They seed each step, train thawed weights, stop on NaN, record the curves, and write the checkpoints."""
        always = [StepSeeds(self.cli.config.seed), TrainThawed(), self.saver.divergence, self.history, self.saver]
        always = [] if self.is_trial else always
        return [*always, self.warm_start] if self.warm_start else always

    @property
    def loggers(self) -> list[Logger]:
        """Those of `--trainer.logger`, then TensorBoard's."""
        return [*self._user_loggers.loggers, self.board] if self.board else []

    def prepare_data(self, datamodule: LightningDataModule, trainer: Trainer) -> RunData:
        """Set the data up before anything is written, so that bad data leaves no folder behind."""
        job = self.destination.job
        with together(trainer), decoding_once(trainer):
            if self.resume_from:
                self._last = checkpoint.load(self.resume_from)
                open_run(self.cli, datamodule, trainer, self._last["feedline"], self.out)
            elif trainer.is_global_zero:
                if job and job.earlier_run(self.out):  # it was requeued before its first checkpoint
                    folder.clear(self.out)
                folder.refuse_used(self.out)
            data = self.warm_start.prepared(datamodule) if self.warm_start else prepared_for("fit", datamodule)
        if "val" not in data.rows:
            trainer.limit_val_batches = 0
        return data

    def try_steps(self, trainer: Trainer, model: LightningModule, data: RunData) -> Outcome:
        """In place of all that follows, for `fast_dev_run`."""
        trainer.callbacks.append(Preflight(data))  # type: ignore[attr-defined]
        trainer.fit(model, datamodule=data.module)
        if "test" in data.rows and defining_class(model, "test_step"):
            trainer.test(model, datamodule=data.module, verbose=False)
        tried = "Each step ran. Nothing was scored or kept."
        lines = [*summary.about_data(data, data.cautions), *summary.headed("Trial", [tried])]
        return Outcome(Scores(data), lines, trainer.is_global_zero)

    def begin(self, trainer: Trainer, model: LightningModule, data: RunData) -> None:
        """Settle the number of epochs, and write config.yaml and split.csv."""
        options = self.cli.config.trainer
        if options.max_epochs is None and options.max_steps == -1:
            epochs, validate_every = _default_epochs(model, data, trainer)
            options.max_epochs = trainer.fit_loop.max_epochs = epochs
            if options.check_val_every_n_epoch == 1 and options.val_check_interval is None:
                options.check_val_every_n_epoch = trainer.check_val_every_n_epoch = validate_every
        for split in ("val", "test"):
            refuse_empty_batches(model, data, trainer, split)
        if ours(data.module):  # which calls the model's hook too
            warnings.filterwarnings("ignore", ".*overridden `on_after_batch_transfer` in both")
        build_from(model, self._last)
        self._last = {}
        self.saver.options = self.cli.options()
        if not ours(data.module):
            trainer.callbacks.append(QuickAudit(data.module, data.cautions))  # type: ignore[attr-defined]
        self._preflight = Preflight(data)
        if not self.resume_from:
            trainer.callbacks.append(self._preflight)  # type: ignore[attr-defined]
        with together(trainer, long=False):
            if trainer.is_global_zero and not self.resume_from:
                folder.claim(self.out, self.saver.options)
                with folder.cleared_if_unwritten(self.out):
                    data.write_split(self.out)
                    if self.destination.job:
                        self.destination.job.mark(self.out)
            if trainer.is_global_zero:
                self._user_loggers.begin(self.saver.options)

    @contextmanager
    def stopping_safely(self, trainer: Trainer) -> Iterator[None]:
        """Around `fit`. After a signal the step is saved, and after a NaN the best earlier checkpoint is scored."""
        try:
            yield
        except DivergedError as error:
            self._diverged = str(error)
        except StoppedError as stop:
            self._leave(stop, trainer)
        except Exception as error:
            if was_terminated():  # and so were its worker processes, before this step could be saved
                raise SIGTERMException from None
            module = ours(self._preflight.data.module)
            if module and not module.batch_keys and not trainer.global_step and "to unpack" in str(error):
                error.add_note("A batch is a dict. For `x, y = batch`, give --data.batch_keys '[input, label]'.")
            has_started = self._preflight.passed and not isinstance(error, checkpoint.NotStartedError)
            if trainer.is_global_zero and not self.resume_from and not has_started:
                folder.clear(self.out)  # so that the same command works once the fault is fixed
            raise
        if not trainer.global_step and not self._diverged:
            raise DataError(
                "No training step was taken. Raise the trainer's max_epochs, max_steps or limit_train_batches."
            )

    def load_best_weights(self, trainer: Trainer) -> bool:
        """Have the Trainer evaluate best.ckpt from here on. False if training diverged before there was one."""
        self._trained = trainer.strategy.broadcast(not self._diverged or self.saver.best.is_file())
        if self._trained:
            best = checkpoint.load(self.saver.best) if trainer.is_global_zero else {}
            weights = trainer.strategy.broadcast(best.get("state_dict", {}))  # other machines may not see the folder
            trainer.lightning_module.load_state_dict(weights)
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            # Weight averaging would swap in its last average.
            callbacks[:] = [KeepWeights(weights), *(one for one in callbacks if not isinstance(one, WeightAveraging))]
        return self._trained

    def finish(self, trainer: Trainer, model: LightningModule, scores: Scores) -> Outcome:
        """Write metrics.json, predictions.csv and report.html. Then a divergence, or a test hook's error, is raised."""
        data = scores.data
        scores.complete_validation(self.saver.best_logged)
        remarks = []
        if self._trained:
            remarks += self.warm_start.remarks if self.warm_start else []
            remarks.append(summary.about_training(model, trainer, self.saver, len(self.history.epochs)))
            remarks += summary.about_network(model, data)
            remarks += summary.about_waiting(self.history.waiting_share, data)
        cautions = [self._diverged] if self._diverged else []
        cautions += summary.cautions(scores, model)
        view = self._write_results(trainer, model, scores, cautions, remarks) if trainer.is_global_zero else {}
        lines = [
            *summary.about_shortcut(data, scores),
            *summary.about_data(data, cautions),
            *summary.headed("Training", remarks),
            *summary.about_scores(scores),
            *summary.about_next(view),
        ]
        if trainer.is_global_zero and (self._diverged or scores.test_error):
            summary.show(lines, self.out)
        if self._diverged:
            trainer.strategy.barrier()  # a launcher ends all processes as soon as one has failed
            kept = (
                "The scores are those of the best checkpoint from before." if remarks else "There is nothing to score."
            )
            raise (AlreadyReportedError if trainer.local_rank else DataError)(f"{self._diverged} {kept}")
        if scores.test_error:
            raise scores.test_error
        return Outcome(scores, lines, trainer.is_global_zero)

    def _write_results(
        self, trainer: Trainer, model: LightningModule, scores: Scores, cautions: list[str], remarks: list[str]
    ) -> View:
        """A fault in writing TensorBoard's files is added to `cautions`."""
        best = best_scores(scores.scores)
        if self._trained:
            self._keep_calibration(scores)
            write_scores(self.out, scores)
            self._user_loggers.finish(best, trainer.global_step)
        report = Report(scores.data, cautions, self.saver.options)
        if self._trained:
            report.add_scores(scores, model, self.history.epochs)
            report.about_model["remarks"] = remarks
        if self.board:
            self.board.log_hyperparams(flat_options(self.saver.options), best, trainer.global_step)
            if scores.results:
                write_board(self.board, report.about_data, report.about_model, trainer.global_step)
            cautions += self.board.events.faults
        report.write(self.out)
        return report.about_model

    def _keep_calibration(self, scores: Scores) -> None:
        """A model that is not `Calibrated` chose none while it trained."""
        best = checkpoint.load(self.saver.best)
        if scores.calibration != best.get("chosen", {}):
            checkpoint.write(best | {"chosen": scores.calibration}, self.saver.best)

    def _leave(self, stop: StoppedError, trainer: Trainer) -> NoReturn:
        job = self.destination.job
        requeues = job and stop.number == requeue_signal(trainer)
        with together(trainer, long=False):
            if trainer.is_global_zero:
                by_hand = f"Go on with --resume {shlex.quote(str(self.out))}"
                then = "SLURM will start the job again, and it will resume." if requeues else by_hand
                print(f"Stopped by {stop} after step {trainer.global_step:,}, which is saved. {then}", file=sys.stderr)
                if job and requeues:
                    job.requeue()
        sys.exit(128 + stop.number)


def _default_epochs(model: LightningModule, data: RunData, trainer: Trainer) -> tuple[int, int]:
    """How many epochs to train, and after how many to validate. A small set gets its steps by validating less often."""
    total_steps, fewest, most = (
        model.training_length(data.served()) if isinstance(model, HasTrainingLength) else data.target.training_length
    )
    steps = data.steps(trainer.world_size)
    if not steps:
        return fewest, 1
    validate_every = max(1, round(min(total_steps, FEWEST_STEPS) / (steps * most)))
    validations = min(max(math.ceil(total_steps / steps), fewest), most)
    return validations * validate_every, validate_every
