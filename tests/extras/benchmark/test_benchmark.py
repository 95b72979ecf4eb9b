import re

import pytest
from makers import command, needs, photo, save

from feedline.extras.benchmark import peers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "comparisons"),
    [
        ("speed", 6),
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
    def bare_loop(setting, work):
        shapes.update(pixels.shape for pixels in peers.decoded(setting).values())
        counts.append((epoch := real(setting, work))())
        return epoch

    shapes, counts, real = set(), [], peers.bare_loop
    monkeypatch.setattr(peers, "bare_loop", bare_loop)
    save("photos/0/0.jpg", photo(0)), save("photos/1/1.jpg", photo(1))
    command("benchmark", "photos", "--only", "bytes", "--mixed", 20, "--size", 32, "--turns", 1, "--seconds", 0)
    assert len(shapes) > 10 and counts == [20]
    assert re.search(r"bare loop .* Feedline: [\d.]+ times", capsys.readouterr().out)
