"""`batchline show`, `export`, `download` and `cache`: the commands that write or delete files."""

import re
from pathlib import Path
from typing import Any

import click

from batchline.cli.source import SourceArguments, json_option, source_options
from batchline.core.cache_folder import cache_home
from batchline.core.errors import Error, unknown_name
from batchline.report.console import byte_size, counted, print_json, print_table, say

TYPES = "png, jpg, webp, wav, mp4, idx, npz, tfrecord, recordio, webdataset or parquet"

ACTIONS = ("list", "clear")


@click.command()
@click.option("-o", "--out", "--output", metavar="FILE", help="Save the sheet as this picture.")
@click.option("-n", "--count", "--limit", type=int, metavar="N", help="Rows from each split.")
@click.option("--columns", type=int, metavar="N", help="Pictures side by side.")
@source_options
def show(source: SourceArguments, out: str | None, count: int | None, columns: int | None) -> None:
    """Draw a labelled contact sheet.

    Audio appears as waveforms. Without -o, the sheet is drawn in the terminal.
    """
    from batchline.report import sheet, terminal

    if out is None:
        terminal.print_rows(source.open_all(), count, columns)
    else:
        sheet.show(source.open_all(), out, count=count, columns=columns)
        say(f"Wrote {out}")


@click.command()
@click.option("--to", metavar="TYPE", help=f"{TYPES}. If left out: png, or with --keep-names each file's own type.")
@click.option("--resize", metavar="SIZE", help="The shorter side, as in 256, or WIDTHxHEIGHT. Annotations follow.")
@click.option("--keep-names", is_flag=True, help="Give each file the path and name that it has in the source.")
@click.option("--limit", type=int, metavar="N", help="Only the first rows of each split.")
@click.option("--quality", type=int, metavar="1-100", help="For jpg and webp; 90 if left out.")
@click.option("--invert", is_flag=True, help="Swap light and dark.")
@click.option("--shard-size", default="500MB", metavar="SIZE", help="The most that a shard holds.", show_default=True)
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in OUT.")
@source_options
@click.argument("out")
def export(
    source: SourceArguments,
    out: str,
    to: str | None,
    limit: int | None,
    resize: str | None,
    shard_size: str,
    **options: Any,
) -> None:
    """Write picture or sound files, or a container format.

    OUT is a new or empty folder. It opens again with the same rows, labels and class names.
    """
    from batchline.exporting import api
    from batchline.storage.files import parse_size

    shard_bytes = parse_size(shard_size, "--shard-size")
    size = None if resize is None else _picture_size(resize)
    splits = source.open_all()
    api.export(splits, out, to, limit=limit, resize=size, shard_size=shard_bytes, **options)
    rows = sum(min(len(ds), limit or len(ds)) for ds in splits.values())
    keeps_names, kinds = options["keep_names"], {field.kind for ds in splits.values() for field in ds.fields.values()}
    form = "with the source's file names" if keeps_names and not to else f"as {to or 'png'}"
    say(f"Wrote {counted(rows, 'row')} to {out} {form}")
    if keeps_names and size and kinds & {"boxes", "points"}:
        say("The resized boxes and points are in metadata.jsonl. Annotation files that count in pixels no longer fit.")


def _picture_size(text: str) -> int | tuple[int, int]:
    """As `bl.Resize` takes it, which has the height first."""
    match = re.fullmatch(r"([1-9][0-9]{0,8})(?:\s*[xX\u00d7]\s*([1-9][0-9]{0,8}))?", text.strip())
    if not match:
        raise Error(f"--resize takes the shorter side, as in 256, or WIDTHxHEIGHT, as in 640x480, not {text!r:.40}.")
    return (int(match[2]), int(match[1])) if match[2] else int(match[1])


@click.command()
@click.argument("name")
@click.option("-o", "--out", "folder", type=Path, metavar="FOLDER", help="Put it in FOLDER/NAME, not in the cache.")
def download(name: str, folder: Path | None) -> None:
    """Fetch a well-known dataset, and print its path.

    NAME is mnist, fashion-mnist, kmnist, cifar10 or cifar100. Files are checked against their published checksums.
    """
    from batchline.opening import download as downloads

    print(downloads.download(name, folder))


@click.command()
@click.argument("action", default="list", metavar="[list|clear]")
@click.option("--clear", is_flag=True, help="The same as `cache clear`.")
@json_option
def cache(action: str, clear: bool, as_json: bool) -> None:
    """List or clear the cache.

    It holds indexes and unpacked copies, which are built again when needed. Clearing keeps downloaded datasets.
    """
    from batchline.storage import cache as store

    if action not in ACTIONS:
        raise unknown_name("action", action, ACTIONS)
    entries = store.entries()
    size = sum(entry.size for entry in entries)
    if clear := clear or action == "clear":
        store.clear()
    if as_json:
        listed = [{"kind": entry.kind, "source": entry.source, "bytes": entry.size} for entry in entries]
        print_json({"folder": str(cache_home()), "bytes": size, "cleared" if clear else "entries": listed})
    elif clear:
        say(f"Cleared {byte_size(size)} from {cache_home()}")
    else:
        say(f"{cache_home()}: {byte_size(size) if entries else 'no entries'}", "bold")
        print_table([[byte_size(entry.size), entry.kind, entry.source] for entry in entries], numbers=[0])
