"""Split the command line into positionals and options, once. Other code asks the result, and never `sys.argv`."""

from collections.abc import Sequence
from dataclasses import dataclass

# The class that the options belong to may be stored in a checkpoint or a run folder, so that path must be found before
# jsonargparse can parse them. To find it, it is enough to know which options take no value.
SWITCHES = {"help", "print_config", "probabilities", "new_groups"}
SHORT = {"h": "help", "c": "config"}


@dataclass(frozen=True)
class Line:
    """A command line, split up but not yet validated."""

    positional: list[str]
    options: list[tuple[str, str | None]]  # each name, such as data.root, with its value, in the order given

    @classmethod
    def read(cls, arguments: Sequence[str]) -> "Line":
        """Accepts `--name value` and `--name=value`. Everything after `--` is positional."""
        line = cls([], [])
        words = list(arguments)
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
                equals = "="
                value = words.pop(0)
            line.options.append((name, value if equals else None))
        return line

    @property
    def given(self) -> dict[str, str | None]:
        """The last value of each option, by its name without `.init_args`."""
        return {name.replace(".init_args", ""): value for name, value in self.options}
