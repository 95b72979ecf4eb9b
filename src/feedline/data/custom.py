"""A DataModule to copy. It runs as it is:

    python scripts/train.py --data feedline.data.custom.CustomDataModule

Say what the samples are, and how to read one. The cache, the split, the statistics and the loaders are inherited.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedline import ImageDataModule, Samples


@dataclass(eq=False)
class CustomDataModule(ImageDataModule):
    """Made-up scans, three of each patient. Those of the ill have a bright spot."""

    patients: int = 60
    """A field is an option, `--data.patients`, and this string is its help."""

    def find_samples(self) -> Samples:
        """List your samples here, such as from a table under `self.root`."""
        scans = range(3 * self.patients)
        patients = [scan // 3 for scan in scans]
        labels = ["ill" if patient % 2 else "well" for patient in patients]
        return Samples(id=scans, label=labels, group=patients)  # no patient will be in two splits

    def read(self, id: str) -> NDArray[np.uint8]:
        """Return one sample's pixels, `[H,W]` or `[H,W,C]`. Do not augment here: each sample is read only once."""
        random = np.random.default_rng(int(id))
        pixels = random.integers(0, 150, (48, 48), dtype=np.uint8)
        patient = int(id) // 3
        if patient % 2:
            top, left = random.integers(8, 32, 2)
            pixels[top : top + 8, left : left + 8] += 100
        return pixels
