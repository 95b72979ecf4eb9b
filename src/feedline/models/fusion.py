"""Late fusion: how `feature_columns` reach a network that has no parameter for them. This file is yours to edit."""

from torch import Tensor, nn
from torch.nn import functional


class FeatureFusion(nn.Module):
    """Adds to the logits a linear layer on the features, and a small MLP on the logits and the features together."""

    def __init__(self, num_features: int, num_outputs: int, width: int = 64) -> None:
        super().__init__()
        self.num_outputs = num_outputs
        self.linear = nn.Linear(num_features, num_outputs)
        self.from_features = nn.Linear(num_features, width)
        self.from_logits = nn.Linear(num_outputs, width)
        self.out = nn.Linear(width, num_outputs)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        """Map logits [B,K], [B,T,K] or [B,K,H,W], and features [B,F], to logits of the same shape."""
        axis = -1 if logits.ndim == 3 and logits.shape[-1] == self.num_outputs else 1
        channels_last = (logits[:, None] if logits.ndim == 1 else logits).movedim(axis, -1)
        features = features.reshape(len(features), *[1] * (channels_last.ndim - 2), -1)
        hidden = functional.gelu(self.from_logits(channels_last) + self.from_features(features))
        fused: Tensor = channels_last + self.linear(features) + self.out(hidden)
        return fused.movedim(-1, axis).reshape(logits.shape)
