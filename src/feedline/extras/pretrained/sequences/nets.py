"""A model of transformers under a linear layer. A row's output never depends on the padding of its batch."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WINDOW, HOP = 400, 160  # samples in one of Whisper's frames, and between two
LEAST_DEVIATION = 0.3  # of a feature, as a share of the usual one. A nearly constant feature must not be magnified.


class Head(nn.Linear):
    """On features that are standardised, by the training rows."""

    mean: Tensor
    std: Tensor
    fitted: Tensor

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__(width, outputs)
        for name, value in {"mean": torch.zeros(width), "std": torch.ones(width), "fitted": torch.zeros(())}.items():
            self.register_buffer(name, value)
        nn.init.zeros_(self.weight)  # a random layer would send noise into good features
        nn.init.zeros_(self.bias)

    def fit(self, features: Tensor) -> None:
        std = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        self.std.copy_(std.clamp(min=LEAST_DEVIATION * std.mean()) if std.any() else self.std)
        self.fitted.fill_(1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward((input - self.mean) / self.std)


class Net(nn.Module):
    """Logits for each row, from the mean of its states, or for each step."""

    def __init__(self, body: Any, outputs: int, each_step: bool) -> None:
        super().__init__()
        self.body, self.head, self.each_step = body, Head(2 * body.config.hidden_size, outputs), each_step

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """[row, place, feature], and which places are real. With `each_step`, the places are the input's steps."""
        raise NotImplementedError

    def features(self, input: Tensor, length: Tensor) -> Tensor:
        states, real = self.states(input, length)
        return (states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True)

    def forward(self, input: Tensor, length: Tensor | None = None) -> Tensor:
        length = unpadded(input) if length is None else length
        logits: Tensor = self.head(self.states(input, length)[0] if self.each_step else self.features(input, length))
        return logits


class TextNet(Net):
    """It puts the tokeniser's own ids around the pieces, so that each window of a long text has them."""

    def __init__(self, body: Any, outputs: int, each_step: bool, before: list[int], after: list[int]) -> None:
        super().__init__(body.get_encoder() if body.config.is_encoder_decoder else body, outputs, each_step)
        self.before, self.after = before, after
        if hasattr(self.body, "pooler"):  # DDP refuses weights that go unused
            self.body.pooler = None

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        if not self.each_step:
            return self._read(input, length)
        real = _first(length, input.shape[1])
        pieces = (input >= 0) & real[..., None]
        counts, order = pieces.sum(dim=2), (~pieces).flatten(1).long() * pieces[0].numel()
        order = (order + torch.arange(order.shape[1], device=order.device)).argsort(dim=1)  # the pieces, then the gaps
        if not torch.compiler.is_exporting():
            order = order[:, : int(counts.sum(dim=1).max())]
        states = self._read(input.flatten(1).gather(1, order).clamp(min=0), counts.sum(dim=1))[0]
        firsts = (counts.cumsum(dim=1) - counts) * real + len(self.before)
        return states.gather(1, firsts[..., None].expand(-1, -1, states.shape[2])), real

    def _read(self, ids: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        ids = functional.pad(ids, (len(self.before), len(self.after)))
        places, end = torch.arange(ids.shape[1], device=ids.device), length[:, None] + len(self.before)
        for at, id in enumerate(self.before):
            ids = ids.masked_fill(places == at, id)
        for at, id in enumerate(self.after):
            ids = ids.masked_fill(places == end + at, id)
        real = places < end + len(self.after)
        out = self.body(input_ids=ids, attention_mask=real.long(), output_hidden_states=True)
        return _joined(out.hidden_states[-2], out.last_hidden_state), real


class WhisperNet(Net):
    """Whisper's encoder, on a clip's own length. transformers would pad each to 30 seconds."""

    fourier: Tensor
    mels: Tensor

    def __init__(self, body: Any, outputs: int, each_step: bool) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__(body.get_encoder(), outputs, each_step)
        mels = mel_filter_bank(1 + WINDOW // 2, body.config.num_mel_bins, 0, 8000, 16_000, "slaney", "slaney")
        turns = torch.outer(torch.arange(1 + WINDOW // 2), torch.arange(WINDOW)) % WINDOW * (2 * math.pi / WINDOW)
        fourier = torch.cat([turns.cos(), turns.sin()]) * torch.hann_window(WINDOW)
        self.register_buffer("fourier", fourier[:, None], persistent=False)  # a convolution can be exported to ONNX
        self.register_buffer("mels", torch.tensor(mels.T, dtype=torch.float32), persistent=False)

    def log_mel(self, input: Tensor, real: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            wave = functional.pad(input.flatten(1)[:, None], (WINDOW // 2, WINDOW // 2 - HOP))
            cosines, sines = functional.conv1d(wave, self.fourier, stride=HOP).chunk(2, dim=1)
            levels = (self.mels @ (cosines**2 + sines**2)).float().clamp(min=1e-10).log10().masked_fill(~real, -10)
        return ((levels.maximum(levels.amax((1, 2), keepdim=True) - 8) + 4) / 4 * real).to(input.dtype)

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        body, frames = self.body, _first(length, input.shape[1])
        states = functional.gelu(body.conv1(self.log_mel(input, frames[:, None]))) * frames[:, None]
        states, real = functional.gelu(body.conv2(states)).transpose(1, 2), frames[:, ::2]
        states = states + body.embed_positions.weight[: states.shape[1]]
        hidden = states.new_zeros(real.shape).masked_fill(~real, -math.inf)[:, None, None]
        for layer in body.layers:
            before, states = states, layer(states, hidden)
        states = _joined(before, body.layer_norm(states))
        return (states[:, torch.arange(input.shape[1]) // 2], frames) if self.each_step else (states, real)


class WaveNet(Net):
    """wav2vec 2.0 and its kin. Many take no mask, so clips of unlike lengths go through one at a time."""

    def __init__(self, body: Any, outputs: int, each_step: bool, normalize: bool) -> None:
        super().__init__(body, outputs, each_step)
        self.normalize = normalize

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_exporting() or bool((length == input.shape[1]).all()):
            return self._hear(input), _first(length, input.shape[1])
        rows = [self._hear(row[None, :end])[0] for row, end in zip(input, length.tolist(), strict=True)]
        states = torch.stack([functional.pad(row, (0, 0, 0, input.shape[1] - len(row))) for row in rows])
        return states, _first(length, input.shape[1])

    def _hear(self, frames: Tensor) -> Tensor:
        """A state for each frame."""
        waves = frames.flatten(1)
        if self.normalize:
            waves = (waves - waves.mean(1, keepdim=True)) / (waves.var(1, correction=0, keepdim=True) + 1e-7).sqrt()
        out = self.body(functional.pad(waves, (HOP, HOP)), output_hidden_states=True)  # it needs a WINDOW at least
        states = _joined(out.hidden_states[-2], out.last_hidden_state)
        return states[:, torch.arange(frames.shape[1]) * states.shape[1] // frames.shape[1]]


def unpadded(input: Tensor) -> Tensor:
    """The lengths of a batch that has no padding."""
    return input.new_full(input.shape[:1], input.shape[1], dtype=torch.int64)


def _joined(before: Tensor, last: Tensor) -> Tensor:
    """The last layer's states serve what it was trained for. Those of the one before keep more besides."""
    return torch.cat([functional.layer_norm(before, before.shape[-1:]), last], dim=-1)


def _first(length: Tensor, steps: int) -> Tensor:
    return torch.arange(steps, device=length.device) < length[:, None]
