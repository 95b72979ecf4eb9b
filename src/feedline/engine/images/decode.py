"""Decode any image file or array to 8-bit grey or RGB, with its EXIF orientation applied.

"Deep" pixels are those of more than 8 bits, such as 16-bit integers and floats.
"""

import io
import re
from pathlib import Path
from typing import IO, Any, cast

import cv2
import numpy as np
import pillow_heif
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from feedline.engine.digests import Array
from feedline.engine.errors import DataError
from feedline.engine.images.bands import USE_ARRAYS, alpha_is_a_band, declares_extra_band

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = 300_000_000
LONGEST = 16  # the limit on a stored image's long side, in multiples of the usual side
BACKDROP = 128  # behind transparent pixels: on grey, neither black nor white drawings vanish

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo
cv2.setNumThreads(1)  # samples are already spread over threads, and OpenCV's pool does not survive a fork

Range = tuple[float, float]


def open_image(path: Path | io.BytesIO) -> Image.Image:
    """Open an image lazily, reading only its header. The content decides the format, not the file name."""
    try:
        image = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError:
        image = None
    except UnidentifiedImageError:
        empty = isinstance(path, Path) and not path.stat().st_size
        raise DataError("the file is empty" if empty else "not an image in a format that can be read") from None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise DataError(f"past the limit of {MAX_PIXELS // 10**6} megapixels")
    return image


def open_pixels(path: Path | io.BytesIO) -> Image.Image | Array:
    """Open an image lazily, so that a large JPEG can be decoded at reduced size. A float colour TIFF gives an array."""
    is_tiff = isinstance(path, Path) and path.suffix.lower() in (".tif", ".tiff")
    floats = _open_float_colour(cast(Path, path)) if is_tiff else None
    return open_image(path) if floats is None else floats


def upright(sample: Any, at_least: int, pixel_range: Range | None) -> tuple[Image.Image, dict[str, Any]]:
    """Decode an opened image or an array to an 8-bit grey or RGB image, with its EXIF orientation applied.

    Args:
        sample: A PIL image, or pixels `[H,W]` or `[H,W,C]`.
        at_least: A JPEG may be decoded at reduced size, down to this many pixels a side.
        pixel_range: The values of deep pixels that map to 0 and 255. None for the range of their dtype.

    Returns:
        The image, and metadata for the cache's index: `original` (width and height), `pages` (whether the file has
            several frames), `extra_band` and, for deep pixels, `found` (their extremes) and `range` (their dtype's).
    """
    facts: dict[str, Any] = {"pages": False, "found": (0, 0), "range": (0, 0)}
    if isinstance(sample, Image.Image):
        stated = sample.size
        with sample:
            facts["pages"] = sample.format != "MPO" and getattr(sample, "is_animated", False)
            declared = declares_extra_band(sample)
            pixels = load(sample, at_least)
        # Other formats have no way to keep a band, so their alpha is what it says.
        facts["extra_band"] = declared or (sample.format == "TIFF" and alpha_is_a_band(pixels))
    else:
        pixels = from_array(sample)
        facts["extra_band"] = alpha_is_a_band(pixels)
        stated = None
    if not isinstance(pixels, Image.Image):
        facts["range"] = type_range(pixels.dtype)
        pixels, facts["found"] = to_8_bit(pixels, pixel_range or facts["range"])
    return flatten(pixels), facts | {"original": _upright_size(stated or pixels.size, pixels.size)}


def _upright_size(stated: tuple[int, int], decoded: tuple[int, int]) -> tuple[int, int]:
    """The size in a file's header, transposed if its pixels were. Those may have been decoded smaller."""
    straight, turned = (abs(one[0] * decoded[1] - one[1] * decoded[0]) for one in (stated, stated[::-1]))
    return stated if straight <= turned else stated[::-1]


