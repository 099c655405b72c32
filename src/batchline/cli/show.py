"""`batchline show`."""

from pathlib import Path
from typing import Annotated

import typer

from batchline.cli.source import Source
from batchline.report.console import say


def show(
    source: Source,
    out: Annotated[Path | None, typer.Option("--out", "--output", "-o", help="Save the sheet as this picture.")] = None,
    count: Annotated[int | None, typer.Option("--count", "--limit", "-n", help="Rows from each split.")] = None,
    columns: Annotated[int | None, typer.Option(help="Pictures side by side.")] = None,
) -> None:
    """Draw a labelled contact sheet, with waveforms for audio. Without -o, it appears in the terminal."""
    from batchline.report import sheet, terminal

    if out is None:
        terminal.print_rows(source.open_all(), count, columns)
    else:
        sheet.show(source.open_all(), out, count=count, columns=columns)
        say(f"Wrote {out}")
