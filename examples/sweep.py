"""An Optuna sweep. Trials are compared on the validation rows, and only the best one is tested.

    python examples/sweep.py photos --trials 10 --epochs 5

All trials have one split, as `split_seed` stays the same, and the photos are decoded once, into the cache.
"""

import argparse

import optuna
from lightning import Callback, Trainer, seed_everything

from feedline import Classifier, ImageDataModule

MONITOR = "val/macro_f1"


class Prune(Callback):
    """Ends a trial that falls behind the median of the earlier ones."""

    def __init__(self, trial):
        self.trial = trial

    def on_validation_end(self, trainer, pl_module):
        self.trial.report(float(trainer.callback_metrics[MONITOR]), trainer.current_epoch)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def fit(trial, root, epochs, callbacks):
    seed_everything(0, verbose=False)
    data = ImageDataModule(root, jitter=trial.suggest_float("jitter", 0, 0.4))
    model = Classifier(
        lr=trial.suggest_float("lr", 3e-4, 1e-2, log=True), dropout=trial.suggest_float("dropout", 0, 0.4)
    )
    trainer = Trainer(
        max_epochs=epochs,
        devices=1,
        callbacks=callbacks,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, data)
    return trainer, model, data


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args(arguments)

    def objective(trial):
        trainer, _, _ = fit(trial, options.root, options.epochs, [Prune(trial)])
        return float(trainer.callback_metrics[MONITOR])

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=options.trials)
    trainer, model, data = fit(optuna.trial.FixedTrial(study.best_params), options.root, options.epochs, [])
    (scores,) = trainer.test(model, data, verbose=False)
    print(f"Best: {study.best_params}. Test accuracy: {scores['test/accuracy']:.1%}")


if __name__ == "__main__":
    main()
