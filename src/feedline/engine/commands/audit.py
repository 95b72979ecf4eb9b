"""The `audit` command: split the data and report what needs attention, without training."""

from feedline.engine.audit.run import audit_in_full
from feedline.engine.evaluation.data_info import ours
from feedline.engine.runs import folder, summary
from feedline.engine.runs.data import prepared_for
from feedline.engine.runs.destination import add_training_arguments
from feedline.engine.runs.line import Line
from feedline.engine.runs.results import Report
from feedline.engine.runs.warm_start import WarmStart, new_cli

NO_FAULT = "No fault was found in the splits, in evaluation or among the workers."


def main(arguments: list[str]) -> None:
    cli = new_cli("audit", Line.read(arguments), add_training_arguments)
    out = folder.choose(cli.config.out, "audit")
    folder.refuse_used(out)
    module = cli.make_data()
    weights_from = cli.config.weights_from
    data = WarmStart(weights_from).prepared(module) if weights_from else prepared_for("fit", module)
    if not ours(module):
        audit = audit_in_full(module)
        data.headline += ": samples: " + ", ".join(f"{count:,} {split}" for split, count in audit.counts.items())
        faults = audit.faults()
        data.cautions[:0] = [*faults, *audit.omissions()]
        data.details += [] if faults else [NO_FAULT]
    options = cli.options()
    folder.claim(out, options)
    with folder.cleared_if_unwritten(out):
        data.write_split(out)
        Report(data, data.cautions, options).write(out)
    summary.show([*summary.about_shortcut(data), *summary.about_data(data, data.cautions)], out)
