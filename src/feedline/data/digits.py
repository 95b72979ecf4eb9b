"""An example to copy: scikit-learn's handwritten digits, as images."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedline import ImageDataModule, Samples


@dataclass(eq=False)
class DigitsDataModule(ImageDataModule):
    """1,797 digits of 8 by 8 pixels, from the UCI optical digits set by Alpaydin and Kaynak."""

    size: int = 16
    pixel_range: tuple[float, float] | None = (0, 16)

    def find_samples(self) -> Samples:
        from sklearn.datasets import load_digits

        self._digits = load_digits()
        return Samples(id=range(len(self._digits.target)), label=self._digits.target)

    def read(self, id: str) -> NDArray[np.float64]:
        return np.asarray(self._digits.images[int(id)])
