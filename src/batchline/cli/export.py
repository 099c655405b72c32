"""`batchline export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from batchline.cli.source import Source
from batchline.core.errors import Error
from batchline.report.console import counted, say

UNITS = ["", "k", "m", "g", "t"]


def export(
    source: Source,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new or empty folder.")],
    to: Annotated[
        str,
        typer.Option(metavar="TYPE", help="png, jpg, webp, wav, idx, npz, tfrecord, recordio, webdataset, parquet."),
    ] = "png",
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first rows of each split.")] = None,
    quality: Annotated[int | None, typer.Option(metavar="1-100", help="For jpg and webp; 90 if left out.")] = None,
    invert: Annotated[bool, typer.Option("--invert", help="Swap light and dark.")] = False,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="The most that one shard holds.")] = "500MB",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export in OUT.")] = False,
) -> None:
    """Write a dataset as picture or sound files in a folder a class, or in a container format."""
    from batchline.exporting import api

    shard_bytes = _parse_size(shard_size)
    splits = source.open_all()
    api.export(
        splits, out, to, limit=limit, quality=quality, invert=invert, shard_size=shard_bytes, overwrite=overwrite
    )
    rows = sum(min(len(ds), limit or len(ds)) for ds in splits.values())
    say(f"Wrote {counted(rows, 'row')} to {out} as {to}")


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise Error(f"--shard-size takes a size such as 500MB or 1GiB, not {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** UNITS.index(match[2] or ""))
