"""`batchline info` and `check`: what a dataset holds, and whether all of it can be read."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from batchline.cli.source import SourceArguments, json_option, source_options
from batchline.report.console import counted, print_json, print_table, say

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset
    from batchline.report.check import Inspection, Problem

LISTED_CLASSES, LISTED_FILES = 20, 3
BYTES_A_LINE, LINE_WIDTH = 8, 80


@click.command()
@click.option("--bytes", "with_headers", is_flag=True, help="Add the header as an annotated hex dump.")
@json_option
@source_options
def info(source: SourceArguments, with_headers: bool, as_json: bool) -> None:
    """Print a dataset's format, layout, splits, counts, fields and classes."""
    from batchline.report.summary import summary

    splits = source.open_all()
    report = summary(source.catalog, splits, with_headers=with_headers)
    if as_json:
        print_json(report)
        return
    layout = f", layout {report['layout']}" if report["layout"] else ""
    say(f"{counted(report['rows'], 'row')}, format {report['format']}{layout}", "bold")
    say(f"  Why: {report['reason']}", "dim")
    print_table(
        [
            [split["name"] or "all", counted(split["rows"], "row"), _file_list(split["files"])]
            for split in report["splits"]
        ],
        numbers=[1],
    )
    if left_out := [f"{count:,} {why}" for why, count in report["left_out"].items() if count]:
        say(f"  Files left out of the rows: {', '.join(left_out)}", "dim")
    if report["unexplained"]:
        say(f"  In no row, though they could be data: {_file_list(report['unexplained'])}", "yellow")
    printed: list[str | None] = []
    for split, ds in splits.items():
        if split not in printed:
            alike = [other for other in splits if splits[other].fields == ds.fields]
            _print_fields("" if len(alike) == len(splits) else f" of {', '.join(map(str, alike))}", ds)
            printed += alike
    for file in report.get("headers", []):
        _print_header(file)


def _file_list(files: list[str]) -> str:
    more = f" and {len(files) - LISTED_FILES:,} more" if len(files) > LISTED_FILES else ""
    return ", ".join(files[:LISTED_FILES]) + more


def _print_fields(whose: str, ds: "Dataset") -> None:
    from batchline.report.summary import described

    say()
    say(f"Fields{whose}", "bold")
    print_table([name, described(column)] for name, column in ds.columns.items())
    for name, field in ds.fields.items():
        if field.classes and len(field.classes) > LISTED_CLASSES and _are_own_numbers(field.classes):
            say()
            say(f"Classes of {name}", "bold")
            say("  Their names are numbers, so each is its own label, and unused numbers below the largest count too.")
            say("  To number only the names that you have from 0, list them in --classes, or in classes= of bl.open.")
        elif field.classes:
            cells = [f"{label:>2} {text}" for label, text in enumerate(field.classes[:LISTED_CLASSES])]
            across = max(1, min(5, LINE_WIDTH // (2 + max(map(len, cells)))))
            cells += [""] * (-len(cells) % across)
            say()
            say(f"Classes of {name}", "bold")
            print_table(cells[start : start + across] for start in range(0, len(cells), across))
            if (rest := len(field.classes) - LISTED_CLASSES) > 0:
                say(f"  and {rest:,} more; --json lists all", "dim")


def _are_own_numbers(classes: list[str]) -> bool:
    return all(text.isdecimal() and int(text) == label for label, text in enumerate(classes))


def _print_header(file: dict[str, Any]) -> None:
    lines = []
    for part in file["parts"]:
        data = bytes.fromhex(part["hex"])
        for start in range(0, len(data), BYTES_A_LINE):
            run = data[start : start + BYTES_A_LINE]
            is_cut = start + len(run) == len(data) < part["size"]
            text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in run)
            meaning = "" if start else part["meaning"]
            lines.append([f"{part['offset'] + start:08x}", run.hex(" ") + " ..." * is_cut, text, meaning])
    say()
    say(f"First bytes of {file['file']}", "bold")
    print_table(lines)


@click.command()
@json_option
@source_options
def check(source: SourceArguments, as_json: bool) -> None:
    """Read everything, and list each bad record and each file left unexplained.

    The exit status is 1 if there is one.
    """
    from batchline.report.check import Inspection

    inspection = Inspection()
    found = _problems(source, inspection)
    if as_json:
        listed = [problem._asdict() for problem in found]
        count = len(listed)
        print_json({"ok": not count, "rows": inspection.rows, "problems": listed, "notes": inspection.notes()})
    else:
        count = 0
        for problem in found:
            count += 1
            say(f"{problem.split}: {problem.cause}" if problem.split else problem.cause)
        for note in inspection.notes():
            say(note, "yellow")
        verdict = f"found {counted(count, 'problem')}" if count else "all are good"
        say(f"Checked {counted(inspection.rows, 'row')}: {verdict}.", "red" if count else "green")
    sys.exit(1 if count else 0)


def _problems(source: SourceArguments, inspection: "Inspection") -> Iterator["Problem"]:
    opened, failures = source.open_each()
    yield from source.problems(opened, failures)
    for split, ds in opened.items():
        yield from inspection.problems(ds, split)
