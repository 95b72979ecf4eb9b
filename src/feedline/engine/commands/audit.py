"""The `audit` command: split the data and report what needs attention, without training."""

from feedline.engine.report.page import write_report
from feedline.engine.runs import folder, summary
from feedline.engine.runs.data import must_be_ours, prepared_for
from feedline.engine.runs.destination import add_training_arguments
from feedline.engine.runs.line import Line
from feedline.engine.runs.warm_start import WarmStart, new_cli


def main(arguments: list[str]) -> None:
    cli = new_cli("audit", Line.read(arguments), add_training_arguments)
    out = folder.choose(cli.config.out, "audit")
    folder.refuse_used(out)
    module = must_be_ours(cli.make_data(), "has no table of samples to audit")
    weights_from = cli.config.weights_from
    data = WarmStart(weights_from).prepared(module) if weights_from else prepared_for("fit", module)
    folder.claim(out, cli.options())
    with folder.cleared_if_unwritten(out):
        data.write_split(out)
        write_report(out, data.name, data.cautions, data.report())
    summary.show(summary.about_data(data, data.cautions), out)
