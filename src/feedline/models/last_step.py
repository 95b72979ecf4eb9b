"""A sequence network for labels that belong to a row's last step, or to a later one."""

import torch
from torch import nn

from feedline.models.sequence import SequenceNet


class LastStep(nn.Module):
    """A linear function of the last step, to which the network adds what it finds in the whole row.

    `continued` are the features of which the outputs are later values. Such a forecast starts out as their last values,
    and its network sees only the differences from the last step, so it holds at levels that training never reached.
    """

    def __init__(self, net: SequenceNet, features: int, outputs: int, continued: list[int]) -> None:
        super().__init__()
        self.net, self.linear, self.continued = net, nn.Linear(features, outputs), continued
        for weight in (*self.linear.parameters(), *net.head[-1].parameters()):
            nn.init.zeros_(weight)

    def forward(self, input: torch.Tensor, length: torch.Tensor | None = None) -> torch.Tensor:
        last = input[:, -1] if length is None else input[torch.arange(input.shape[0], device=input.device), length - 1]
        outputs: torch.Tensor = self.linear(last) + self.net(input - last[:, None] if self.continued else input, length)
        return outputs + last[:, self.continued] if self.continued else outputs
