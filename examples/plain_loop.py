"""A plain PyTorch loop that takes only Feedline's parts: no Lightning, and no DataModule.

    python examples/plain_loop.py notes --epochs 5

The texts are .txt files in class folders.
"""

import argparse
from collections import Counter
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

from feedline import BatchSampler, find_duplicates, group_split, pad_collate

PADDING, UNKNOWN = 0, 1


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)

    paths = sorted(options.root.glob("*/*.txt"))
    classes = sorted({path.parent.name for path in paths})
    labels = [classes.index(path.parent.name) for path in paths]
    texts = [path.read_text("utf-8").lower().split() for path in paths]

    # A text and its near duplicates make one group, so that they share a split.
    original = {path: duplicates[0] for duplicates in find_duplicates(paths) for path in duplicates}
    train, val, test = group_split([original.get(path, path) for path in paths], labels)

    # The vocabulary and the class weights come from the training rows alone.
    words = sorted({word for row in train for word in texts[row]})
    ids = {word: number for number, word in enumerate(words, UNKNOWN + 1)}
    counts = Counter(labels[row] for row in train)
    weights = [1 / counts[labels[row]] for row in train]

    def loader(rows, **sampling):
        samples = [(torch.tensor([ids.get(word, UNKNOWN) for word in texts[row]]), labels[row]) for row in rows]
        return DataLoader(samples, batch_sampler=BatchSampler(len(samples), 32, **sampling), collate_fn=pad_collate)

    model = nn.Sequential(nn.EmbeddingBag(len(ids) + 2, 64, padding_idx=PADDING), nn.Linear(64, len(classes)))
    optimizer = torch.optim.AdamW(model.parameters(), 2e-2)

    @torch.no_grad()
    def accuracy(rows):
        correct = [model(batch["input"]).argmax(dim=1) == batch["label"] for batch in loader(rows, shuffle=False)]
        return torch.cat(correct).float().mean()

    training = loader(train, weights=weights, lengths=[len(texts[row]) for row in train])
    for epoch in range(1, options.epochs + 1):
        for batch in training:  # each pass is a new epoch
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["input"]), batch["label"]).backward()
            optimizer.step()
        print(f"Epoch {epoch}: validation accuracy {accuracy(val):.1%}")
    print(f"Test accuracy: {accuracy(test):.1%}")


if __name__ == "__main__":
    main()
