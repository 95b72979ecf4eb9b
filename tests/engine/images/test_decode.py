import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from makers import image_folders, images, notes, photo, pixels, save
from PIL import Image

from feedline import DataError, ImageDataModule

SCENE = photo(0, (320, 240)).crop((0, 0, 64, 48))


def decoded(path, **options):
    kind = ImageDataModule(size=42, **options).make_modality()  # stored with a short side of 48, so nothing is resized
    return kind.decode(kind.read_file(Path(path))).parts["input"].astype(int)


def error(array, expected=SCENE):
    return np.abs(array - np.asarray(expected)).mean()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF"])
def test_every_format_is_read_whatever_its_name(format):
    assert (
        error(
            decoded(
                save("a.JPG", SCENE, format=format, quality=95)
                if format != "TIFF"
                else save("a.JPG", SCENE, format=format)
            )
        )
        < 5
    )


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("CMYK", "a.jpg"), ("RGBA", "a.png"), ("1", "a.png")]
)
def test_every_mode_looks_as_it_should(mode, name):
    image = SCENE.convert(mode)
    assert error(decoded(save(name, image, quality=95)), image.convert("L" if mode in "L1" else "RGB")) < 3


def test_what_is_transparent_does_not_show():
    hidden = SCENE.convert("RGBA")
    hidden.putalpha(0)
    assert np.all(decoded(save("a.png", hidden)) == 128)


@pytest.mark.parametrize(
    ("bits", "row", "clear"), [(2, b"\x1b", 2), (4, b"\x05\xaf", 10), (16, bytes.fromhex("00005555aaaaffff"), 0xAAAA)]
)
def test_a_transparent_shade_of_grey_does_not_show(bits, row, clear):
    chunks = {
        b"IHDR": struct.pack(">IIB4x", 4, 1, bits),
        b"tRNS": struct.pack(">H", clear),
        b"IDAT": zlib.compress(b"\0" + row),
        b"IEND": b"",
    }
    packed = (
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks.items()
    )
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))
    kind = ImageDataModule(size=1, crop=1).make_modality()
    assert kind.decode(kind.read_file(Path("a.png"))).parts["input"].tolist() == [[0, 85, 128, 255]]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_rotation_is_undone(orientation, name):
    turn = Image.Transpose
    stored = {2: turn.FLIP_LEFT_RIGHT, 3: turn.ROTATE_180, 4: turn.FLIP_TOP_BOTTOM, 5: turn.TRANSPOSE}
    stored |= {6: turn.ROTATE_90, 7: turn.TRANSVERSE, 8: turn.ROTATE_270}
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert error(decoded(save(name, SCENE.transpose(stored[orientation]) if orientation > 1 else SCENE, exif=exif))) < 6


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_deep_pixels_keep_their_shades(name, mode):
    expected = np.asarray(SCENE.convert(mode))
    for top, pixel_range in ((65535, None), (4095, (0, 4095))):
        deep = np.rint(expected * (top / 255)).astype(np.uint16)
        cv2.imwrite(name, deep[..., ::-1] if mode == "RGB" else deep)
        assert error(decoded(name, pixel_range=pixel_range), expected) == 0


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_float_pixels_run_from_0_to_1(mode):
    expected = np.asarray(SCENE.convert(mode))
    cv2.imwrite("a.tif", (expected[..., ::-1] if mode == "RGB" else expected).astype(np.float32) / 255)
    assert error(decoded("a.tif"), expected) == 0


@pytest.mark.parametrize(
    ("dtype", "top", "channels", "advice"),
    [
        (np.uint16, 4000, 1, "crush.*pixel_range to .0, 4095."),
        (np.uint16, 4000, 3, "0, 4095"),
        (np.float32, 250, 1, "clip.*0, 255"),
    ],
)
def test_a_set_that_would_be_crushed_or_clipped_stops_the_run(dtype, top, channels, advice):
    for n in range(20):
        Path(f"photos/{n % 2}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"photos/{n % 2}/{n}.tif", (pixels(n)[..., :channels] / 249 * top).astype(dtype))
    with pytest.raises(DataError, match=advice):
        images()
    assert np.max(images(pixel_range=(0, top)).mean) == pytest.approx(174.5 / 249, abs=0.01)


def test_mixed_sizes_and_modes_train_together_and_grey_sets_stay_grey():
    root = image_folders()
    for n, path in enumerate(sorted(root.glob("*/*"))):
        save(path, Image.fromarray(pixels(n, size=(5 + 3 * n, 40))).convert("L"))
    assert next(iter(images().train_dataloader()))["input"].shape == (8, 1, 16, 16)
    image_folders(counts=(7, 7))
    assert next(iter(images().train_dataloader()))["input"].shape == (8, 3, 16, 16)


def test_broken_files_are_skipped_with_the_reason():
    root = image_folders(counts=(20, 20))
    whole = io.BytesIO()
    SCENE.save(whole, "JPEG")
    for name, content in {"empty.jpg": b"", "page.jpg": b"<html>", "half.jpg": whole.getvalue()[:-200]}.items():
        (root / "cat" / name).write_bytes(content)
    save(root / "cat/no-extension", pixels(1), format="PNG")
    listed = notes(images())
    assert set(listed) == {"cat/empty.jpg", "cat/page.jpg", "cat/half.jpg"}
    assert "empty" in listed["cat/empty.jpg"] and "truncated" in listed["cat/half.jpg"]


def test_a_tenth_broken_or_a_whole_class_stops_the_run():
    root = image_folders(counts=(20, 20, 2))
    for path in root.glob("owl/*"):
        path.write_text("x")
    with pytest.raises(DataError, match="class 'owl'"):
        images()
    for path in root.glob("cat/1*"):
        path.write_text("x")
    with pytest.raises(DataError, match=r"13 of 42.*tenth"):
        images()


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [18_000, 100_000])
def test_an_image_past_the_limit_is_refused_from_its_header(side):
    content = bytearray(save("a.png", SCENE).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("a.png").write_bytes(content)
    with pytest.raises(DataError, match="300 megapixels"):
        decoded("a.png")


def test_a_very_long_image_is_stored_whole_at_a_bounded_size():
    save(image_folders() / "cat/strip.png", pixels(1, size=(1, 50_000)))
    module = images()
    assert notes(module) == {}
    assert module.decode_samples().store.index["input"]["shape"].max() == 16 * 18
