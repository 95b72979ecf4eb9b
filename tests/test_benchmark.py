import re

import pytest
from makers import command, photo, save


@pytest.mark.slow
@pytest.mark.parametrize(("part", "comparisons"), [("speed", 5), ("shards", 1)])
def test_the_benchmark_compares_each_work_with_a_peer(part, comparisons, capsys):
    for n in range(16):
        save(f"photos/{n % 2}/{n}.jpg", photo(n))
    command("benchmark", "photos", "--part", part, "--size", 32, "--turns", 1, "--seconds", 0, "--counts", 100)
    assert (
        len(re.findall(r"(?:ImageFolder|webdataset) .* Feedline: [\d.]+ times", capsys.readouterr().out)) == comparisons
    )