def covering(
    image: Image.Image, covered: tuple[int, int], interpolation: str, mode: str = "center", fill: Any = 0.5
) -> Array:
    """Resize an image to just cover the height and width `covered`. Returns `uint8`.

    With the `mode` center it keeps its aspect ratio. With squash it is stretched to that size, and with border it is
    padded to it, with the colour `fill` from 0 to 1.
    """
    width, height = image.size
    min_height, min_width = covered
    resampling = Image.Resampling[interpolation.upper()]
    if mode == "squash":
        return np.asarray(image.resize((min_width, min_height), resampling))
    if mode == "border":
        zoom = min(min_width / width, min_height / height)
        inner = image.resize((max(1, round(width * zoom)), max(1, round(height * zoom))), resampling)
        levels = np.rint(255 * np.resize(fill, 3)).astype(int).tolist()
        canvas = Image.new("RGB" if len(set(levels)) > 1 else image.mode, (min_width, min_height))
        canvas.paste(tuple(levels) if canvas.mode == "RGB" else levels[0], (0, 0, *canvas.size))
        canvas.paste(inner, ((min_width - inner.width) // 2, (min_height - inner.height) // 2))
        return np.asarray(canvas)
    if min_height * width >= min_width * height:
        size = (min_height * width // height, min_height)
    else:
        size = (min_width, min_width * height // width)
    shrink = min(1, LONGEST * max(min_height, min_width) / max(size))
    width, height = (max(1, round(side * shrink)) for side in size)
    return np.asarray(image.resize((width, height), resampling))


def _open_float_colour(path: Path) -> Array | None:
    """The pixels of a TIFF of float colour, which Pillow has no mode for. None for any other file."""
    tags = Image.Exif()
    with open(path, "rb") as file:
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            return None
        file.seek(0)
        tags.load_from_fp(file)
        width, height, formats = (tags.get(tag, 0) for tag in (256, 257, 339))  # ImageWidth, ImageLength, SampleFormat
    if formats not in ((3,) * 3, (3,) * 4) or width * height > MAX_PIXELS:  # format 3 is float
        return None
    with open(path, "rb") as file:
        return _decode_with_opencv(file)


def load(image: Image.Image, at_least: int | None = None) -> Image.Image | Array:
    """Read an opened image's pixels and apply its EXIF orientation. Returns a PIL image if 8-bit, else an array.

    A JPEG is decoded at reduced size, down to `at_least` pixels a side.
    """
    if at_least:
        image.draft(None, (at_least, at_least))
    deep = _deep_colour(image)
    low_depth = re.search(r"'L;([24])'", str(getattr(image, "tile", ())))  # 2-bit or 4-bit grey
    image.load()
    if deep is not None:
        return deep
    ImageOps.exif_transpose(image, in_place=True)
    transparent = image.info.get("transparency")  # the one shade of grey that a PNG file may call transparent
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image)
        return deep if transparent is None else np.dstack([deep, (deep != transparent).astype(deep.dtype) * 65535])
    if (
        low_depth and isinstance(transparent, int) and transparent < 16
    ):  # Pillow stretches the pixels to 8 bits, but not this
        image.info["transparency"] = transparent * 255 // (2 ** int(low_depth[1]) - 1)
    return image


def from_array(pixels: Any) -> Image.Image | Array:
    """Check the pixels that a user's `read` returned. Like `load`, returns a PIL image if 8-bit, else an array."""
    array = np.asarray(pixels)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise DataError(
            f"read must return [H,W] or [H,W,C] pixels with C up to 4, not {array.dtype} {list(array.shape)}. "
            f"{USE_ARRAYS}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise DataError(f"past the limit of {MAX_PIXELS // 10**6} megapixels")
    return Image.fromarray(array) if array.dtype in (np.uint8, np.bool_) else array


def type_range(dtype: np.dtype[Any]) -> Range:
    return (0.0, 1.0) if dtype.kind == "f" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def to_8_bit(deep: Array, pixel_range: Range) -> tuple[Image.Image, Range]:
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
            scaled[..., -1] = strip[..., -1] / type_range(deep.dtype)[1]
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


def _deep_colour(image: Image.Image) -> Array | None:
    """Decode a 16-bit colour PNG or TIFF with OpenCV. None for any other image.

    Pillow keeps only the high byte of 16-bit colour, which would turn 12-bit data black.
    """
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    if not any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
        return None
    pixels = _decode_with_opencv(getattr(image, "fp"))  # noqa: B009 - only an opened file has it
    return pixels[..., ::3] if "LA" in str(getattr(image, "tile", ())) else pixels


def _decode_with_opencv(file: IO[bytes]) -> Array:
    """Decode a colour image at its full bit depth, as RGB or RGBA."""
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DataError("its deep pixels cannot be decoded")
    return np.asarray(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])
