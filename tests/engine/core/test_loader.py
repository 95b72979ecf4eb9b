import multiprocessing
import os
import pickle
import random

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from makers import column, image_folders, images, same_batches, stored, trainer
from torchvision.transforms import v2

from feedline import Classifier, DataError, ImageDataModule
from feedline.engine import workers

AUGMENTED = {"scale": (0.4, 1), "flip": True, "jitter": 0.3}
STRONG = AUGMENTED | {"vflip": True, "rotate": 20, "color": 0.3, "erase": 0.5}


def roll(image):
    return image.rotate(random.uniform(0, 40) + np.random.uniform(0, 40))


def pipeline():
    return {"train_transform": v2.Compose([roll, v2.RandomCrop(16), v2.ColorJitter(0.3, 0.3)])}


def two_epochs(module):
    batches = module.train_dataloader()
    return [*batches, *batches, *module.val_dataloader()]


@pytest.mark.parametrize("recipe", [AUGMENTED, STRONG, pipeline()], ids=["built-in", "strong", "pipeline"])
@pytest.mark.slow
def test_batches_are_equal_for_any_workers_and_any_cache(recipe, tmp_path):
    image_folders()
    expected = two_epochs(images(**recipe))
    (tmp_path / "a-file").touch()
    for options in (
        *({"num_workers": n, "worker_type": kind} for n in (1, 2, 3) for kind in ("thread", "process")),
        {"num_workers": 2, "worker_type": "process", "persistent_workers": False},
        {"cache_dir": None},
        {"cache_dir": "a-file/cache", "num_workers": 2},
    ):
        assert same_batches(expected, two_epochs(images(**recipe, **options))), options
    assert not same_batches(expected, two_epochs(images(**recipe, seed=1)))


@pytest.mark.slow
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_worker_processes_work_however_they_are_started(method):
    root = image_folders()
    expected = list(images(**pipeline()).train_dataloader())
    batches = images(**pipeline(), num_workers=2, cache_dir=None).train_dataloader()
    root.rename("gone")  # so that the workers must be reading the store
    batches.multiprocessing_context = method
    assert same_batches(expected, batches)


def test_each_training_pass_is_a_new_epoch_and_validation_never_changes():
    image_folders()
    module = images(**AUGMENTED, balance="sampler")
    batches = module.train_dataloader()
    first, second, third = list(batches), list(batches), list(module.train_dataloader())
    assert not (same_batches(first, second) or same_batches(first, third) or same_batches(second, third))
    validation = module.val_dataloader()
    assert same_batches(validation, validation)
    assert same_batches(module.val_dataloader(), images(seed=3).val_dataloader())


def test_balancing_touches_training_alone():
    image_folders(counts=(54, 6))
    module = images(balance="sampler")
    assert torch.cat([batch["label"] for batch in module.train_dataloader()]).bincount().tolist() == [21, 21]
    assert (
        torch.cat([batch["row"] for batch in module.val_dataloader()]).tolist()
        == module.for_training().rows_in("val").tolist()
    )
    assert (module.class_weights * torch.tensor([38, 4])).tolist() == pytest.approx([21, 21])


def test_a_batch_that_is_kept_is_never_overwritten():
    image_folders()
    module, kept = images(**AUGMENTED, num_workers=2), []
    for _ in range(20):
        for step, batch in enumerate(module.train_dataloader()):
            if step == 0:
                kept.append((batch["input"][1:].numpy(), batch["input"][1:].clone()))
    assert all(np.array_equal(view, copy) for view, copy in kept)


def test_loading_leaves_the_global_generator_alone():
    image_folders()
    for options in ({"num_workers": 0}, {"num_workers": 2}):
        module, before = images(**pipeline(), **options), torch.get_rng_state()
        list(module.train_dataloader())
        assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("count", [0, 2])
def test_an_exception_in_a_worker_names_the_sample(count):
    image_folders()
    module = images(num_workers=count)
    row = module.for_training().rows_in("train")[-1]  # setup tries the first rows, and this one is left to the loader
    poisoned = stored(module, row).tobytes()
    module = images(
        num_workers=count,
        train_transform=lambda image: 1 / 0 if image.tobytes() == poisoned else image.resize((16, 16)),
    )
    with pytest.raises(DataError, match=f"^{column(module, 'id')[row]}: ZeroDivisionError"):
        list(module.train_dataloader())


def test_auto_follows_the_work_the_cores_and_the_ranks(monkeypatch):
    image_folders()
    monkeypatch.setattr(workers, "cores", lambda: 6)
    built_in = images(num_workers="auto", batch_size=2).train_dataloader()
    assert (built_in.num_workers, built_in.settings.threads) == (6, True)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    own = images(**pipeline(), num_workers="auto", batch_size=2).train_dataloader()
    assert (own.num_workers, own.settings.threads) == (2, False)


