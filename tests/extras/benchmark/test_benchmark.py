import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from makers import command, needs, photo, save

from feedline.extras.benchmark import peers
from feedline.extras.benchmark.growth import write_crops


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "comparisons"),
    [
        ("speed", 7),
        ("arrays", 6),
        ("columns", 2),
        pytest.param("shards", 1, marks=needs("shards")),
        pytest.param("windows", 1, marks=needs("windows")),
    ],
)
def test_the_benchmark_compares_each_work_with_a_peer(part, comparisons, capsys):
    for n in range(16):
        save(f"photos/{n % 2}/{n}.jpg", photo(n))
    command(
        "benchmark",
        "photos",
        "--part",
        part,
        "--size",
        32,
        "--turns",
        1,
        "--seconds",
        0,
        "--counts",
        1000 if part == "windows" else 20,
    )
    assert (
        len(re.findall(r"(?:ImageFolder|webdataset|Dataset|  with).* Feedline: [\d.]+ times", capsys.readouterr().out))
        == comparisons
    )


def test_the_bare_loop_is_measured_on_mixed_shapes(capsys, monkeypatch):
    def bare_loop(setting, work, module):
        shapes.update(pixels.shape for pixels in peers.decoded(module).values())
        counts.append((epoch := real(setting, work, module))())
        return epoch

    shapes, counts, real = set(), [], peers.bare_loop
    monkeypatch.setattr(peers, "bare_loop", bare_loop)
    save("photos/0/0.jpg", photo(0)), save("photos/1/1.jpg", photo(1))
    command("benchmark", "photos", "--only", "bytes", "--mixed", 20, "--size", 32, "--turns", 1, "--seconds", 0)
    assert len(shapes) > 10 and counts == [20]
    assert re.search(r"bare loop .* Feedline: [\d.]+ times", capsys.readouterr().out)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["texts", "clips"])
def test_sequences_are_compared_with_a_plain_loader(part, capsys):
    for n in range(24):
        (folder := Path("rows", "ab"[n % 2])).mkdir(parents=True, exist_ok=True)
        if part == "texts":
            (folder / f"{n}.txt").write_text(" ".join("word" + "x" * (n + k) for k in range(3 + n % 4)))
        else:
            soundfile.write(folder / f"{n}.wav", np.random.default_rng(n).normal(0, 0.1, 2000 + 100 * n), 8000)
    command("benchmark", "rows", "--part", part, "--data", "{copies: exact}", "--turns", 1, "--seconds", 0)
    assert len(re.findall(r"DataLoader.* Feedline: [\d.]+ times", capsys.readouterr().out)) == 2


def test_crops_are_made_of_noise_where_there_are_no_photos():
    write_crops(None, Path("noise"), 20, mixed=True)
    assert len({path.read_bytes() for path in Path("noise").glob("*/*.jpg")}) == 20


@pytest.mark.slow
def test_growth_gives_the_time_and_memory_of_a_cold_and_a_warm_setup(capsys):
    save("photos/0/0.jpg", photo(0)), save("photos/1/1.jpg", photo(1))
    command("benchmark", "photos", "--part", "growth", "--counts", 40)
    printed = capsys.readouterr().out
    assert [printed.count(words) for words in ("one epoch, s", "memory added", "Splitting a million")] == [2, 2, 2]
