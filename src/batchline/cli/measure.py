"""`batchline stats` and `bench`: figures about a dataset's content, and about its loading speed."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchline.cli.source import SourceArguments, json_option, source_options
from batchline.core.errors import Error, RecordError
from batchline.report.console import console, counted, print_json, print_table, say, split_heading

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset

LISTED_CLASSES = 20
LISTED_DUPLICATES = 3
BAR_WIDTH = 24
SPANS = ["height", "width", "frames", "seconds", "length", "values"]

STAGE_WORDS = {"read": "reading", "decode": "decoding"}


@click.command()
@click.option("--near-duplicates", is_flag=True, help="Also find resized and recompressed copies of pictures.")
@click.option("--save-ids", type=Path, metavar="FOLDER", help="Write a list of each split's duplicates there.")
@json_option
@source_options
def stats(source: SourceArguments, near_duplicates: bool, save_ids: Path | None, as_json: bool) -> None:
    """Measure class balance, mean, std and sizes, and find duplicates."""
    from batchline.core.machine import one_blas_thread
    from batchline.report.stats import dataset_stats

    splits = source.open_all()
    id_files = _id_files(list(splits), save_ids.expanduser()) if save_ids else None
    with one_blas_thread():
        report = dataset_stats(splits, near_duplicates=near_duplicates, id_files=id_files)
    if as_json:
        print_json(report)
        return
    for split in report["splits"]:
        say(split_heading(split["name"], split["rows"]), "bold")
        if split["unreadable"]:
            say(
                f"  {counted(split['unreadable'], 'unreadable row')}, counted in part; batchline check lists them.",
                "red",
            )
        facts = {name: _facts(field) for name, field in split["fields"].items()}
        print_table([name * (not line), *fact] for name in facts for line, fact in enumerate(facts[name]))
        for name, field in split["fields"].items():
            if "classes" in field:
                _print_balance(name, field["classes"])
        say()
    _print_duplicates(report["duplicates"], "Exact duplicates", "the same as", "also in", "=")
    if near_duplicates:
        _print_duplicates(report["near_duplicates"], "Near-duplicates", "much like", "with a near copy in", "~")
        if not any(field["kind"] in ("image", "video") for s in report["splits"] for field in s["fields"].values()):
            say("Only pictures and videos have near copies. Sound, text and numbers are compared exactly.", "yellow")
    for saved in report.get("saved_ids", ()):
        say(f"Wrote {counted(saved['rows'], 'id')} to {saved['file']}")


def _id_files(splits: list[str | None], folder: Path) -> dict[str | None, Path]:
    from batchline.exporting.folders import folder_names

    names = zip(splits, folder_names(list(map(str, splits))), strict=True)
    return {split: folder / (f"{name}-duplicates.txt" if split else "duplicates.txt") for split, name in names}


def _facts(field: dict[str, Any]) -> list[tuple[str, str]]:
    facts = [(name, _span(field[name])) for name in SPANS if name in field]
    if "rates" in field:
        facts.append(("rates", ", ".join(f"{rate} Hz ({counted(n, 'clip')})" for rate, n in field["rates"].items())))
    if "mean" in field:
        if None in field["mean"]:
            facts.append(("mean, std", "none: some values are NaN or infinite"))
        else:
            facts.append(("mean, std", f"bl.Normalize(mean={_argument(field['mean'])}, std={_argument(field['std'])})"))
    return facts


def _span(span: dict[str, float | None]) -> str:
    low, high = _number(span["min"]), _number(span["max"])
    if low == high:
        return low
    return f"{low} to {high}" + (f", mean {_number(span['mean'])}" if "mean" in span else "")


def _argument(values: list[float | None]) -> str:
    return _number(values[0]) if len(values) == 1 else f"({', '.join(map(_number, values))})"


def _number(value: float | None) -> str:
    if value is None:
        return "not finite"
    return f"{value:.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def _print_balance(name: str, classes: list[dict[str, Any]]) -> None:
    unit = "rows" if "rows" in classes[0] else "count"
    total, most = sum(entry[unit] for entry in classes), max(entry[unit] for entry in classes)
    say()
    if len(classes) > LISTED_CLASSES:
        say(f"  The largest and smallest of {len(classes):,} classes; --json lists all.", "dim")
        by_size = sorted(classes, key=lambda entry: -entry[unit])
        classes = by_size[: LISTED_CLASSES // 2] + by_size[-LISTED_CLASSES // 2 :]
    bar = "▇" if console().encoding.startswith("utf") else "#"
    lines = [
        [
            entry["name"],
            f"{entry[unit]:,}",
            f"{entry[unit] / total:.1%}",
            bar * -(-BAR_WIDTH * entry[unit] // most),
        ]
        for entry in classes
    ]
    print_table(lines, header=[name, unit, "share", ""], numbers=[1, 2])


def _print_duplicates(duplicates: list[dict[str, Any]], title: str, within: str, across: str, sign: str) -> None:
    def print_pairs(pairs: list[dict[str, Any]]) -> None:
        for pair in pairs[:LISTED_DUPLICATES]:
            say(f"    row {pair['row']} ({pair['id']}) {sign} row {pair['same_as_row']} ({pair['same_as_id']})", "dim")

    say(title if duplicates else f"No {title.lower()}.", "bold")
    for found in duplicates:
        split, other, relabelled = found["split"], found["same_as_split"], found["labels_differ"]
        where = f"{within} an earlier row" if split == other else f"{across} {other}"
        say(f"  {split_heading(split, found['rows'])} {where}", "" if split == other else "red")
        print_pairs(found["examples"])
        if relabelled["rows"]:
            say(f"    The labels differ in {relabelled['rows']:,} of them:", "red")
            print_pairs(relabelled["examples"])


@click.command()
@click.option("--op", "ops", multiple=True, metavar="OP", help="As 'Resize(256)' or file.py:function. Repeat it.")
@click.option("--pipeline", metavar="FILE:NAME", help="Your own function from a Dataset to a Dataset.")
@click.option("--batch-size", default=64, metavar="N", help="Rows in a batch.", show_default=True)
@click.option("--threads", type=int, metavar="N", help="As many as there are cores, if left out.")
@click.option("--seconds", default=2.0, metavar="S", help="How long each split runs.", show_default=True)
@json_option
@source_options
def bench(source: SourceArguments, ops: tuple[str, ...], pipeline: str | None, as_json: bool, **settings: Any) -> None:
    """Measure samples a second, and name the bottleneck."""
    from batchline.cli.pipeline import load_pipeline

    prepare = load_pipeline(pipeline)
    reports = []
    for split, ds in source.open_all().items():
        report = _measure(prepare(ds), list(ops), **settings)
        reports.append({"name": split, "rows": len(ds), **report})
        if not as_json:
            _print_report(reports[-1])
    if as_json:
        print_json({"splits": reports})


def _measure(ds: "Dataset", ops: list[str], **settings: Any) -> dict[str, Any]:
    """With no ops given, rows that do not batch as they are get the ops that it takes."""
    from batchline.cli.pipeline import batching_ops, with_ops
    from batchline.report import bench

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
