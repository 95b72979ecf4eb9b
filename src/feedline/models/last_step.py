"""A network for windows of a time series, whose label belongs to the last step or to a later one."""

import torch
from torch import Tensor, nn

from feedline.models.sequence import SequenceNet

DRIFT = 0.3  # the scale of the random offset added to each feature of a training row, in standard deviations
LOGIT_GAIN = 5  # logits are larger than standardised numbers, so the linear part must learn them faster


class LastStep(nn.Module):
    """A linear layer on the last step, plus a `SequenceNet` on the whole window. Both start with outputs of zero.

    Sensors drift, so a classifier trains on windows with a random offset added to each feature. Outside training, a
    linear `rule` on the last step answers in its place, if `extras/windows/rules.py` has chosen one.

    Args:
        net: The network for the whole window, with `outputs` outputs.
        features: The values in each step, F.
        outputs: The number of classes, or of regression targets, K.
        classes: True for classification, and False for regression.
        continued: For a forecast of input features, the index of the feature that each output continues. Otherwise
            empty. Such a forecast starts out as the last values, and `net` sees only differences from the last step,
            so it holds at levels that training never reached.
    """

    def __init__(self, net: SequenceNet, features: int, outputs: int, classes: bool, continued: list[int]) -> None:
        super().__init__()
        self.net = net
        self.linear = nn.Linear(features, outputs)
        self.classes = classes
        self.continued = continued
        self.continued_at: Tensor  # indexing by the list would copy it to the device at each step
        self.register_buffer("continued_at", torch.tensor(continued, dtype=torch.int64), persistent=False)
        self.rule: Tensor  # [F+1,K]: the chosen rule's weights, then its biases. All 0 if the network is used
        self.register_buffer("rule", torch.zeros(features + 1, outputs))
        for weight in (*self.linear.parameters(), *net.head[-1].parameters()):
            nn.init.zeros_(weight)

    def forward(self, input: Tensor, length: Tensor | None = None) -> Tensor:
        """Compute logits or standardised numbers, [B,K].

        Args:
            input: Standardised windows, [B,T,F].
            length: Each row's steps before the padding, [B]. If None, there is no padding.
        """
        if self.classes and self.training:
            input = input + DRIFT * torch.randn_like(input[:, :1])
        last = last_step(input, length)
        linear = self.linear(last) * (LOGIT_GAIN if self.classes else 1)
        if self.continued:
            linear = linear + last.index_select(1, self.continued_at)
            input = input - last[:, None]
        outputs: Tensor = linear + self.net(input, length)
        if self.training:
            return outputs
        return torch.where(self.rule.any(), last @ self.rule[:-1] + self.rule[-1], outputs)


def last_step(input: Tensor, length: Tensor | None) -> Tensor:
    """Each row's last step before the padding: [B,T,F] -> [B,F]."""
    return input[:, -1] if length is None else input[torch.arange(input.shape[0], device=input.device), length - 1]
