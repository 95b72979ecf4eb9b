"""Photos with columns: a house's price from its photos, its rooms, its area and its postcode.

    python scripts/train.py --data examples.columns.Houses --data.root houses --data.target numbers \
        --data.feature_columns '[bedrooms, bathrooms, area, zipcode]' --data.category_columns [zipcode]

Leave the last two options out to learn from the photos alone. A table with a path in each row needs no code at all:
give it as root, with the same options. This module is for a table that has a row for each house, not for each photo.
"""

import numpy as np
import pandas as pd

from feedline import ImageDataModule, Samples

COLUMNS = ["bedrooms", "bathrooms", "area", "zipcode", "price"]


class Houses(ImageDataModule):
    """Photos named HOUSE_ROOM.jpg. Line HOUSE of HousesInfo.txt, counted from 1, has that house's columns."""

    def find_samples(self):
        houses = pd.read_csv(self.root / "HousesInfo.txt", sep=r"\s+", names=COLUMNS)
        photos = sorted(path.name for path in self.root.glob("*.jpg"))
        numbers = [int(photo.partition("_")[0]) for photo in photos]
        rows = houses.loc[np.subtract(numbers, 1)]
        return Samples(
            id=photos,
            label=np.log10(rows.price),  # so that an error is a ratio, alike for cheap houses and dear ones
            group=numbers,  # the photos of a house share its columns and its price, so they must share a split
            columns={name: rows[name] for name in COLUMNS[:-1]},
        )
