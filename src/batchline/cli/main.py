"""The `batchline` command. Commands import what they need when they run, so that each starts quickly."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from batchline import __version__
from batchline.cli import bench, cache, check, demo, download, export, info, show, stats
from batchline.cli.source import with_source_options
from batchline.core.errors import Error
from batchline.core.text import printable

USAGE_ERROR, INTERRUPTED = 2, 130

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
for command in (info.info, show.show, export.export, check.check, stats.stats, bench.bench):
    app.command()(with_source_options(command))
app.command()(download.download)
app.command()(cache.cache)


@app.callback(invoke_without_command=True)
def batchline(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Look at, check and export a machine-learning dataset where it lies. Start with `batchline demo`."""
    if version:
        print(f"batchline {__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(list(sys.argv[1:] if arguments is None else arguments) or ["--help"], prog_name="batchline")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        sys.exit(1 if stop.code == USAGE_ERROR else stop.code)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        sys.exit(1)
    except Exception as error:
        if os.environ.get("BATCHLINE_TRACEBACK"):
            raise
        print(f"batchline: {printable(_message(error))}", file=sys.stderr)
        sys.exit(1)
    sys.exit(0)


def _message(error: Exception) -> str:
    if isinstance(error, Error | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (BATCHLINE_TRACEBACK=1 shows where it came from)"
