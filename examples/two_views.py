"""Contrastive learning in the manner of SimCLR: two views of each photo, and no labels.

    python scripts/train.py --data ImageDataModule --data.root photos --data.target own --data.size 48 \
        --data.train_transform examples.two_views.random_views --data.eval_transform examples.two_views.fixed_views \
        --model examples.two_views.SimCLR --monitor val/loss --monitor_mode min

A transform that returns a tuple makes a batch's `input` a list, with a tensor [B,C,H,W] for each view.
"""

import torch
from lightning import LightningModule
from torch import nn
from torch.nn import functional
from torchvision.models import resnet18
from torchvision.transforms import v2

SIZE = 48
augment = v2.Compose(
    [
        v2.RandomResizedCrop(SIZE, scale=(0.3, 1)),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        v2.RandomGrayscale(0.2),
    ]
)


def random_views(image):
    return augment(image), augment(image)


def fixed_views(image):
    """Evaluation must not be random, so its second view is always the same crop, mirrored."""
    zoomed = v2.functional.resize(v2.functional.center_crop(image, SIZE * 2 // 3), SIZE)
    return v2.functional.center_crop(image, SIZE), v2.functional.horizontal_flip(zoomed)


class SimCLR(LightningModule):
    def __init__(self, temperature: float = 0.2):
        super().__init__()
        self.temperature = temperature
        self.encoder = resnet18(num_classes=256)
        self.projector = nn.Sequential(nn.ReLU(), nn.Linear(256, 64))

    def training_step(self, batch):
        """The NT-Xent loss: each view must pick its partner from among all other views of the batch."""
        views = torch.cat(batch["input"])
        points = functional.normalize(self.projector(self.encoder(views)))
        similarities = (points @ points.T / self.temperature).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(views), device=self.device).roll(len(views) // 2)
        return functional.cross_entropy(similarities, partners)

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch), batch_size=len(batch["row"]), sync_dist=True)

    def test_step(self, batch):
        self.log("test/loss", self.training_step(batch), batch_size=len(batch["row"]), sync_dist=True)

    def predict_step(self, batch):
        return {"embedding": self.encoder(batch["input"][0])}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)
