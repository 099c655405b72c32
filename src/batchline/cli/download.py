"""`batchline download`."""

from pathlib import Path

import click


@click.command()
@click.argument("name")
@click.option("-o", "--out", "folder", type=Path, metavar="FOLDER", help="Put it in FOLDER/NAME, not in the cache.")
def download(name: str, folder: Path | None) -> None:
    """Fetch a well-known dataset, and print its path.

    NAME is mnist, fashion-mnist, kmnist, cifar10 or cifar100. Files are checked against their published checksums.
    """
    import pooch

    from batchline.opening import download as downloads

    pooch.get_logger().setLevel("WARNING")  # it would announce each file's temporary name
    print(downloads.download(name, folder))
