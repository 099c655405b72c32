"""Folder names for classes and splits, whose own names come from data."""

import re
import unicodedata
from collections.abc import Sequence

from batchline.formats import description

METADATA = "metadata.jsonl"
LONGEST_BYTES = 120

_UNSAFE = re.compile(r'[/\\:*?"<>|]|^[. ]|[. ]$')
_RESERVED = (
    *(METADATA, "metadata.csv", description.NAME, description.UNFINISHED, "__macosx", "__pycache__"),
    *("con", "prn", "aux", "nul", *(f"{port}{number}" for port in ("com", "lpt") for number in range(1, 10))),
)


def folder_names(names: Sequence[str]) -> list[str]:
    """A visible folder of its own for each name, also where letter case is ignored. Harmless names are kept."""
    folders = [_plain(name) for name in names]
    taken = set(_RESERVED)
    for position in sorted(range(len(names)), key=lambda position: folders[position] != names[position]):
        while _key(folders[position]) in taken:
            folders[position] += f"~{position}"
        taken.add(_key(folders[position]))
    return folders


def _plain(name: str) -> str:
    visible = "".join(character if character.isprintable() else "_" for character in name)
    return _UNSAFE.sub("_", visible.encode()[:LONGEST_BYTES].decode(errors="ignore")) or "_"


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
