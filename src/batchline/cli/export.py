"""`batchline export`."""

import re
from typing import Any

import click

from batchline.cli.source import Source, source_options
from batchline.core.errors import Error
from batchline.report.console import counted, say

TYPES = "png, jpg, webp, wav, idx, npz, tfrecord, recordio, webdataset or parquet"
UNITS = ["", "k", "m", "g", "t"]


@click.command()
@click.option("--to", default="png", metavar="TYPE", help=f"{TYPES}.", show_default=True)
@click.option("--limit", type=int, metavar="N", help="Only the first rows of each split.")
@click.option("--quality", type=int, metavar="1-100", help="For jpg and webp; 90 if left out.")
@click.option("--invert", is_flag=True, help="Swap light and dark.")
@click.option("--shard-size", default="500MB", metavar="SIZE", help="The most that a shard holds.", show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in OUT.")
@source_options
@click.argument("out")
def export(source: Source, out: str, to: str, limit: int | None, shard_size: str, **options: Any) -> None:
    """Write picture or sound files, or a container format.

    OUT is a new or empty folder. It opens again with the same rows, labels and class names.
    """
    from batchline.exporting import api

    shard_bytes = _parse_size(shard_size)
    splits = source.open_all()
    api.export(splits, out, to, limit=limit, shard_size=shard_bytes, **options)
    rows = sum(min(len(ds), limit or len(ds)) for ds in splits.values())
    say(f"Wrote {counted(rows, 'row')} to {out} as {to}")


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise Error(f"--shard-size takes a size such as 500MB or 1GiB, not {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** UNITS.index(match[2] or ""))
