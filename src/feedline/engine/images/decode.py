"""Decode any image file or array to 8-bit grey or RGB, with its EXIF orientation applied.

"Deep" pixels are those of more than 8 bits, such as 16-bit integers and floats.
"""

import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import cv2
import numpy as np
import pillow_heif
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.images.bands import USE_ARRAYS, alpha_is_a_band, declares_extra_band
from feedline.engine.images.geometry import LONGEST, Shape, letterbox, padded
from feedline.engine.images.similarity import NEEDED_SIDE

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = 300_000_000
TOO_LARGE = f"past the limit of {MAX_PIXELS // 10**6} megapixels"
BACKDROP = 128  # behind transparent pixels: on grey, neither black nor white drawings vanish

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo
cv2.setNumThreads(1)  # samples are already spread over threads, and OpenCV's pool does not survive a fork

Range = tuple[float, float]


@dataclass(frozen=True)
class ImageDecoder:
    """Turns an opened image into the pixels that are cached. The fields are options of `ImageDataModule`."""

    size: int | Shape
    crop: float
    crop_mode: str
    border: Any  # the colour with which that mode pads, from 0 to 1
    interpolation: str
    pixel_range: Range | None

    @cached_property
    def sides(self) -> Shape:
        """`size` as a height and a width."""
        height, width = np.broadcast_to(self.size, 2).tolist()
        return height, width

    @cached_property
    def covered(self) -> Shape:
        """The minimum height and width of a stored image: `size / crop`, which leaves room to crop."""
        return round(self.sides[0] / self.crop), round(self.sides[1] / self.crop)

    def upright(self, sample: Any) -> tuple[Image.Image, dict[str, Any]]:
        """Decode an opened image, or pixels `[H,W]` or `[H,W,C]`, to 8-bit grey or RGB, applying any EXIF orientation.

        Returns:
            The image, and for the cache's index: `original` (width and height), `pages` (whether the file has several
                frames), `extra_band` and, for deep pixels, `found` (their extremes) and `range` (their dtype's).
        """
        facts: dict[str, Any] = {"pages": False, "found": (0, 0), "range": (0, 0)}
        if isinstance(sample, Image.Image):
            width, height = sample.size
            with sample:
                facts["pages"] = sample.format != "MPO" and getattr(sample, "is_animated", False)
                declared = declares_extra_band(sample)
                sample.draft(None, (max(*self.covered, NEEDED_SIDE),) * 2)  # a large JPEG is decoded at reduced size
                pixels = load(sample)
            # Other formats have no way to keep a band, so their alpha is what it says.
            facts["extra_band"] = declared or (sample.format == "TIFF" and alpha_is_a_band(pixels))
        else:
            pixels = _from_array(sample)
            height, width = np.shape(sample)[:2]
            facts["extra_band"] = alpha_is_a_band(pixels)
        if not isinstance(pixels, Image.Image):
            facts["range"] = _type_range(pixels.dtype)
            pixels, facts["found"] = _to_8_bit(pixels, self.pixel_range or facts["range"])
        was_transposed = (width - height) * (pixels.width - pixels.height) < 0
        facts["original"] = (height, width) if was_transposed else (width, height)
        return flatten(pixels), facts

    def resize(self, image: Image.Image) -> Array:
        """Resize an image to just cover `covered`, as `uint8`. `squash` and `border` give exactly that size."""
        width, height = image.size
        min_height, min_width = self.covered
        resampling = Image.Resampling[self.interpolation.upper()]
        if self.crop_mode == "border":
            box = letterbox((height, width), self.covered)
            if np.ptp(np.rint(np.multiply(self.border, 255))):  # a coloured border makes a grey image RGB
                image = image.convert("RGB")
            return padded(np.asarray(image.resize((box[3], box[2]), resampling)), box, self.covered, self.border)
        if self.crop_mode == "squash":
            size = (min_width, min_height)
        else:
            size = (max(min_width, min_height * width // height), max(min_height, min_width * height // width))
        shrink = min(1, LONGEST * max(self.covered) / max(size))
        width, height = (max(1, round(side * shrink)) for side in size)
        return np.asarray(image.resize((width, height), resampling))


def open_image(path: Path | io.BytesIO) -> Image.Image:
    """Open an image lazily, reading only its header. The content decides the format, not the file name."""
    try:
        image = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError:
        raise DataError(TOO_LARGE) from None
    except UnidentifiedImageError:
        empty = isinstance(path, Path) and not path.stat().st_size
        raise DataError("the file is empty" if empty else "not an image in a format that can be read") from None
    if image.width * image.height > MAX_PIXELS:
        raise DataError(TOO_LARGE)
    return image


def open_pixels(path: Path | io.BytesIO) -> Image.Image | Array:
    """Like `open_image`, but a TIFF of float colour, for which Pillow has no mode, gives an array."""
    if isinstance(path, Path) and path.suffix.lower() in (".tif", ".tiff"):
        with open(path, "rb") as file:
            if _is_float_colour(file):
                return _decode_with_opencv(file)
    return open_image(path)


def _is_float_colour(file: IO[bytes]) -> bool:
    """Whether a file is a TIFF of three or four channels of floats, and within the size limit."""
    if file.read(4) not in TiffImagePlugin.PREFIXES:
        return False
    file.seek(0)
    tags = Image.Exif()
    tags.load_from_fp(file)
    width, height, formats = (tags.get(tag, 0) for tag in (256, 257, 339))  # ImageWidth, ImageLength, SampleFormat
    return formats in ((3,) * 3, (3,) * 4) and width * height <= MAX_PIXELS  # format 3 is float


def load(image: Any) -> Image.Image | Array:
    """Read an opened image's pixels and apply its EXIF orientation. Returns a PIL image if 8-bit, else an array."""
    raw_mode = str(getattr(image, "tile", ""))  # how an unread file keeps its pixels, such as "RGB;16B"
    if image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA") and ";16" in raw_mode:
        # Pillow keeps only the high byte of 16-bit colour, which would turn 12-bit data black.
        deep = _decode_with_opencv(image.fp)
        image.load()  # it raises at damage that OpenCV lets pass
        return deep[..., ::3] if "LA" in raw_mode else deep
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    transparent = image.info.get("transparency")  # the one shade of grey that a PNG file may call transparent
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image)
        return deep if transparent is None else np.dstack([deep, (deep != transparent).astype(deep.dtype) * 65535])
    low_depth = re.search(r"'L;([24])'", raw_mode)  # Pillow stretches such pixels to 8 bits, but not that shade
    if low_depth and isinstance(transparent, int) and transparent < 16:
        image.info["transparency"] = transparent * 255 // (2 ** int(low_depth[1]) - 1)
    return cast(Image.Image, image)


def _from_array(pixels: Any) -> Image.Image | Array:
    """Check the pixels that a user's `read` returned. Like `load`, returns a PIL image if 8-bit, else an array."""
    array = np.asarray(pixels)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise DataError(
            f"read must return [H,W] or [H,W,C] pixels with C up to 4, not {array.dtype} {list(array.shape)}. "
            f"{USE_ARRAYS}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise DataError(TOO_LARGE)
    return Image.fromarray(array) if array.dtype in (np.uint8, np.bool_) else array


def _type_range(dtype: np.dtype[Any]) -> Range:
    return (0.0, 1.0) if dtype.kind == "f" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def _to_8_bit(deep: Array, pixel_range: Range) -> tuple[Image.Image, Range]:
    """Map deep pixels linearly from `pixel_range` to 8 bits. Also returns their original minimum and maximum."""
    low, high = pixel_range
    has_alpha = deep.ndim == 3 and deep.shape[2] in (2, 4)
    colour = deep[..., :-1] if has_alpha else deep
    found = float(colour.min()), float(colour.max())
    if not np.isfinite(found).all():
        raise DataError("it has pixels that are NaN or infinite")
    narrowed = np.empty(deep.shape, np.uint8)
    for top in range(0, len(deep), 256):  # in strips, as floats take eight times the memory
        strip = deep[top : top + 256].astype(np.float64)
        scaled = (strip - low) / (high - low)
        if has_alpha:
            scaled[..., -1] = strip[..., -1] / _type_range(deep.dtype)[1]
        narrowed[top : top + 256] = np.rint(np.clip(scaled, 0, 1) * 255)
    return Image.fromarray(narrowed), found


def flatten(image: Image.Image) -> Image.Image:
    """Convert to grey or RGB, compositing any transparency over a grey background."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    with_alpha = image.convert(mode + "A")
    flat = Image.new(mode, image.size, (BACKDROP,) * len(mode))
    flat.paste(with_alpha, mask=with_alpha)
    return flat


def _decode_with_opencv(file: IO[bytes]) -> Array:
    """Decode a colour image at its full bit depth, as RGB or RGBA."""
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DataError("its deep pixels cannot be decoded")
    return np.asarray(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])
