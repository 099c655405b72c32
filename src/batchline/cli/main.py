"""The `batchline` command. Commands import what they need when they run, so that each starts quickly."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from batchline import __version__
from batchline.cli.demo import demo
from batchline.cli.info import check, info
from batchline.cli.measure import bench, stats
from batchline.cli.view import view
from batchline.cli.write import cache, download, export, show
from batchline.core.errors import Error, printable
from batchline.core.system import is_closed_pipe

INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order that a newcomer needs them


@click.group(
    cls=_Commands,
    commands=[demo, info, view, show, export, check, stats, bench, download, cache],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, message="batchline %(version)s")
def commands() -> None:
    """Look at, check and export a machine-learning dataset where it lies. Start with `batchline demo`."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run one command, and turn whatever goes wrong into a message and an exit status."""
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # closed, as by `>&-`
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        try:
            sys.exit(commands.main(words or ["--help"], "batchline", standalone_mode=False))
        finally:
            sys.stdout.flush()
    except (KeyboardInterrupt, click.Abort):
        # CPython counts an interrupt that left an `exec` of text, as in making a dataclass, as unhandled even once it
        # is caught. `python -m` would then die by the signal. The next such `exec` makes it forget.
        exec("")
        sys.exit(INTERRUPTED)
    except Exception as error:
        if is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
            sys.exit(1)
        if os.environ.get("BATCHLINE_TRACEBACK"):
            raise
        print(f"batchline: {printable(_message(error))}", file=sys.stderr)
        sys.exit(1)


def _message(error: Exception) -> str:
    if isinstance(error, click.UsageError):
        return f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'batchline'} --help`."
    if isinstance(error, Error | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (BATCHLINE_TRACEBACK=1 shows where it came from)"
