"""A convolutional network for tokens or frames. Padding never changes a row's output."""

import torch
from torch import nn
from torch.nn import functional


class SequenceNet(nn.Module):
    """Takes [B,T] ids if it has a `vocab_size`, else [B,T] or [B,T,F] measurements. With `each_step`, gives [B,T,K].

    Ratings of texts are noisy, and soon learnt by heart. With `regularize` the dropout is doubled, and the norms
    leave a rare word's small embedding small.
    """

    def __init__(
        self,
        num_classes: int,
        features: int = 1,
        vocab_size: int | None = None,
        width: int = 128,
        dropout: float = 0.1,
        each_step: bool = False,
        regularize: bool = False,
    ) -> None:
        super().__init__()
        self.tokens = vocab_size is not None
        dropout, eps = (min(2 * dropout, 0.45), 0.1) if regularize else (dropout, 1e-5)
        self.dropout, self.each_step = dropout, each_step
        if vocab_size is not None:
            self.embed: nn.Module = nn.Embedding(vocab_size, width)
            # An id that training never reaches stays near zero, which is how a dropped token looks.
            nn.init.normal_(self.embed.weight, std=0.002 if regularize else 0.02)
        else:
            self.embed = nn.Linear(2 * features, width)
        depth, kernel = (2, 3) if self.tokens else (4, 5)
        # Where no step may be merged with another, the kernels spread out instead.
        spreads = [2**level if each_step else 1 for level in range(depth)]
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps) for _ in range(depth))
        self.convolutions = nn.ModuleList(
            nn.Conv1d(width, width, kernel, padding="same", dilation=apart) for apart in spreads
        )
        self.head = nn.Sequential(
            nn.LayerNorm(2 * width, eps), nn.Dropout(2 * dropout), nn.Linear(2 * width, num_classes)
        )

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        real = torch.ones(*input.shape[:2], 1, dtype=torch.bool, device=input.device)
        if length is not None:
            real = (torch.arange(input.shape[1], device=input.device) < length[:, None])[..., None]
        if self.tokens:
            steps = self.embed(input * real[..., 0])
            steps = steps * functional.dropout(torch.ones_like(steps[..., :1]), self.dropout, self.training)
        else:
            frames = torch.atleast_3d(input).masked_fill(~real, 0)
            # Beside each frame goes its difference from the row's mean, in which a sensor's offset is gone.
            steps = self.embed(torch.cat([frames, frames - _mean(frames, real)[:, None]], dim=2))
        for depth, (norm, convolution) in enumerate(zip(self.norms, self.convolutions, strict=True)):
            if depth and not (self.tokens or self.each_step):  # frames are many and alike, so halve them
                steps, real = _halve(steps, real), real[:, ::2]
            change = convolution((norm(steps) * real).transpose(1, 2)).transpose(1, 2)
            steps = steps + functional.dropout(functional.gelu(change), self.dropout, self.training)
        if self.each_step:
            each: torch.Tensor = self.head(torch.cat([steps, _mean(steps, real)[:, None].expand_as(steps)], dim=2))
            return each
        peak = steps.masked_fill(~real, -torch.inf).amax(dim=1)
        logits: torch.Tensor = self.head(torch.cat([_mean(steps, real), peak], dim=1))
        return logits


def _mean(steps: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    return (steps * real).sum(dim=1) / real.sum(dim=1)


def _halve(steps: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """The mean of each two real steps."""
    odd = (0, 0, 0, steps.shape[1] % 2)
    sums, counts = (functional.pad(values, odd).unflatten(1, (-1, 2)).sum(dim=2) for values in (steps * real, real))
    return torch.div(sums, counts.clamp(min=1))
