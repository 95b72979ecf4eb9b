"""The user's loggers: each gets the options and the final scores, and goes on with the same run after `--resume`."""

import csv
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, WandbLogger

from feedline.engine.files import WriteError
from feedline.engine.runs.cli import Cli
from feedline.engine.runs.folder import write_json
from feedline.engine.runs.mlflow_names import with_plain_keys

ID_ARGUMENTS = "run_id", "experiment_key", "version"  # what MLflow, Comet and all others call a run's id


class UserLoggers:
    """The loggers of `--trainer.logger`. RUN/loggers.json keeps each one's run id and the last step of each curve."""

    def __init__(self, cli: Cli, out: Path, resumes: bool) -> None:
        self.path = out / "loggers.json"
        self.earlier = json.loads(self.path.read_text("utf-8")) if resumes and self.path.is_file() else {}
        self.runs: dict[str, Any] = {}
        option = None if cli.config.trainer.fast_dev_run else cli.config.trainer.logger
        listed = option if isinstance(option, list) else [option]
        specs = [spec.clone() for spec in listed if isinstance(spec, Namespace)]
        for at, spec in enumerate(specs):
            run = self.earlier.get(f"{at} {spec.class_path.rpartition('.')[2]}")
            argument = next((name for name in ID_ARGUMENTS if name in spec.get("init_args", Namespace())), None)
            if run and argument:
                spec.init_args[argument] = run["id"]
        self.loggers = cli.make_loggers(specs)

    def begin(self, options: dict[str, Any]) -> None:
        """Log the options. Call this in the first process alone, once the run folder exists."""
        for at, logger in enumerate(self.loggers):
            name = f"{at} {type(logger).__name__}"
            earlier = self.earlier.get(name)
            if earlier and isinstance(logger, CSVLogger):
                _reopen_csv(logger)
            if not (earlier and isinstance(logger, MLFlowLogger)):  # which refuses a value that has changed since
                logger.log_hyperparams(flat_options(options))
            last_steps = earlier["steps"] if earlier else {}
            self.runs[name] = {"id": logger.version, "steps": dict(last_steps)}
            log = (
                partial(with_plain_keys, logger.log_metrics) if isinstance(logger, MLFlowLogger) else logger.log_metrics
            )
            vars(logger)["log_metrics"] = partial(self._log, log, last_steps, name)
            write_json(self.path, self.runs)

    def finish(self, scores: dict[str, float], step: int) -> None:
        for logger in self.loggers:
            logger.log_metrics(scores, step)
            logger.finalize("success")
            if isinstance(logger, WandbLogger):  # or the next fold would be logged into this run
                logger.experiment.finish()

    def _log(
        self,
        log: Callable[..., None],
        before: dict[str, int],
        name: str,
        metrics: Mapping[str, float],
        step: Any = None,
    ) -> None:
        """Leave out the points that were logged between the last checkpoint and a kill, which a resume repeats."""
        new = {key: value for key, value in metrics.items() if step is None or step > before.get(key, -1)}
        if new.keys() - {"epoch"}:
            log(new, step)
            self.runs[name]["steps"] |= dict.fromkeys(new, int(step or 0))
            with suppress(WriteError):  # a run must not fail because of its curves
                write_json(self.path, self.runs)


def _reopen_csv(logger: CSVLogger) -> None:
    """Lightning deletes metrics.csv when it opens a folder again."""
    path = Path(logger.log_dir, "metrics.csv")
    if path.is_file():
        rows: list[Any] = list(csv.DictReader(path.read_text().splitlines()))
        path.unlink()
        logger.experiment.metrics = rows
        logger.save()


def flat_options(options: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options under the names that the command line has for them, such as data.batch_size."""
    flat: dict[str, Any] = {}
    for key, value in options.items():
        name = prefix if key in ("init_args", "class_path") else f"{prefix}.{key}".lstrip(".")
        if name not in ("trainer.logger", "resume", "config"):  # a logger's own options may hold a password
            flat |= flat_options(value, name) if isinstance(value, dict) else {name: value}
    return flat


def best_scores(metrics: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """The best checkpoint's scores, as best/val_NAME and best/test_NAME."""
    named = {f"best/{split}_{name}": value for split, scores in metrics.items() for name, value in scores.items()}
    return {name: value for name, value in named.items() if isinstance(value, float)}
