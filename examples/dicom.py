"""DICOM at its full depth, with each patient in one split.

    python scripts/train.py --data examples.dicom.Dicom --data.root scans

The files are in class folders. For labels in a sheet, add --data.table, as for any other files.
"""

from dataclasses import dataclass

import numpy as np
import pydicom
import torch
from pydicom.pixels import apply_modality_lut
from torch.nn import functional

from feedline import ArrayDataModule


@dataclass(eq=False)
class Dicom(ArrayDataModule):
    side: int = 128
    """Each scan is resized to this height and width."""

    extensions = (".dcm",)

    def find_samples(self):
        """The usual layouts give the files and their labels, and each file's header gives its patient."""
        samples = super().find_samples()
        paths = samples.texts(samples.path_column)
        patients = [self.patient_of(path) if path.lower().endswith(self.extensions) else "" for path in paths]
        return samples.with_groups(patients)

    def patient_of(self, path):
        try:
            return pydicom.dcmread(self.base_folder / path, stop_before_pixels=True).get("PatientID", "")
        except (pydicom.errors.InvalidDicomError, OSError):  # reading it fails too, and the run lists it as unreadable
            return ""

    def read_file(self, path):
        """Return [1,H,W] in the scanner's own units, such as Hounsfield's, in which bone is bright."""
        scan = pydicom.dcmread(path)
        pixels = scan.pixel_array
        if pixels.ndim != 2:
            raise ValueError(f"it has the shape {pixels.shape}, and is no single grey slice")
        if scan.PhotometricInterpretation == "MONOCHROME1":  # stored as a negative
            pixels = 2**scan.BitsStored - 1 - pixels
        values = torch.from_numpy(apply_modality_lut(pixels, scan).astype(np.float32))
        return functional.interpolate(values[None, None], self.side, mode="bilinear", antialias=True)[0].numpy()
