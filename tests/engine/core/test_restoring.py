from pathlib import Path

import pytest
import torch
from makers import image_folders, images, pixels, same_batches, save, train, trainer
from torchvision.transforms import v2

from feedline import Classifier, DataError, ImageDataModule


@pytest.mark.parametrize("stages", [["test"], ["fit", "test"], ["test", "fit"], ["predict", "validate"]])
def test_a_restored_module_has_all_the_runs_rows_in_whatever_order_it_is_set_up(stages):
    run = images(image_folders())
    restored = ImageDataModule("photos", size=16, batch_size=8, split_seed=5)
    restored.load_state_dict(run.state_dict())
    for stage in stages:
        restored.setup(stage)
    for loader in ("train_dataloader", "val_dataloader", "test_dataloader"):
        assert same_batches(getattr(run, loader)(), getattr(restored, loader)())


def test_on_other_data_a_restored_module_scores_but_says_that_it_has_no_training_rows():
    restored = ImageDataModule(image_folders("other", seed=9), size=16)
    restored.load_state_dict(images(image_folders()).state_dict())
    restored.setup("test")
    assert len(restored.dataset("test")) == 28
    with pytest.raises(DataError, match="not as it was in the run"):
        restored.train_dataloader()


def by_a_plain_trainer(module):
    runner = trainer()
    runner.fit(Classifier(width=4), module)
    runner.save_checkpoint("plain.ckpt")
    return "plain.ckpt"


@pytest.mark.parametrize("by_command", [True, False])
@pytest.mark.slow
def test_load_from_checkpoint_brings_the_runs_options(by_command):
    run = images(image_folders(), size=32, jitter=0.2)
    path = train("--data.size", 32, "--data.jitter", 0.2) / "checkpoints/best.ckpt" if by_command else None
    path = path or by_a_plain_trainer(run)
    loaded = ImageDataModule.load_from_checkpoint(path)
    assert (loaded.size, loaded.jitter, loaded.root) == (32, 0.2, Path("photos").absolute())
    assert (loaded.classes, loaded.mean) == (["cat", "dog"], run.mean)
    assert same_batches(run.test_dataloader(), loaded.test_dataloader())
    save("new/cat/a.png", pixels(99))
    (batch,) = ImageDataModule.load_from_checkpoint(path, root="new").test_dataloader()
    assert batch["input"].shape == (1, 3, 32, 32)


def test_an_option_that_a_checkpoint_cannot_hold_is_asked_for():
    crop = v2.CenterCrop(12)
    path = by_a_plain_trainer(images(image_folders(), eval_transform=crop))
    with pytest.raises(DataError, match="eval_transform"):
        ImageDataModule.load_from_checkpoint(path)
    loaded = ImageDataModule.load_from_checkpoint(path, eval_transform=crop)
    assert loaded.dataset("test")[0]["input"].shape == torch.Size([3, 12, 12])
