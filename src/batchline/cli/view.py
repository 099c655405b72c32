"""`batchline view`: a dataset in the browser."""

import sys
from contextlib import redirect_stdout

import click

from batchline.cli.source import SourceArguments, source_options
from batchline.core.errors import printable


@click.command()
@click.option("--op", "ops", multiple=True, metavar="OP", help="An op to try, as 'RandomCrop(32)'. Repeat it.")
@click.option("--pipeline", metavar="FILE:NAME", help="Your own function from a Dataset to a Dataset.")
@click.option("--port", default=0, metavar="N", help="The port on this machine; otherwise any free one.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@source_options
def view(source: SourceArguments, ops: tuple[str, ...], pipeline: str | None, port: int, no_browser: bool) -> None:
    """Look through a dataset in the browser: its rows, a pipeline's results, and its problems.

    The address is the first line printed. Ctrl-C stops the server.
    """
    from batchline.core.machine import one_blas_thread
    from batchline.storage.remote.urls import without_credentials
    from batchline.viewer.server import Viewer, title_of

    splits, failures = source.open_each()
    problems = source.problems(splits, failures)
    if ops or pipeline:
        from batchline.cli.pipeline import load_pipeline, with_ops

        with redirect_stdout(sys.stderr):  # what the user's code prints must not come before the address
            prepare = load_pipeline(pipeline)
            splits = {name: with_ops(prepare(ds), list(ops)) for name, ds in splits.items()}
    title = title_of(without_credentials(path) for path in source.paths)
    with one_blas_thread():
        viewer = Viewer(splits, title, port, problems)
        print(viewer.url, flush=True)
        for split, error in failures.items():
            print(printable(f"The split {split} is left out, since it cannot be opened: {error}"), file=sys.stderr)
        if not no_browser:
            viewer.open_browser()
        viewer.wait()
