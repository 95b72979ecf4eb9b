"""A `transformers` backbone (`body`) under a linear head. A sample's output never depends on its batch's padding."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WINDOW = 400  # audio samples in one of Whisper's frames
HOP = 160  # and from one frame to the next
# A floor on a feature's standard deviation, relative to the mean one, so that a nearly constant one is not magnified.
MIN_RELATIVE_STD = 0.3


class Head(nn.Linear):
    """A linear layer on features that are standardised with the statistics of the training split."""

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
        """Set the mean and standard deviation from training features `[N,D]`."""
        std = features.std(dim=0, correction=0)
        self.mean.copy_(features.mean(dim=0))
        self.std.copy_(std.clamp(min=MIN_RELATIVE_STD * std.mean()) if std.any() else self.std)
        self.fitted.fill_(1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward((input - self.mean) / self.std)


class Net(nn.Module):
    """A backbone and a head. Gives logits `[B,K]` from mean-pooled hidden states, or `[B,T,K]` with `each_step`."""

    def __init__(self, body: Any, outputs: int, each_step: bool) -> None:
        super().__init__()
        self.body = body
        self.head = Head(2 * body.config.hidden_size, outputs)
        self.each_step = each_step

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Hidden states `[B,S,D]`, and a mask `[B,S]` that is false at padding. With `each_step`, S equals T."""
        raise NotImplementedError

    def features(self, input: Tensor, length: Tensor) -> Tensor:
        """The mean of the hidden states, padding aside, as `[B,D]`."""
        states, mask = self.states(input, length)
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    def forward(self, input: Tensor, length: Tensor | None = None) -> Tensor:
        length = unpadded(input) if length is None else length
        logits: Tensor = self.head(self.states(input, length)[0] if self.each_step else self.features(input, length))
        return logits