@pytest.mark.parametrize(
    ("stated", "usable", "expected"),
    [
        ({"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_PER_TASK": 6}, 6, 6),  # each task is bound to its own cores
        ({"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_PER_TASK": 6}, 24, 6),  # or is not
        ({"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_ON_NODE": 24}, 6, 6),
        ({"SLURM_NTASKS_PER_NODE": 1, "SLURM_CPUS_PER_TASK": 24, "LOCAL_WORLD_SIZE": 4}, 24, 6),  # torchrun in a task
    ],
)
def test_cores_that_slurm_has_dealt_out_are_not_divided_again(monkeypatch, stated, usable, expected):
    module = images(image_folders(), num_workers="auto", batch_size=2)
    monkeypatch.setattr(workers, "cores", lambda: usable)
    for name, value in stated.items():
        monkeypatch.setenv(name, str(value))
    assert module.train_dataloader().num_workers == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_cores_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert workers.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


class Watch(Callback):
    def __init__(self, crash_at=None):
        self.batches, self.crash_at = [], crash_at

    def on_train_batch_start(self, trainer, model, batch, index):
        if trainer.global_step == self.crash_at:
            raise RuntimeError("crash")
        self.batches.append(batch)


def test_bytes_cross_to_the_device_and_no_model_gets_them():
    image_folders()
    crossing, watch = [], Watch()

    class Spy(ImageDataModule):
        def on_before_batch_transfer(self, batch, dataloader_idx):
            crossing.append(batch["input"].dtype)
            return batch

    module = Spy("photos", size=16, batch_size=8)
    trainer(callbacks=[watch]).fit(Classifier(width=4), module)
    assert set(crossing) == {torch.uint8}
    for seen, expected in zip(watch.batches, images().train_dataloader(), strict=True):
        torch.testing.assert_close(seen["input"], expected["input"])
    assert next(iter(module.val_dataloader()))["input"].dtype == torch.float32  # by hand, after the Trainer


def test_a_loader_that_was_used_can_be_sent_to_another_process():
    batches = images(image_folders(), num_workers=2).val_dataloader()
    expected = list(batches)
    assert same_batches(expected, pickle.loads(pickle.dumps(batches)))
    assert len(batches.dataset) == 4


def test_a_last_batch_of_one_row_does_not_break_training():
    image_folders(counts=(9, 8))
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, 2), torch.nn.BatchNorm1d(2))
    watch = Watch()
    trainer(callbacks=[watch], limit_val_batches=0).fit(Classifier(net), images(val_fraction=0, test_fraction=0))
    assert [len(batch["label"]) for batch in watch.batches] == [8, 5, 4]


def test_tuples_and_every_trainer_entry_point():
    image_folders()
    module, model, runner = images(batch_keys=("input", "label")), Classifier(width=4), trainer()
    x, y = next(iter(module.train_dataloader()))
    assert (x.shape, y.dtype) == ((8, 3, 16, 16), torch.int64)
    runner.fit(model, module)
    (scores,) = runner.test(model, module, verbose=False)
    predicted = torch.cat(runner.predict(model, module)).argmax(dim=1).numpy()
    assert scores["test/accuracy"] == np.mean(
        predicted == module.for_training().labels[module.for_training().rows_in("test")]
    )


@pytest.mark.parametrize("crash_at", [1, 2, 3, 4, 6, 7])
@pytest.mark.parametrize("saving", [{"every_n_train_steps": 1}, {}], ids=["each step", "each epoch"])
@pytest.mark.slow
def test_a_plain_trainer_resumes_at_the_very_next_batch(crash_at, saving):
    image_folders()

    def fit(watch, path=None):
        keeper = ModelCheckpoint("kept", "last", enable_version_counter=False, **saving)
        runner = trainer(max_epochs=3, callbacks=[watch, keeper], enable_checkpointing=True, num_sanity_val_steps=0)
        runner.fit(Classifier(width=4), images(**AUGMENTED, num_workers=2), ckpt_path=path)
        return watch.batches

    with pytest.raises(RuntimeError, match="crash"):
        fit(Watch(crash_at))
    done = crash_at if saving else crash_at // 3 * 3
    assert same_batches(fit(Watch(), "kept/last.ckpt" if done else None), fit(Watch())[done:])


def test_restored_statistics_win_over_those_that_setup_fitted():
    first, runner = images(image_folders()), trainer()
    runner.fit(Classifier(width=4), first)
    runner.save_checkpoint("plain.ckpt")
    other = ImageDataModule(image_folders("other", seed=9, names=("dog", "eel")), size=16)
    trainer().test(Classifier(width=4), other, ckpt_path="plain.ckpt", verbose=False)
    assert (other.mean, other.classes) == (first.mean, ["cat", "dog"])
    assert set(other.for_test().labels[other.for_test().rows_in("test")]) == {1}
