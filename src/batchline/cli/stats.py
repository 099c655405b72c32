"""`batchline stats`."""

from typing import Any

import click

from batchline.cli.source import Source, json_option, source_options
from batchline.report.console import counted, print_json, print_table, say, split_heading

LISTED_CLASSES = 20
LISTED_DUPLICATES = 3
BAR_WIDTH = 24
SPANS = ["height", "width", "seconds", "length", "values"]


@click.command()
@json_option
@source_options
def stats(source: Source, as_json: bool) -> None:
    """Measure class balance, mean, std and sizes, and find duplicates."""
    from batchline.report.stats import dataset_stats

    report = dataset_stats(source.open_all())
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
    _print_duplicates(report["duplicates"])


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
    total, most = sum(entry["rows"] for entry in classes), max(entry["rows"] for entry in classes)
    say()
    if len(classes) > LISTED_CLASSES:
        say(f"  The largest and smallest of {len(classes):,} classes; --json lists all.", "dim")
        by_size = sorted(classes, key=lambda entry: -entry["rows"])
        classes = by_size[: LISTED_CLASSES // 2] + by_size[-LISTED_CLASSES // 2 :]
    lines = [
        [
            entry["name"],
            f"{entry['rows']:,}",
            f"{entry['rows'] / total:.1%}",
            "▇" * -(-BAR_WIDTH * entry["rows"] // most),
        ]
        for entry in classes
    ]
    print_table(lines, header=[name, "rows", "share", ""], numbers=[1, 2])


def _print_duplicates(duplicates: list[dict[str, Any]]) -> None:
    say("Exact duplicates" if duplicates else "No exact duplicates.", "bold")
    for found in duplicates:
        split, other = found["split"], found["same_as_split"]
        where = "the same as an earlier row" if split == other else f"also in {other}"
        say(f"  {split_heading(split, found['rows'])} {where}", "" if split == other else "red")
        for example in found["examples"][:LISTED_DUPLICATES]:
            say("    row {row} ({id}) = row {same_as_row} ({same_as_id})".format(**example), "dim")
