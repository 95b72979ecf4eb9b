"""`feedline compare`: a paired comparison of finished runs, on the test rows that they share."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jsonargparse import ArgumentParser

from feedline.engine.commands.pairing import Finished, joined_groups, shared_rows
from feedline.engine.errors import DataError, counted
from feedline.engine.program import COMMANDS
from feedline.engine.report.page import write_page
from feedline.engine.runs import folder, summary
from feedline.engine.targets.interval import difference


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(prog="feedline compare", description=COMMANDS["compare"])
    parser.add_argument(
        "runs", type=Path, nargs="+", help="Folders of train, evaluate or crossval. The first is the base."
    )
    folder.add_out(parser)
    config = parser.parse_args(arguments)
    out = folder.choose(config.out, "compare")
    folder.refuse_used(out)
    if len(config.runs) < 2:
        raise DataError("There is nothing to compare one run with. Give two or more folders.")
    first, *others = (Finished.read(path.expanduser()) for path in config.runs)
    results = [compare_runs(first, other) for other in others]

    lines = summary.headed("Base", [str(first.path)])
    number_format = first.target.headline[2]
    for result in results:
        options = [f"{name}: {before} -> {after}" for name, (before, after) in result["options"].items()]
        lines += summary.headed("Run", [result["run"], result["verdict"], *result["notes"], *options])
    folder.write_json(out / "comparison.json", results)
    write_page(out, "comparison", base=str(first.path), results=results, form=number_format)
    summary.show(lines, out)


def compare_runs(first: Finished, other: Finished) -> dict[str, Any]:
    """Compare a run with the base run, `first`, and return its entry in comparison.json."""
    if type(first.target) is not type(other.target):
        raise DataError(f"{first.path} and {other.path} have different targets, so their scores cannot be compared.")
    first_rows, other_rows = shared_rows(first, other)
    if first.of_windows:
        advice = "To keep their splits, give both runs a split_column."
    else:
        advice = f"To keep a run's split, train the other with --data.split_from {shlex.quote(str(first.path))}"
    if not len(first_rows):
        raise DataError(
            f"{first.path} and {other.path} share no test row with the same label. Evaluate both checkpoints on one "
            f"root, and compare those folders. {advice}"
        )
    notes = []
    if not len(first_rows) == len(first.tested) == len(other.tested):
        notes.append(
            f"The test rows differ: the runs have {len(first.tested):,} and {len(other.tested):,}, and share "
            f"{len(first_rows):,} with the same label. {advice}"
        )
    predictions = {
        name: [cells[at] for at in first_rows] + [other.lines[name][at] for at in other_rows]
        for name, cells in first.lines.items()
    }
    try:
        metric, sums = first.target.rescore(predictions)
    except (ValueError, KeyError, AttributeError):
        raise DataError(f"The predictions.csv of {first.path} or {other.path} is not as its run wrote it.") from None
    before, after = np.split(sums, 2)
    groups = joined_groups(first, first_rows, other, other_rows)
    change, (low, high) = difference(metric, before, after, groups)
    base_score, score = float(metric(before.sum(axis=0))), float(metric(after.sum(axis=0)))
    key, name, form = first.target.headline
    rows, group_count = len(groups), len(np.unique(groups))
    scores = f"{name} {score:{form}} against {base_score:{form}} on {counted(rows, 'row')}"
    if group_count < rows:
        scores += f" in {counted(group_count, 'group')}"
    if group_count < 2 or low is None or high is None:
        verdict = f"Too few groups to tell: {scores}."
    else:
        winner = "Better" if first.target.better * change > 0 else "Worse"
        verdict = (
            f"{'No clear difference' if low <= 0 <= high else winner}: {scores}, a difference of {change:+{form}} "
            f"(95% interval {low:+{form}} to {high:+{form}})."
        )
    return {
        "run": str(other.path),
        "rows": rows,
        "groups": group_count,
        "metric": key,
        "scores": [base_score, score],
        "difference": change,
        "interval": [low, high],
        "verdict": verdict,
        "notes": notes,
        "options": dict(_differing_options(first.options, other.options)),
    }


def _differing_options(one: dict[str, Any], other: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the command-line name and both values of each option that two configs have and that differs."""
    for key in filter(other.__contains__, one):
        before, after = one[key], other[key]
        name = prefix if key in ("init_args", "class_path") else f"{prefix}.{key}".lstrip(".")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differing_options(before, after, name)
        elif before != after:
            yield name, [before, after]
