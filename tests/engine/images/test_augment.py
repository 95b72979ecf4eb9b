import numpy as np
import pytest
import torch
from makers import column, image_folders, images, photo, same_batches, save, stored
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from feedline import DataError
from feedline.engine.images.augment import Normalize, jitter
from feedline.engine.images.crops import Crops
from feedline.engine.loading.job import Job, SampleRandom

PLAIN = Normalize((0, 0, 0), (1, 1, 1))
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]


def levels(one, other):
    return (one.float() - other.float()).abs()


def test_evaluation_agrees_with_torchvision_antialiasing_included():
    fine = np.random.default_rng(0).integers(0, 256, (300, 410, 3), np.uint8)  # aliasing would show at once
    for n in range(12):
        save(f"photos/{n % 2}/{n}.png", np.roll(fine, 7 * n, axis=1))
    module = images(size=56, normalize="device")
    reference = v2.Compose([v2.Resize(64), v2.CenterCrop(56), v2.ToImage()])
    for sample in module.dataset("val"):
        expected = reference(Image.open(f"photos/{column(module, 'id')[sample['row']]}"))
        assert levels(sample["input"], expected).max() == 0


@pytest.mark.slow
def test_a_large_jpeg_decoded_at_reduced_size_stays_close():
    for n in range(8):
        save(f"photos/{n % 2}/{n}.jpg", photo(n, (1600, 1200)))
    module = images(size=56, normalize="device")
    sample = module.dataset("val")[0]
    expected = v2.Compose([v2.Resize(64), v2.CenterCrop(56), v2.ToImage()])(
        Image.open(f"photos/{column(module, 'id')[sample['row']]}")
    )
    assert levels(sample["input"], expected).mean() < 1


def test_resized_crops_agree_with_torchvision():
    image, job = np.array(photo(0, (340, 256))), Job(np.arange(16), (0,), raw=True)
    crops = Crops((224, 224), PLAIN, True, (0.1, 1))
    boxes = crops.crop_boxes(np.tile([256, 340], (16, 1)), SampleRandom([job], [16]))
    for box, made in zip(boxes.tolist(), crops([{"input": image}] * 16, job)["input"], strict=True):
        expected = functional.resized_crop(functional.to_image(image), *box, [224, 224], antialias=True)
        assert levels(made, expected).mean() < 0.5 and levels(made, expected).max() <= 3


def test_resized_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    ours = Crops((8, 8), PLAIN, True, (0.3, 1)).crop_boxes(
        np.tile([60, 90], (1500, 1)), SampleRandom([Job(np.arange(1500), (0,))], [1500])
    )
    drawn = [v2.RandomResizedCrop(8, (0.3, 1)).make_params([torch.zeros(3, 60, 90)]) for _ in range(1500)]
    theirs = np.array([[draw[key] for key in ("top", "left", "height", "width")] for draw in drawn])
    assert np.abs(ours.mean(axis=0) - theirs.mean(axis=0)).max() < 1.5
    assert np.all(ours[:, :2] + ours[:, 2:] <= [60, 90])


@pytest.mark.parametrize(("brightness", "contrast"), [(0.6, 1.4), (1.4, 0.6), (1.3, 1.3)])
def test_jitter_agrees_with_torchvision(brightness, contrast):
    image = functional.to_image(photo(0)).contiguous()
    planes = image.numpy().copy()
    jitter(planes, brightness, contrast)
    expected = functional.adjust_contrast(functional.adjust_brightness(image, brightness), contrast)
    assert levels(torch.from_numpy(planes), expected).max() <= 3


@pytest.mark.parametrize("options", [{}, {"scale": (0.3, 1)}, {"jitter": 0.4}])
def test_each_image_has_its_own_draw(options):
    image = np.asarray(photo(0, (32, 32) if "jitter" in options else (80, 60)))
    batch = Crops((32, 32), PLAIN, True, **options)([{"input": image}] * 8, Job(np.arange(8), (0,)))["input"]
    assert len(batch.unique(dim=0)) == 8
    assert batch.is_contiguous()


def test_flip_mirrors_about_half_and_is_off_unless_asked_for():
    image, job = photo(0, (32, 32)), Job(np.arange(64), (0,), raw=True)
    upright, entries = functional.to_image(image), [{"input": np.asarray(image)}] * 64
    batch = Crops((32, 32), PLAIN, True, flip=True)(entries, job)["input"]
    mirrored = sum(torch.equal(one, upright.flip(2)) for one in batch)
    assert 20 < mirrored == 64 - sum(torch.equal(one, upright) for one in batch) < 44
    assert not images(image_folders()).for_training().batches("train").collate.flip


def test_statistics_are_those_of_the_training_pixels_unless_given():
    module = images(image_folders())
    values = (
        np.concatenate([stored(module, row).reshape(-1, 3) for row in module.for_training().rows_in("train")]) / 255
    )
    assert module.mean == pytest.approx(values.mean(axis=0), abs=1e-5)
    assert module.std == pytest.approx(values.std(axis=0), abs=1e-5)
    raw = images(normalize="device").dataset("val")[0]["input"]
    torch.testing.assert_close(images(mean=(0.5,), std=(0.25,)).dataset("val")[0]["input"], (raw / 255 - 0.5) / 0.25)


def test_a_float_pipeline_is_not_normalised_again_and_is_not_shared():
    pipeline = v2.Compose([v2.CenterCrop(16), *FLOATS])
    module = images(image_folders(), train_transform=pipeline, eval_transform=pipeline)
    batch = next(iter(module.val_dataloader()))
    torch.testing.assert_close(batch["input"], next(iter(images(normalize="device").val_dataloader()))["input"] / 255)
    assert module.on_after_batch_transfer(batch, 0)["input"] is batch["input"]
    loaders = module.train_dataloader(), module.val_dataloader(), module.test_dataloader()
    assert len({id(loader.dataset.collate.transform.transforms[0]) for loader in loaders}) == 3


def test_a_byte_pipeline_is_normalised_and_leaves_evaluation_alone():
    module = images(image_folders(), train_transform=v2.RandomCrop(16))
    assert abs(torch.cat([batch["input"] for batch in module.train_dataloader()]).mean()) < 0.1
    assert same_batches(module.val_dataloader(), images().val_dataloader())


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ({"train_transform": v2.Resize((32, 32))}, "Raise size"),
        ({"eval_transform": v2.RandomCrop(16)}, "eval_transform is random"),
        ({"eval_transform": v2.Compose([v2.CenterCrop(16), v2.RandomHorizontalFlip(0.1)])}, "is random"),
        ({"train_transform": v2.Compose([v2.RandomCrop(16), *FLOATS])}, "Only one"),
        ({"eval_transform": v2.Compose([v2.CenterCrop(16), *FLOATS])}, "Only one"),
    ],
)
def test_pipelines_that_would_spoil_the_score_are_refused(transforms, message):
    with pytest.raises(DataError, match=message):
        images(image_folders(), **transforms)


@pytest.mark.parametrize("last_steps", [[], FLOATS], ids=len)
def test_a_batch_is_shown_in_its_own_colours_under_a_users_transform(last_steps):
    image_folders()
    transform = v2.Compose([v2.CenterCrop(16), *last_steps])
    tile = images(train_transform=transform, eval_transform=transform).show_batch("val").tiles[0]
    assert np.array_equal(tile.shown, images().show_batch("val").tiles[0].shown)
