"""Any image file or array to upright 8-bit pixels, grey or RGB."""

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

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
MAX_PIXELS = 300_000_000
LONGEST = 16  # times the usual side; a longer image is stored smaller
BACKDROP = 128  # behind transparent pixels: on grey, neither black nor white drawings vanish

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit is below a 200-megapixel phone photo
cv2.setNumThreads(1)  # samples are already spread over threads, and OpenCV's pool does not survive a fork

Range = tuple[float, float]


def open_image(path: Path | io.BytesIO) -> Image.Image:
    """An image of which only the header has been read. The content decides the format, not the name."""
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
    """An image is still unread, so that a large JPEG can be decoded at reduced size."""
    is_tiff = isinstance(path, Path) and path.suffix.lower() in (".tif", ".tiff")
    floats = _open_float_colour(cast(Path, path)) if is_tiff else None
    return open_image(path) if floats is None else floats


def upright(sample: Any, at_least: int, pixel_range: Range | None) -> tuple[Image.Image, dict[str, Any]]:
    """An opened image or an array as 8-bit grey or RGB, and what the store keeps of how it came."""
    facts: dict[str, Any] = {"pages": False, "found": (0, 0), "range": (0, 0)}
    if isinstance(sample, Image.Image):
        stated = sample.size
        with sample:
            facts["pages"] = sample.format != "MPO" and getattr(sample, "is_animated", False)
            pixels = load(sample, at_least)
    else:
        pixels, stated = from_array(sample), None
    if not isinstance(pixels, Image.Image):
        facts["range"] = type_range(pixels.dtype)
        pixels, facts["found"] = narrow(pixels, pixel_range or facts["range"])
    return flatten(pixels), facts | {"original": _upright_size(stated or pixels.size, pixels.size)}


def _upright_size(stated: tuple[int, int], decoded: tuple[int, int]) -> tuple[int, int]:
    """A file's size, turned as its pixels were. Those may have been decoded smaller."""
    straight, turned = (abs(one[0] * decoded[1] - one[1] * decoded[0]) for one in (stated, stated[::-1]))
    return stated if straight <= turned else stated[::-1]


def covering(image: Image.Image, covered: tuple[int, int], interpolation: str) -> Array:
    """The pixels in their own proportions, just large enough to cover this height and width."""
    (width, height), (tall, wide) = image.size, covered
    size = (tall * width // height, tall) if tall * width >= wide * height else (wide, wide * height // width)
    shrink = min(1, LONGEST * max(tall, wide) / max(size))
    width, height = (max(1, round(side * shrink)) for side in size)
    return np.asarray(image.resize((width, height), Image.Resampling[interpolation.upper()]))


def _open_float_colour(path: Path) -> Array | None:
    """The pixels of a TIFF of float colour, which Pillow has no mode for. None for any other file."""
    tags = Image.Exif()
    with open(path, "rb") as file:
        if file.read(4) not in TiffImagePlugin.PREFIXES:
            return None
        file.seek(0)
        tags.load_from_fp(file)
        width, height, kinds = (tags.get(tag, 0) for tag in (256, 257, 339))
    if kinds not in ((3,) * 3, (3,) * 4) or width * height > MAX_PIXELS:
        return None
    with open(path, "rb") as file:
        return _by_opencv(file)


def load(image: Image.Image, at_least: int | None = None) -> Image.Image | Array:
    """Upright pixels: an image if they have 8 bits, else an array. A JPEG shrinks as far as `at_least` allows."""
    if at_least:
        image.draft(None, (at_least, at_least))
    deep, shallow = _deep_colour(image), re.search(r"'L;([24])'", str(getattr(image, "tile", ())))
    image.load()
    if deep is not None:
        return deep
    ImageOps.exif_transpose(image, in_place=True)
    clear = image.info.get("transparency")  # the one shade of grey that a PNG file may call transparent
    if image.mode.startswith(("I", "F")):
        deep = np.asarray(image)
        return deep if clear is None else np.dstack([deep, (deep != clear).astype(deep.dtype) * 65535])
    if shallow and isinstance(clear, int) and clear < 16:  # Pillow stretches the pixels to 8 bits, but not this
        image.info["transparency"] = clear * 255 // (2 ** int(shallow[1]) - 1)
    return image


def from_array(pixels: Any) -> Image.Image | Array:
    """What a user's `read` returned, in the form that `load` gives."""
    array = np.asarray(pixels)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise DataError(
            f"read must return [H,W] or [H,W,C] pixels with C up to 4, not {array.dtype} {list(array.shape)}"
        )
    if array.shape[0] * array.shape[1] > MAX_PIXELS:
        raise DataError(f"past the limit of {MAX_PIXELS // 10**6} megapixels")
    return Image.fromarray(array) if array.dtype in (np.uint8, np.bool_) else array


def type_range(dtype: np.dtype[Any]) -> Range:
    return (0.0, 1.0) if dtype.kind == "f" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def narrow(deep: Array, pixel_range: Range) -> tuple[Image.Image, Range]:
    """Deep pixels mapped to 8 bits, and the lowest and highest value that they had."""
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
    """Grey or RGB, with what is transparent hidden."""
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    with_alpha = image.convert(mode + "A")
    flat = Image.new(mode, image.size, (BACKDROP,) * len(mode))
    flat.paste(with_alpha, mask=with_alpha)
    return flat


def _deep_colour(image: Image.Image) -> Array | None:
    """Pillow keeps only the high byte of 16-bit colour, which would turn 12-bit data black. OpenCV keeps both."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return None
    if not any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
        return None
    pixels = _by_opencv(getattr(image, "fp"))  # noqa: B009 - only an opened file has it
    return pixels[..., ::3] if "LA" in str(getattr(image, "tile", ())) else pixels


def _by_opencv(file: IO[bytes]) -> Array:
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DataError("its deep pixels cannot be decoded")
    return np.asarray(pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])
