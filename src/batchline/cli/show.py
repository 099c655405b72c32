"""`batchline show`."""

import click

from batchline.cli.source import Source, source_options
from batchline.report.console import say


@click.command()
@click.option("-o", "--out", "--output", metavar="FILE", help="Save the sheet as this picture.")
@click.option("-n", "--count", "--limit", type=int, metavar="N", help="Rows from each split.")
@click.option("--columns", type=int, metavar="N", help="Pictures side by side.")
@source_options
def show(source: Source, out: str | None, count: int | None, columns: int | None) -> None:
    """Draw a labelled contact sheet.

    Audio appears as waveforms. Without -o, the sheet is drawn in the terminal.
    """
    from batchline.report import sheet, terminal

    if out is None:
        terminal.print_rows(source.open_all(), count, columns)
    else:
        sheet.show(source.open_all(), out, count=count, columns=columns)
        say(f"Wrote {out}")
