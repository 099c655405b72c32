"""`batchline download`."""

from pathlib import Path
from typing import Annotated

import typer


def download(
    name: Annotated[str, typer.Argument(metavar="NAME", help="mnist, fashion-mnist, kmnist, cifar10 or cifar100.")],
    folder: Annotated[Path | None, typer.Option("--out", "-o", help="The folder to put it in.")] = None,
) -> None:
    """Fetch a well-known dataset, check it against its published checksums, and print its path."""
    from batchline.opening import download as downloads

    print(downloads.download(name, folder))
