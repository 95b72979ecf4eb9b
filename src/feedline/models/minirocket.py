"""MiniRocket (Dempster and others, 2021): fixed kernels under a linear layer, for small sets of series."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feedline.models.sequence import padding_mask

TAPS = 9
MAX_DILATIONS = 12
THRESHOLDS = 8  # for each kernel and dilation
MAX_CHANNELS = 9  # that one kernel sums
STEEPNESS = 1000
CHUNK = 1 << 18  # responses that are pooled at a time, which stay in a CPU's cache


class MiniRocket(nn.Module):
    """The features are each kernel's lowest and highest response, and the share of steps above each of its thresholds.

    The 84 kernels have three taps of 2 and six of -1. Unlike the paper's, every fourth also has an offset, so that it
    sees a series' level. Padding never changes a row's output. Call `fit_thresholds` and `fit_head` before training.

    Args:
        num_classes: The number of outputs, K.
        channels: The values in each step, F.
        steps: The length of a typical row, which the widest dilation spans.
    """

    kernels: Tensor  # [D,84,F,TAPS] for D dilations
    thresholds: Tensor  # [D,THRESHOLDS,84]
    mean: Tensor  # of each feature
    scale: Tensor

    def __init__(self, num_classes: int, channels: int, steps: int, dropout: float = 0.0) -> None:
        super().__init__()
        widest = max((steps - 1) / (TAPS - 1), 1)
        dilations = np.geomspace(1, widest, MAX_DILATIONS).astype(int)
        # With one channel, a dilation that came twice would give the same responses.
        self.dilations = (dilations if channels > 1 else np.unique(dilations)).tolist()
        self.register_buffer("kernels", _kernels(len(self.dilations), channels))
        self.register_buffer("thresholds", torch.zeros(len(self.dilations), THRESHOLDS, self.kernels.shape[1]))
        width = self.thresholds.numel() // THRESHOLDS * (THRESHOLDS + 2)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))  # 0 until it is fitted
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(width, num_classes)

    def forward(self, input: Tensor, length: Tensor | None = None) -> Tensor:
        """Compute logits [B,K] from rows [B,T] or [B,T,F], with `length` [B] steps each before the padding."""
        logits: Tensor = self.head(self.dropout((self.features(input, length) - self.mean) * self.scale))
        return logits

    def features(self, input: Tensor, length: Tensor | None = None) -> Tensor:
        """The pooled responses, [B,D*(THRESHOLDS+2)*84]."""
        mask = padding_mask(input, length)[:, None]
        if torch.compiler.is_exporting() or not input.is_cpu:
            return self._pooled(input, mask, THRESHOLDS)
        rows = max(1, CHUNK // (self.kernels.shape[1] * input.shape[1]))
        return torch.cat([self._pooled(*part, 1) for part in zip(input.split(rows), mask.split(rows), strict=True)])

    def _pooled(self, input: Tensor, mask: Tensor, thresholds_at_once: int) -> Tensor:
        steps = mask.sum(dim=2)
        features = []
        for responses, thresholds in zip(self._responses(input, mask), self.thresholds, strict=True):
            lowest = responses.masked_fill(~mask, torch.inf).amin(dim=2)
            responses = responses.masked_fill(~mask, -torch.inf)
            features += [_signed_log(lowest), _signed_log(responses.amax(dim=2))]
            # A steep ramp from -1 to 1 stands in for the sign, so that rounding tips no count. Padding gives -1.
            responses = responses * STEEPNESS
            for some in (thresholds * STEEPNESS).split(thresholds_at_once):
                signs = (responses[:, None] - some[..., None]).clamp_(-1, 1).sum(dim=3, dtype=torch.float32)
                features.append((signs.flatten(1) + input.shape[1]) / (2 * steps))
        return torch.cat(features, dim=1).to(input.dtype)

    @torch.no_grad()
    def fit_thresholds(self, input: Tensor, length: Tensor | None = None) -> None:
        """Take the thresholds from quantiles of the responses to one batch of training rows."""
        mask = padding_mask(input, length)[:, None]
        # A low-discrepancy sequence, so that each kernel has other quantiles and all are evenly spread.
        quantiles = (torch.arange(1, 1 + self.thresholds.numel(), dtype=torch.float64) * (5**0.5 - 1) / 2) % 1
        quantiles = quantiles.view(len(self.dilations), -1, THRESHOLDS)
        for at, responses in enumerate(self._responses(input, mask)):
            values = responses.transpose(0, 1)[:, mask[:, 0]].float().cpu()
            values = values[:, :: values.shape[1] // 4000 + 1].sort(dim=1).values
            chosen = values.gather(1, (quantiles[at] * values.shape[1]).long())
            # Off the value itself, which flat or quantised rows would meet exactly, so that rounding would decide.
            self.thresholds[at] = (chosen + 1e-3 * values.std(dim=1, keepdim=True, correction=0) + 1e-5).T

    @torch.no_grad()
    def fit_head(self, features: Tensor, targets: Tensor, weights: np.ndarray | None = None) -> None:
        """Ridge regression from training rows' `features` to `targets` [N,K], with any row `weights` [N].

        Leave-one-out cross-validation on those rows chooses the penalty.
        """
        from sklearn.linear_model import RidgeCV

        features = features.float().cpu()
        mean, std = features.mean(dim=0), features.std(dim=0, correction=0)
        # A row's features get a norm of about 1, at which the usual learning rates only refine the fit.
        scale = torch.where(std > 0, 1 / std, 0) / len(std) ** 0.5
        ridge = RidgeCV(np.logspace(-4, 1, 11)).fit(((features - mean) * scale).double(), targets.double(), weights)
        self.mean.copy_(mean)
        self.scale.copy_(scale)
        self.head.weight.copy_(torch.from_numpy(ridge.coef_).view_as(self.head.weight))
        self.head.bias.copy_(torch.as_tensor(ridge.intercept_).view_as(self.head.bias))

    def _responses(self, input: Tensor, mask: Tensor) -> Iterator[Tensor]:
        """For each dilation, [B,84,T]."""
        channels = torch.atleast_3d(input).transpose(1, 2) * mask
        for kernels, dilation in zip(self.kernels, self.dilations, strict=True):
            yield functional.conv1d(channels, kernels, dilation=dilation, padding=TAPS // 2 * dilation)


def _kernels(dilations: int, channels: int) -> Tensor:
    """Each of the 84 patterns at each dilation, on a random few of the channels: [D,84,F,TAPS]."""
    patterns = torch.tensor(
        [[2.0 if tap in high else -1.0 for tap in range(TAPS)] for high in combinations(range(TAPS), 3)]
    )
    patterns[::4] += torch.linspace(-1, 1, len(patterns[::4]))[:, None]
    shape = dilations, len(patterns)
    counts = (min(channels, MAX_CHANNELS) + 1) ** torch.rand(*shape, 1)
    chosen = torch.rand(*shape, channels).argsort(dim=2) < counts.long()
    return chosen[..., None] * patterns[:, None]


def _signed_log(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()