class TextNet(Net):
    """A text encoder. It adds the special tokens `before` and `after` itself, so that every window has them."""

    def __init__(self, body: Any, outputs: int, each_step: bool, before: list[int], after: list[int]) -> None:
        super().__init__(body.get_encoder() if body.config.is_encoder_decoder else body, outputs, each_step)
        self.before, self.after = before, after
        if hasattr(self.body, "pooler"):  # DDP refuses weights that go unused
            self.body.pooler = None

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """`input` is token ids `[B,T]` or, with `each_step`, the tokens of each word `[B,T,P]`, padded with -1.

        A word's state is that of its first token.
        """
        if not self.each_step:
            return self._encode(input, length)
        mask = _length_mask(length, input.shape[1])
        pieces = (input >= 0) & mask[..., None]
        counts = pieces.sum(dim=2)
        # Sort each row's tokens to the front, in their order, and the padding behind them.
        order = (~pieces).flatten(1).long() * pieces[0].numel()
        order = (order + torch.arange(order.shape[1], device=order.device)).argsort(dim=1)
        if not torch.compiler.is_exporting():
            order = order[:, : int(counts.sum(dim=1).max())]
        states = self._encode(input.flatten(1).gather(1, order).clamp(min=0), counts.sum(dim=1))[0]
        first_tokens = (counts.cumsum(dim=1) - counts) * mask + len(self.before)
        return states.gather(1, first_tokens[..., None].expand(-1, -1, states.shape[2])), mask

    def _encode(self, ids: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        """Add the special tokens around `ids` `[B,T]` and run the backbone. Returns hidden states and their mask."""
        ids = functional.pad(ids, (len(self.before), len(self.after)))
        positions = torch.arange(ids.shape[1], device=ids.device)
        end = length[:, None] + len(self.before)
        for at, id in enumerate(self.before):
            ids = ids.masked_fill(positions == at, id)
        for at, id in enumerate(self.after):
            ids = ids.masked_fill(positions == end + at, id)
        mask = positions < end + len(self.after)
        out = self.body(input_ids=ids, attention_mask=mask.long(), output_hidden_states=True)
        return _last_two_layers(out.hidden_states[-2], out.last_hidden_state), mask


class WhisperNet(Net):
    """Whisper's encoder, run at a clip's own length, where `transformers` would pad each to 30 seconds."""

    def __init__(self, body: Any, outputs: int, each_step: bool) -> None:
        from transformers.audio_utils import mel_filter_bank

        super().__init__(body.get_encoder(), outputs, each_step)
        mels = mel_filter_bank(1 + WINDOW // 2, body.config.num_mel_bins, 0, 8000, 16_000, "slaney", "slaney")
        angles = (torch.outer(torch.arange(1 + WINDOW // 2), torch.arange(WINDOW)) % WINDOW).float() * (
            2 * math.pi / WINDOW
        )
        fourier = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(WINDOW, dtype=torch.float32)
        # The STFT as a convolution, for ONNX export. As buffers, these would be rounded under bf16-true.
        self.filters = fourier[:, None], torch.tensor(mels.T, dtype=torch.float32)

    def log_mel(self, input: Tensor, mask: Tensor) -> Tensor:
        """Whisper's log-mel spectrogram `[B,bands,T]` of waveforms `[B,T,HOP]`, zero outside `mask` `[B,1,T]`."""
        if self.filters[0].device != input.device:
            with torch.inference_mode(False):
                self.filters = self.filters[0].to(input.device), self.filters[1].to(input.device)
        fourier, mels = self.filters
        with torch.autocast(input.device.type, enabled=False):
            wave = functional.pad(input.float().flatten(1)[:, None], (WINDOW // 2, WINDOW // 2 - HOP))
            cosines, sines = functional.conv1d(wave, fourier, stride=HOP).chunk(2, dim=1)
            levels = (mels @ (cosines**2 + sines**2)).float().clamp(min=1e-10).log10().masked_fill(~mask, -10)
        levels = levels.maximum(levels.amax((1, 2), keepdim=True) - 8)
        return ((levels + 4) / 4 * mask).to(self.body.conv1.weight.dtype)

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        body = self.body
        frame_mask = _length_mask(length, input.shape[1])
        states = functional.gelu(body.conv1(self.log_mel(input, frame_mask[:, None]))) * frame_mask[:, None]
        states = functional.gelu(body.conv2(states)).transpose(1, 2)
        mask = frame_mask[:, ::2]
        states = states + body.embed_positions.weight[: states.shape[1]]
        attention_bias = states.new_zeros(mask.shape).masked_fill(~mask, -math.inf)[:, None, None]
        for layer in body.layers:
            penultimate = states
            states = layer(states, attention_bias)
        states = _last_two_layers(penultimate, body.layer_norm(states))
        return (states[:, torch.arange(input.shape[1]) // 2], frame_mask) if self.each_step else (states, mask)


class WaveNet(Net):
    """wav2vec 2.0, HuBERT or WavLM. Many take no attention mask, so clips of unequal length run one at a time."""

    def __init__(self, body: Any, outputs: int, each_step: bool, normalize: bool) -> None:
        super().__init__(body, outputs, each_step)
        self.normalize = normalize

    def states(self, input: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        if torch.compiler.is_exporting() or bool((length == input.shape[1]).all()):
            return self._encode(input), _length_mask(length, input.shape[1])
        rows = [self._encode(row[None, :end])[0] for row, end in zip(input, length.tolist(), strict=True)]
        states = torch.stack([functional.pad(row, (0, 0, 0, input.shape[1] - len(row))) for row in rows])
        return states, _length_mask(length, input.shape[1])

    def _encode(self, frames: Tensor) -> Tensor:
        """Run the backbone on unpadded waveforms `[B,T,HOP]`. Returns a hidden state for each frame, `[B,T,D]`."""
        waves = frames.flatten(1)
        if self.normalize:
            waves = (waves - waves.mean(1, keepdim=True)) / (waves.var(1, correction=0, keepdim=True) + 1e-7).sqrt()
        waves = functional.pad(waves, (HOP, HOP)).to(self.head.weight.dtype)  # it needs a WINDOW at least
        out = self.body(waves, output_hidden_states=True)
        states = _last_two_layers(out.hidden_states[-2], out.last_hidden_state)
        return states[:, torch.arange(frames.shape[1]) * states.shape[1] // frames.shape[1]]


def unpadded(input: Tensor) -> Tensor:
    """The lengths of a batch that has no padding."""
    return input.new_full(input.shape[:1], input.shape[1], dtype=torch.int64)


def _last_two_layers(penultimate: Tensor, last: Tensor) -> Tensor:
    """Concatenate the last two layers' states. The last serves the pretraining task, and the one before keeps more."""
    return torch.cat([functional.layer_norm(penultimate, penultimate.shape[-1:]), last], dim=-1)


def _length_mask(length: Tensor, steps: int) -> Tensor:
    """A mask `[B,steps]` that is true for the first `length` steps of each row."""
    return torch.arange(steps, device=length.device) < length[:, None]
