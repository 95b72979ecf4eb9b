"""Compare runs on the test rows that they share."""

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
    results = [compared(first, other) for other in others]

    lines, form = summary.headed("Base", [str(first.path)]), first.target.headline[2]
    for result in results:
        options = [f"{name}: {before} -> {after}" for name, (before, after) in result["options"].items()]
        lines += summary.headed("Run", [result["run"], result["verdict"], *result["notes"], *options])
    folder.write_json(out / "comparison.json", results)
    write_page(out, "comparison", base=str(first.path), results=results, form=form)
    summary.show(lines, out)


def compared(first: Finished, other: Finished) -> dict[str, Any]:
    if type(first.target) is not type(other.target):
        raise DataError(f"{first.path} and {other.path} have different targets, so their scores cannot be compared.")
    here, there = shared_rows(first, other)
    keep = f"To keep a run's split, train the other with --data.split_from {shlex.quote(str(first.path))}"
    keep = "To keep their sides, give both runs a split_column." if first.of_windows else keep
    if not len(here):
        raise DataError(
            f"{first.path} and {other.path} share no test row with the same label. Evaluate both checkpoints on one "
            f"root, and compare those folders. {keep}"
        )
    notes = []
    if not len(here) == len(first.ids) == len(other.ids):
        notes.append(
            f"The test rows differ: the runs have {len(first.ids):,} and {len(other.ids):,}, and share {len(here):,} "
            f"with the same label. {keep}"
        )
    lines = {
        name: [cells[at] for at in here] + [other.lines[name][at] for at in there]
        for name, cells in first.lines.items()
    }
    try:
        metric, sums = first.target.rescore(lines)
    except (ValueError, KeyError, AttributeError):
        raise DataError(f"The predictions.csv of {first.path} or {other.path} is not as its run wrote it.") from None
    (before, after), groups = np.split(sums, 2), joined_groups(first, here, other, there)
    change, interval = difference(metric, before, after, groups)
    result = {
        "run": str(other.path),
        "rows": len(here),
        "groups": len(np.unique(groups)),
        "metric": first.target.headline[0],
        "scores": [float(metric(one.sum(axis=0))) for one in (before, after)],
        "difference": change,
        "interval": interval,
    }
    options = dict(_differing(first.options, other.options))
    return result | {"verdict": _verdict(first, result), "notes": notes, "options": options}


def _verdict(first: Finished, result: dict[str, Any]) -> str:
    (_, name, form), (low, high), (before, after) = first.target.headline, result["interval"], result["scores"]
    groups = f" in {counted(result['groups'], 'group')}" if result["groups"] < result["rows"] else ""
    scores = f"{name} {after:{form}} against {before:{form}} on {counted(result['rows'], 'row')}{groups}"
    if result["groups"] < 2:
        return f"Too few groups to tell: {scores}."
    better = first.target.better * result["difference"] > 0
    verdict = "No clear difference" if low <= 0 <= high else "Better" if better else "Worse"
    change = f"{result['difference']:+{form}} (95% interval {low:+{form}} to {high:+{form}})"
    return f"{verdict}: {scores}, a difference of {change}."


def _differing(one: dict[str, Any], other: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each option under its name on the command line, with its two values, if both runs have it."""
    for key in filter(other.__contains__, one):
        before, after = one[key], other[key]
        name = prefix if key in ("init_args", "class_path") else f"{prefix}.{key}".lstrip(".")
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _differing(before, after, name)
        elif before != after:
            yield name, [before, after]
