"""`batchline bench`."""

from typing import TYPE_CHECKING, Any

import click

from batchline.cli.source import Source, json_option, source_options
from batchline.core.errors import Error, RecordError
from batchline.report.console import counted, print_json, print_table, say, split_heading

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset

STAGE_WORDS = {"read": "reading", "decode": "decoding"}


@click.command()
@click.option("--op", "ops", multiple=True, metavar="OP", help="As 'Resize(256)' or file.py:function. Repeat it.")
@click.option("--pipeline", metavar="FILE:NAME", help="Your own function from a Dataset to a Dataset.")
@click.option("--batch-size", default=64, metavar="N", help="Rows in a batch.", show_default=True)
@click.option("--threads", type=int, metavar="N", help="As many as there are cores, if left out.")
@click.option("--seconds", default=2.0, metavar="S", help="How long each split runs.", show_default=True)
@json_option
@source_options
def bench(source: Source, ops: tuple[str, ...], pipeline: str | None, as_json: bool, **settings: Any) -> None:
    """Measure samples a second, and name the bottleneck."""
    from batchline.cli.pipeline import load_function

    prepare = load_function(pipeline) if pipeline else None
    reports = []
    for split, ds in source.open_all().items():
        report = _measure(prepare(ds) if prepare else ds, list(ops), **settings)
        reports.append({"name": split, "rows": len(ds), **report})
        if not as_json:
            _print_report(reports[-1])
    if as_json:
        print_json({"splits": reports})


def _measure(ds: "Dataset", ops: list[str], **settings: Any) -> dict[str, Any]:
    """With no ops given, rows that do not batch as they are get the ops that it takes."""
    from batchline.cli.pipeline import batching_ops, with_ops
    from batchline.dataset.dataset import Dataset
    from batchline.report import bench

    if not isinstance(ds, Dataset):
        raise Error(f"The function of --pipeline must return a Dataset, not {ds!r:.60}.")
    try:
        return {"ops": ops, **bench.bench(with_ops(ds, ops), **settings)}
    except Error as error:
        if ops or isinstance(error, RecordError) or not batching_ops(ds):
            raise
    return _measure(ds, batching_ops(ds), **settings)


def _print_report(report: dict[str, Any]) -> None:
    say(
        f"{split_heading(report['name'], report['rows'])}, {report['samples_per_second']:,.0f} samples a second", "bold"
    )
    say(
        f"  An epoch takes {report['epoch_seconds']:,.3g} s, in shuffled batches of {report['batch_size']} "
        f"on {counted(report['threads'], 'thread')}."
    )
    if report["ops"]:
        say(f"  Ops: {', '.join(report['ops'])}")
    print_table(([f"{share:>6.0%}", STAGE_WORDS.get(name, name)] for name, share in report["stages"].items()))
    if bottleneck := report["bottleneck"]:
        say(f"  Bottleneck: {STAGE_WORDS.get(bottleneck, bottleneck)}. {report['advice']}")
    say()
