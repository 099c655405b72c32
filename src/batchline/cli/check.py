"""`batchline check`."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from batchline.cli.source import Source, json_option, source_options
from batchline.core.errors import Error
from batchline.report.console import counted, print_json, say

if TYPE_CHECKING:
    from batchline.report.check import Problem


@click.command()
@json_option
@source_options
def check(source: Source, as_json: bool) -> None:
    """Read everything, and list each bad record.

    The exit status is 1 if there is one.
    """
    rows: dict[str | None, int] = {}
    found = _problems(source, rows)
    if as_json:
        listed = [problem._asdict() for problem in found]
        count = len(listed)
        print_json({"ok": not count, "rows": sum(rows.values()), "problems": listed})
    else:
        count = 0
        for problem in found:
            count += 1
            say(f"{problem.split}: {problem.cause}" if problem.split else problem.cause)
        verdict = f"found {counted(count, 'problem')}" if count else "all are good"
        say(f"Checked {counted(sum(rows.values()), 'row')}: {verdict}.", "red" if count else "green")
    sys.exit(1 if count else 0)


def _problems(source: Source, rows: dict[str | None, int]) -> Iterator["Problem"]:
    """A split that cannot be opened is one more problem, unless none can."""
    from batchline.report.check import Problem, problems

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
        rows[split] = len(ds)
        yield from problems(ds, split)
