"""How a kind tells that two samples come from one original."""

from dataclasses import dataclass

from feedline.store import Sample


@dataclass(frozen=True)
class Likeness:
    """By default, only exact copies are related."""

    def confirms(self, one: Sample, other: Sample) -> bool:
        """Whether two samples with close sketches are copies."""
        return False
