"""Tagging: a tag for each word, from CoNLL files, with the default model.

    python scripts/train.py --data examples.conll.Conll --data.root sentences --data.target steps

A file has a word and its tag on each line, and an empty line after each sentence. Its name says which split it is.
"""

from itertools import groupby

from feedline import DataError, Samples, TextDataModule

SPLITS = {"train": "train", "dev": "val", "valid": "val", "test": "test"}


def sentences_in(path):
    """Yield each sentence as its lines' cells. A word may hold other whitespace than the tabs or spaces between."""
    lines = (line.strip(" \t") for line in path.read_text("utf-8-sig").split("\n"))
    for has_words, block in groupby(lines, key=bool):
        sentence = [line.split("\t" if "\t" in line else " ") for line in block]
        if has_words and sentence[0][0] != "-DOCSTART-":
            yield sentence


class Conll(TextDataModule):
    def find_samples(self):
        self.sentences = {}
        splits = []
        for path in sorted(self.root.iterdir()) if self.root.is_dir() else [self.root]:
            named = {split for word, split in SPLITS.items() if word in path.name.lower()}
            if self.root.is_dir() and len(named) != 1:
                raise DataError(f"The name of {path} must hold one of {', '.join(SPLITS)}.")
            for number, sentence in enumerate(sentences_in(path), 1):
                self.sentences[f"{path.name}:{number}"] = sentence
                splits.append(min(named, default=""))
        return Samples(id=list(self.sentences), split=splits)

    def read(self, id):
        """A list of words is not split again, so each keeps its tag."""
        return [cells[0] for cells in self.sentences[id]]

    def read_target(self, id):
        return [cells[-1] for cells in self.sentences[id]]
