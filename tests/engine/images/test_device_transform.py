import json
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from makers import (
    command,
    follow_docs,
    image_folders,
    images,
    metrics,
    needs,
    packed,
    ready,
    same_batches,
    save,
    train,
    trainer,
)
from torchvision import tv_tensors
from torchvision.transforms import v2

import feedline
from feedline import Classifier, DataError

RANDOM = v2.Compose([v2.RandomRotation(40), v2.ColorJitter(0.4)])
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


class Watch(Callback):
    def __init__(self):
        self.train, self.val = [], []

    def on_train_batch_start(self, trainer, model, batch, index):
        self.train.append(batch)

    def on_validation_batch_start(self, trainer, model, batch, *_):
        self.val.append(batch)


def fit(module, *callbacks, path=None, **options):
    watch = Watch()
    runner = trainer(callbacks=[watch, *callbacks], num_sanity_val_steps=0, **options)
    runner.fit(Classifier(width=4), module, ckpt_path=path)
    return watch


@pytest.mark.parametrize(
    "negative", [lambda image: 255 - image, lambda image: 1 - image / 255], ids=["bytes", "floats"]
)
def test_it_runs_on_training_bytes_between_the_transfer_and_the_normalisation(negative):
    events = []
    module = images(image_folders(), device_transform=lambda image: events.append(image.dtype) or negative(image))
    module.on_before_batch_transfer = lambda batch, _: events.append("transfer") or batch
    watch = fit(module)
    assert events == [*["transfer", *[torch.uint8] * 8] * 2, "transfer", *[torch.uint8] * 4, "transfer"]
    assert same_batches(watch.val, fit(images()).val)
    for seen, raw in zip(watch.train, images(normalize="device").train_dataloader(), strict=True):
        assert seen.keys() == raw.keys()
        expected = v2.functional.normalize(1 - raw["input"] / 255, module.mean, module.std)
        torch.testing.assert_close(seen["input"], expected)


def test_each_image_has_its_own_draw_in_each_epoch_and_the_models_generator_is_left_alone():
    drawn = []
    module = images(image_folders(), device_transform=lambda image: drawn.append(torch.rand(()).item()) or image)
    torch.manual_seed(0), fit(module, max_epochs=2)
    after = torch.get_rng_state()
    torch.manual_seed(0), fit(images(), max_epochs=2)
    assert len(set(drawn)) == 40 and torch.equal(after, torch.get_rng_state())


def test_a_transform_that_draws_for_each_image_itself_gets_whole_batches():
    def own(images):
        sizes.append(len(images))
        return images

    sizes, own.same_on_batch = [], False
    list(images(image_folders(), device_transform=own).train_dataloader())
    assert sizes == [8, 8, 4]


def test_batches_are_the_same_wherever_they_are_normalised():
    def module(**options):
        return images(device_transform=RANDOM, **options)

    image_folders()
    expected, by_hand = fit(module()).train, module(normalize="device")
    assert same_batches(expected, fit(module(normalize="loader", num_workers=2)).train)
    assert same_batches(expected, module(num_workers=2, worker_type="process").train_dataloader())
    assert same_batches(expected, [by_hand.on_after_batch_transfer(one, 0) for one in by_hand.train_dataloader()])
    tuples = fit(module(batch_keys=("input", "label", "row"))).train
    assert same_batches(expected, [dict(zip(("input", "label", "row"), one, strict=True)) for one in tuples])
    assert not same_batches(expected, images().train_dataloader())


@pytest.mark.parametrize("step", [3, 4])
def test_resuming_is_exact(step):
    keeper = ModelCheckpoint("kept", "{step}", save_top_k=-1, every_n_train_steps=1)
    whole = fit(images(image_folders(), device_transform=RANDOM), keeper, max_epochs=2, enable_checkpointing=True)
    rest = fit(images(device_transform=RANDOM), path=f"kept/step={step}.ckpt", max_epochs=2)
    assert same_batches(rest.train, whole.train[step:])


@pytest.mark.parametrize(
    "options",
    [
        {"device_transform": v2.RandomRotation((20, 70), fill={tv_tensors.Image: 0, tv_tensors.Mask: 255})},
        {"rotate": 70, "vflip": True},
    ],
)
def test_masks_move_with_their_images(options):
    for n in range(12):
        classes = np.kron(np.random.default_rng(n).permutation(6).reshape(2, 3) % 3, np.ones((24, 20), int))
        save(f"photos/images/{n}.png", np.uint8([60, 250, 150])[classes])
        save(f"photos/masks/{n}.png", np.uint8([0, 1, 255])[classes])
    layout = {"target": "mask", "masks": "masks/{name}", "mask_ignore": 255, "copies": "exact", "size": 48}
    batch = fit(images(**layout, mean=(0,), std=(1,), **options)).train[0]
    shades, labels = batch["input"][:, 0] * 255, batch["label"]
    assert labels.unique().tolist() == [-100, 0, 1]
    assert (labels[shades == 0] == -100).all() and (shades == 0).any()
    for label, shade in enumerate([60, 250]):
        assert ((shades[labels == label] - shade).abs() < 45).float().mean() > 0.95


def test_glyphs_and_their_masks_move_together():
    def module(**options):
        return ready(feedline.GlyphLabDataModule(num_workers=0, target="mask", **options))

    mirrored = fit(module(device_transform=v2.RandomHorizontalFlip(1)), limit_train_batches=1, limit_val_batches=0)
    plain = next(iter(module().train_dataloader()))
    for key in ("input", "mask", "label"):
        torch.testing.assert_close(mirrored.train[0][key], plain[key].flip(-1))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.Compose([TO_FLOAT, v2.Normalize([0.5], [0.25])]), "floats from 0 to 1"),
        (lambda image: image.float(), "floats from 0 to 1"),
        (v2.Grayscale(), "with the channels that it got"),
        (v2.RandomResize(8, 16), "device_transform failed.*Sizes"),
        (lambda image: 1 / 0, "device_transform failed: ZeroDivisionError"),
    ],
)
def test_a_transform_that_would_spoil_training_is_refused(transform, message):
    with pytest.raises(DataError, match=message):
        next(iter(images(image_folders(), device_transform=transform).train_dataloader()))


@pytest.mark.slow
@needs("shards")
def test_a_checkpoint_is_used_without_it_and_shards_bring_it_along():
    Path("dark.py").write_text("calls = []\ndef dim(image):\n    calls.append(1)\n    return image // 2\n")
    image_folders(), train("--data.device_transform", "dark.dim")
    command("evaluate", "run/checkpoints/best.ckpt", "--out", "again")
    assert metrics("again")["test"] == metrics("run")["test"]
    assert len(__import__("dark").calls) == 20
    inverted = json.dumps({"class_path": "torchvision.transforms.v2.RandomInvert"})
    shards = str(packed("--data.device_transform", inverted))
    plain = feedline.ShardDataModule(shards, kind_options={"device_transform": None})
    assert not same_batches(fit(feedline.ShardDataModule(shards)).train, fit(plain).train)


@pytest.mark.slow
def test_the_docs():
    image_folders()
    for heading in ("Built in", "On the device"):
        follow_docs("docs/augmentation.md", heading)
    assert len(list(Path("runs").glob("*/metrics.json"))) == 2
