"""An example to copy: scikit-learn's handwritten digits, as sequences of inked points."""

import numpy as np
from numpy.typing import NDArray

from feedline import Samples, SequenceDataModule


class DigitStrokesDataModule(SequenceDataModule):
    """1,797 digits from the UCI optical digits set by Alpaydin and Kaynak. A step is row, column and ink."""

    def find_samples(self) -> Samples:
        from sklearn.datasets import load_digits

        self._digits = load_digits()
        return Samples(id=range(len(self._digits.target)), label=self._digits.target)

    def read(self, id: str) -> NDArray[np.float64]:
        image = self._digits.images[int(id)]
        rows, columns = np.nonzero(image)
        return np.stack([rows, columns, image[rows, columns]], axis=1)
