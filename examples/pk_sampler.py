"""Metric learning: batches of P classes by K rows, with a batch-hard triplet loss beside cross-entropy.

    python scripts/train.py --data examples.pk_sampler.PKDataModule --data.root photos \
        --model examples.pk_sampler.Triplets

The sampler is plain Python. Feedline seeds it for each epoch, shares its batches among processes, and resumes it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from lightning import LightningModule
from torch import nn
from torch.nn import functional
from torchvision.models import resnet18

from feedline import ImageDataModule


class PKSampler:
    def __init__(self, labels, p, k):
        self.positions = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self.p = min(p, len(self.positions))
        self.k = k
        self.steps = max(1, len(labels) // (self.p * k))

    def __iter__(self):
        for _ in range(self.steps):
            classes = [self.positions[one] for one in np.random.choice(len(self.positions), self.p, replace=False)]
            yield np.concatenate([np.random.choice(rows, self.k, replace=len(rows) < self.k) for rows in classes])


@dataclass(eq=False)
class PKDataModule(ImageDataModule):
    p: int = 8
    """Classes in a batch."""
    k: int = 4
    """Rows of each."""

    def train_sampler(self, rows):
        return PKSampler(rows.label.to_numpy(), self.p, self.k)


class Triplets(LightningModule):
    def __init__(self, num_classes: int, margin: float = 0.3):
        super().__init__()
        self.margin = margin
        self.encoder = resnet18(num_classes=128)
        self.head = nn.Linear(128, num_classes)

    def training_step(self, batch):
        embeddings, labels = self.encoder(batch["input"]), batch["label"]
        points = functional.normalize(embeddings)
        distances = torch.cdist(points, points)
        same = labels[:, None] == labels
        hardest_positive = distances.masked_fill(~same, 0).amax(dim=1)
        hardest_negative = distances.masked_fill(same, torch.inf).amin(dim=1)
        triplet = functional.relu(hardest_positive - hardest_negative + self.margin).mean()
        return triplet + functional.cross_entropy(self.head(embeddings), labels)

    def validation_step(self, batch):
        logits = self.head(self.encoder(batch["input"]))
        self.log("val/loss", functional.cross_entropy(logits, batch["label"]), batch_size=len(logits), sync_dist=True)
        return {"logits": logits}  # the scores, with their intervals, come from these

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)
