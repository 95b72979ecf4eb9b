"""Split the data and say what needs attention, without training."""

from feedline.core.datamodule import DataModule
from feedline.core.errors import DataError
from feedline.report.page import write_report
from feedline.runs import folder, summary
from feedline.runs.cli import Cli
from feedline.runs.train import add_training_arguments


def main(arguments: list[str]) -> None:
    cli = Cli("audit", arguments, add_training_arguments)
    out = folder.choose(cli.config.out, "audit")
    folder.refuse_used(out)
    data = cli.make_data()
    if not isinstance(data, DataModule):
        raise DataError(f"{type(data).__name__} is not a Feedline DataModule, so it has no table of samples to audit.")
    data.prepare_data()
    data.setup("fit")
    folder.claim(out, cli.options())
    data.write_split(out / "split.csv")
    cautions = summary.cautions(data)
    write_report(out, data, cautions=cautions)
    summary.show(summary.about_data(data, cautions), out)
