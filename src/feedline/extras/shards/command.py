"""The `pack` command: write the split data as WebDataset shards."""

from jsonargparse import ArgumentParser

from feedline.engine.errors import DataError, counted
from feedline.engine.runs import folder, summary
from feedline.engine.runs.data import must_be_ours, prepared_for
from feedline.engine.runs.destination import add_training_arguments
from feedline.engine.runs.line import Line
from feedline.engine.runs.warm_start import new_cli
from feedline.extras.shards.pack import pack


def main(arguments: list[str]) -> None:
    cli = new_cli("pack", Line.read(arguments), _add_arguments)
    out = folder.choose(cli.config.out, "pack")
    module = must_be_ours(cli.make_data(), "has no table of samples to pack")
    if cli.config.shard_mb <= 0:
        raise DataError("The option shard_mb must be above 0.")
    folder.refuse_used(out)
    data = prepared_for("fit", module)
    options = cli.options()
    shard_bytes = max(1, int(cli.config.shard_mb * 10**6))
    shards = pack(module, options["data"].get("init_args", {}), out, shard_bytes, options["model"])["shards"]
    packed = f"{counted(len(shards), 'shard')}, {sum(shard['bytes'] for shard in shards) / 10**6:,.1f} MB, in {out}"
    print("", *summary.about_data(data, []), *summary.headed("Packed", [packed]), sep="\n")


def _add_arguments(parser: ArgumentParser) -> None:
    add_training_arguments(parser)
    parser.add_argument("--shard_mb", type=float, default=256, help="The size of a shard, roughly, in megabytes.")
