"""The default model in `models/`: its networks, its loss, its metrics and its optimiser."""

import pytest
import torch
from lightning import Trainer, seed_everything
from torch import nn
from torchvision.transforms import v2

from feedline import Classifier, ImageDataModule
from feedline.models.cnn import SmallCNN
from feedline.models.losses import CrossEntropy, FocalLoss
from feedline.models.sequence import SequenceNet
from feedline.models.unet import UNet


def fit(model, data, **options):
    seed_everything(0, verbose=False)
    trainer = Trainer(
        **{"max_epochs": 1, "accelerator": "cpu"} | options,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, data)
    return trainer


@pytest.fixture
def data(photos):
    return ImageDataModule(photos, size=16, batch_size=8)


def test_the_cnn_gives_logits_for_images_of_any_size():
    for size in (1, 8, 33, 224):
        assert SmallCNN(3, size, num_classes=4, width=4)(torch.randn(2, 3, size, size + 3)).shape == (2, 4)


def test_the_unet_gives_logits_for_each_pixel():
    assert UNet(3, 33, num_classes=4, width=4)(torch.randn(2, 3, 33, 47)).shape == (2, 4, 33, 47)


def test_padding_does_not_change_a_sequences_logits():
    net = SequenceNet(num_classes=3, features=5, width=8).eval()
    batch = torch.randn(2, 40, 5)
    padded = net(batch, torch.tensor([7, 40]))[0]
    torch.testing.assert_close(padded, net(batch[:1, :7])[0], atol=1e-4, rtol=0)


def test_focal_loss_is_cross_entropy_with_less_weight_on_easy_rows():
    logits, labels = torch.tensor([[4.0, 0.0], [0.0, 1.0]]), torch.tensor([0, 0])
    torch.testing.assert_close(FocalLoss(gamma=0)(logits, labels), nn.functional.cross_entropy(logits, labels))
    easy, hard = (FocalLoss()(logits[[n]], labels[[n]]) / FocalLoss(0)(logits[[n]], labels[[n]]) for n in range(2))
    assert easy < 0.01 < 0.5 < hard


def test_class_weights_count_alike_for_hard_and_soft_labels_and_only_in_training():
    logits, labels = torch.randn(4, 2), torch.tensor([0, 1, 1, 1])
    loss = CrossEntropy(class_weights=torch.tensor([3.0, 1.0]))
    each = nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(loss(logits, labels), (each * torch.tensor([3, 1, 1, 1])).mean())
    torch.testing.assert_close(loss(logits, torch.eye(2)[labels]), loss(logits, labels))
    torch.testing.assert_close(loss.eval()(logits, labels), each.mean())


def test_the_model_learns_an_easy_task(data):
    trainer = fit(Classifier(width=8, lr=0.02), data, max_epochs=6)
    assert trainer.callback_metrics["val/accuracy"] > 0.85


def test_soft_labels_train(photos):
    class MixedUp(ImageDataModule):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            batch = super().on_after_batch_transfer(batch, dataloader_idx)
            if self.trainer.training:
                batch["input"], batch["label"] = v2.MixUp(alpha=0.2, num_classes=2)(batch["input"], batch["label"])
            return batch

    trainer = fit(Classifier(width=8, lr=0.02), MixedUp(photos, size=16, batch_size=8), max_epochs=6)
    assert trainer.callback_metrics["val/accuracy"] > 0.85


def test_a_loss_of_your_own_is_used_in_training_and_validation(data):
    class AlwaysSeven(nn.Module):
        def forward(self, logits, labels):
            return logits.sum() * 0 + 7

    logged = fit(Classifier(width=4, loss=AlwaysSeven()), data).callback_metrics
    assert logged["train/loss"] == logged["val/loss"] == 7


def test_the_optimizer_has_every_weight(data):
    model = Classifier(width=4)
    (optimizer,) = fit(model, data).optimizers
    assert {weight for group in optimizer.param_groups for weight in group["params"]} == set(model.parameters())


def test_a_checkpoint_rebuilds_the_network_without_the_data(data):
    model = Classifier(width=4)
    fit(model, data).save_checkpoint("model.ckpt")
    loaded = Classifier.load_from_checkpoint("model.ckpt", weights_only=True)
    images = torch.randn(2, 3, 16, 16)
    assert torch.equal(loaded.eval()(images), model.eval()(images))
