"""Speech recognition with CTC: a transcript for each clip, and the character error rate.

    python scripts/train.py --data examples.ctc.Transcripts --data.root speech --data.target own \
        --model examples.ctc.Recogniser --monitor val/cer --monitor_mode min

Each clip has its transcript beside it, in a .txt file of the same name. To keep each speaker in one split, add a
pattern such as --data.pattern '^(?P<group>[^/]+)/'. CTC needs all of a clip, so --data.max_length must hold it.
"""

from itertools import groupby

import torch
from lightning import LightningModule
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torchmetrics.text import CharErrorRate

from feedline import AudioDataModule

ALPHABET = "_ 'abcdefghijklmnopqrstuvwxyz"  # the first is CTC's blank
STRIDE = 3  # frames for each output


class Transcripts(AudioDataModule):
    def read_target(self, id):
        text = " ".join((self.root / id).with_suffix(".txt").read_text("utf-8-sig").lower().split())
        if unknown := set(text) - set(ALPHABET[1:]):
            raise ValueError(f"ALPHABET lacks {sorted(unknown)}")  # the clip is skipped, and listed with this reason
        return text


class Recogniser(LightningModule):
    def __init__(self, bands: int = 40, width: int = 128):
        super().__init__()
        self.embed = nn.Conv1d(bands, width, STRIDE, STRIDE)
        self.recurrent = nn.GRU(width, width, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, len(ALPHABET))
        self.errors = nn.ModuleDict({"val": CharErrorRate(), "test": CharErrorRate()})

    def forward(self, input, length):
        """Map log-mel frames [B,T,F] to log probabilities [B,T/STRIDE,K]."""
        steps = self.embed(input.transpose(1, 2)).transpose(1, 2)
        packed = pack_padded_sequence(steps, (length // STRIDE).cpu(), batch_first=True, enforce_sorted=False)
        steps, _ = pad_packed_sequence(self.recurrent(packed)[0], batch_first=True)
        return self.head(steps).log_softmax(dim=2)

    def training_step(self, batch):
        texts = batch["label"]
        letters = torch.tensor([ALPHABET.index(letter) for letter in "".join(texts)], device=self.device)
        log_probabilities = self(batch["input"], batch["length"]).transpose(0, 1)
        return functional.ctc_loss(
            log_probabilities, letters, (batch["length"] // STRIDE).tolist(), list(map(len, texts))
        )

    def predict_step(self, batch):
        """Greedy decoding: take the likeliest letters, merge repeats, and drop the blanks."""
        likeliest = self(batch["input"], batch["length"]).argmax(dim=2).tolist()
        paths = [path[:length] for path, length in zip(likeliest, (batch["length"] // STRIDE).tolist(), strict=True)]
        return ["".join(ALPHABET[letter] for letter, _ in groupby(path) if letter) for path in paths]

    def validation_step(self, batch):
        split = "test" if self.trainer.testing else "val"
        self.errors[split].update(self.predict_step(batch), batch["label"])
        self.log(f"{split}/cer", self.errors[split], batch_size=len(batch["label"]))

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 2e-3)
