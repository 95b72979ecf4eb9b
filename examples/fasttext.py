"""Texts in fastText's format, where each label is a word of the line that starts with __label__.

    python scripts/train.py --data examples.fasttext.Lines --data.root questions.train --data.target labels

With one label on each line, leave the target out.
"""

from feedline import Samples, TextDataModule

PREFIX = "__label__"


class Lines(TextDataModule):
    def find_samples(self):
        self.texts = {}
        labels = []
        text = self.root.read_text(self.encoding).removeprefix("\ufeff")  # a byte order mark would hide the first label
        for number, line in enumerate(text.split("\n"), 1):
            if words := line.split():
                self.texts[f"{self.root.name}:{number}"] = " ".join(one for one in words if not one.startswith(PREFIX))
                labels.append(";".join(one.removeprefix(PREFIX) for one in words if one.startswith(PREFIX)))
        return Samples(id=list(self.texts), label=labels)

    def read(self, id):
        return self.texts[id]
