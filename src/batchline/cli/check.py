"""`batchline check`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from batchline.cli.source import Source, json_option, source_options
from batchline.core.errors import Error
from batchline.report.console import counted, print_json, say

if TYPE_CHECKING:
    from batchline.report.check import Inspection, Problem


@click.command()
@json_option
@source_options
def check(source: Source, as_json: bool) -> None:
    """Read everything, and list each bad record.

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


def _problems(source: Source, inspection: "Inspection") -> Iterator["Problem"]:
    """A split that cannot be opened is one more problem, unless none can."""
    from batchline.report.check import Problem

    opened, failures = {}, {}
    for split in source.split_names():
        try:
            opened[split] = source.open(split)
        except Error as error:
            failures[split] = error
    if not opened:
        raise next(iter(failures.values()))
    yield from (Problem(split, None, None, str(error)) for split, error in failures.items())
    for split, ds in opened.items():
        yield from inspection.problems(ds, split)
