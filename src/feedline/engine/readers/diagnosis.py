"""For data that Feedline does not read: say what it is, and which step or example helps."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from feedline.engine.errors import DataError, counted, some

# By a file's first bytes.
_BINARY_FILES = {
    b"PK\x03\x04": "a zip archive. Unpack it, and set root to what it holds. If it is a workbook, name it .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it or, if it is one table, name it as in notes.csv.gz",
    b"\xd0\xcf\x11\xe0": "a workbook in Excel's old format. Save it as .xlsx or .csv",
    b"SQLite format 3": "an SQLite database. Query it in your own find_samples, as docs/own-datamodule.md does",
    b"\x89HDF": "an HDF5 file. Open it in your own read, as docs/own-datamodule.md does",
    b"\x93NUMPY": "one NumPy array. Save each sample in a file of its own, or index it in your own read",
    **dict.fromkeys([b"7z\xbc\xaf", b"Rar!\x1a", b"\xfd7zXZ", b"BZh9", b"\x28\xb5\x2f\xfd"], "an archive. Unpack it"),
}
_BY_EXTENSION = {
    (".dcm",): "For DICOM, give --data examples.dicom.Dicom",
    (".npy", ".tif", ".tiff"): "For arrays of one shape give --config configs/arrays.yaml, and for series series.yaml",
    (".jpg", ".jpeg", ".png"): "For images, give --config configs/images.yaml",
    (".wav", ".flac", ".mp3"): "For sound, give --config configs/audio.yaml",
    (".m4a", ".aac", ".wma", ".webm", ".mp4"): "Convert sound to .wav, as with ffmpeg",
    (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"): "Unpack the archives",
}
COCO = (
    "holds annotations in COCO's format, and is no table. For masks, give --data examples.masks.Polygons, whose "
    "read_target draws them, with the images' folder as root and this file as table. For boxes, see examples/boxes.py."
)


def refuse_binary(path: Path) -> None:
    """Raise if a file that is about to be read as text is plainly something else."""
    with open(path, "rb") as file:
        start = file.read(300)
    found = [what for magic, what in _BINARY_FILES.items() if start.startswith(magic)]
    if start[257:262] == b"ustar" or path.name.lower().endswith((".tar.gz", ".tgz")):
        raise DataError(f"{path} is a tar archive. Unpack it, and set root to what it holds.")
    if found and not (start.startswith(b"\x1f\x8b") and path.suffix.lower() == ".gz"):
        raise DataError(f"{path} is {found[0]}.")
    if start.startswith(b"__label__"):
        raise DataError(
            f"{path} is in fastText's format, with __label__ in its lines. Give --data examples.fasttext.Lines."
        )


def about_unread_files(files: Iterable[str]) -> str:
    """Describe a folder in which no file is a sample: its kinds of file, and the advice for the most common."""
    counts = Counter(Path(file).suffix.lower() or "extensionless" for file in files)
    if not counts:
        return ""
    held = some(counted(count, f"{suffix} file") for suffix, count in counts.most_common())
    advice = [text for suffixes, text in _BY_EXTENSION.items() if counts.most_common(1)[0][0] in suffixes]
    own = "For a format of your own, set extensions and override read_file in a subclass"
    return f" It holds {held}. {'. '.join([*advice, own])}."


def refuse_unread_masks(entries: list[str], template: str | None) -> None:
    """Raise if what should be the paths of masks are run lengths, or a pattern for several files."""
    if template and "*" in template:
        raise DataError(
            "masks is the path of one file for each image, and takes no *. To join a file for each object into one "
            "mask, give --data examples.masks.ObjectFiles, which has a read_target for that, and set include to "
            "the images, as in '*/images/*'."
        )
    if any(re.fullmatch(r"\s*\d+ \d+( \d+ \d+)*\s*", entry) for entry in entries):
        raise DataError(
            "The label column holds run lengths (RLE), where the paths of masks are expected. Give --data "
            "examples.masks.RunLengths, whose read_target decodes them."
        )
