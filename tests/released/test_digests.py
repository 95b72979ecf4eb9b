"""Stored files hold these numbers, and splits follow from them. They never change within a format."""

from pathlib import Path

import numpy as np
from PIL import Image

from feedline.engine.digests import digest, digest_each, digest_file, mix
from feedline.engine.images import similarity
from feedline.engine.split.seeded_hash import split_groups


def test_digests_keep_their_values():
    Path("file").write_bytes(b"abc" * 3)
    assert digest("anna") == 0x5E74372C8DE63439
    assert digest("caf\udce9") == 0xDD3D53FFA74C4ED0
    assert digest(7) == 0x06EED105B82285FA
    assert digest(np.arange(6, dtype=np.uint8).reshape(2, 3)) == 0xD09C2C1D39658ADC
    assert digest_file("file") == 0x13DD3F95C5B9B197


def test_tickets_keep_their_values():
    assert mix(digest_each(["a", "b"]), digest(0)).tolist() == [0xA3B352A2DBF618B3, 0xE681E8B2E1B7EDAE]
    drawn = [split_groups(digest_each(range(40)), np.arange(40) % 2, (0.7, 0.15, 0.15), seed) for seed in (0, 1)]
    assert ["".join(map(str, parts)) for parts in drawn] == [
        "0010020001100220002002200100001000000001",
        "0120000002000000200100001000012000120210",
    ]


def test_the_sketch_keeps_its_values():
    image = Image.fromarray((np.indices((32, 32)).prod(axis=0) % 251).astype(np.uint8))
    assert similarity.sketch(similarity.thumbnail(image))[:8].tolist() == [-83, -83, -82, -51, -82, -82, 10, 10]
