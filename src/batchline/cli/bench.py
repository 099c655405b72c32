"""`batchline bench`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from batchline.cli.source import AsJson, Source
from batchline.core.errors import Error, RecordError
from batchline.report.console import counted, print_json, print_table, say, split_heading

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset

STAGE_WORDS = {"read": "reading", "decode": "decoding"}


def bench(
    source: Source,
    ops: Annotated[
        list[str] | None,
        typer.Option(
            "--op", metavar="OP", help="A step, as `RandomCrop(32, padding=4)` or `file.py:function`. Repeat it."
        ),
    ] = None,
    pipeline: Annotated[
        str | None, typer.Option(metavar="FILE:FUNCTION", help="Your own function from a Dataset to a Dataset.")
    ] = None,
    batch_size: Annotated[int, typer.Option(metavar="N", help="Rows in a batch.")] = 64,
    threads: Annotated[int | None, typer.Option(metavar="N", help="As many as there are cores, if left out.")] = None,
    seconds: Annotated[float, typer.Option(metavar="S", min=0, max=86_400, help="How long each split runs.")] = 2,
    as_json: AsJson = False,
) -> None:
    """Measure the samples a second that a shuffled Loader delivers, and name the bottleneck."""
    from batchline.cli.pipeline import load_function

    prepare = load_function(pipeline) if pipeline else None
    reports = []
    for split, ds in source.open_all().items():
        report = _measure(prepare(ds) if prepare else ds, ops or [], batch_size=batch_size, seconds=seconds, threads=threads)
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
