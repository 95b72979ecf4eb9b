"""The command line, read once. Everything else asks the result, and never looks at the words again."""

from collections.abc import Sequence
from dataclasses import dataclass

# A checkpoint or a run may hold the class that the other options belong to, so jsonargparse can be given those only
# after it is known which words name them. For that it is enough to know the options that take no value.
SWITCHES = {"help", "print_config", "probabilities", "new_groups"}
SHORT = {"h": "help", "c": "config"}


@dataclass(frozen=True)
class Line:
    positional: list[str]
    options: list[tuple[str, str | None]]  # each name, such as data.root, with its value, in the order given

    @classmethod
    def read(cls, arguments: Sequence[str]) -> "Line":
        line, words = cls([], []), list(arguments)
        while words:
            word = words.pop(0)
            if word == "--":
                return cls(line.positional + words, line.options)
            if not word.startswith("-"):
                line.positional.append(word)
                continue
            name, equals, value = word.lstrip("-").partition("=")
            name = SHORT.get(name, name)
            if not equals and name not in SWITCHES and words and not words[0].startswith("--"):
                equals, value = "=", words.pop(0)
            line.options.append((name, value if equals else None))
        return line

    @property
    def given(self) -> dict[str, str | None]:
        """The last value of each option, under its short name."""
        return {name.replace(".init_args", ""): value for name, value in self.options}
