"""The arguments that say which data a command works on, and how to open it."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchline.core.errors import Error

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset
    from batchline.dataset.parts import Splits
    from batchline.opening.catalog import SourceCatalog
    from batchline.report.check import Problem

json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")

_PAIR_FORMS = {"--files": "FIELD=PATH", "--fill": "FIELD=VALUE", "--option": "NAME=VALUE"}
_PARAMETERS = [
    click.argument("paths", nargs=-1, required=True, metavar="PATH..."),
    click.option("--split", metavar="NAME", help="Only this split; otherwise every one."),
    click.option("--format", metavar="NAME", help="The format, if the content does not tell."),
    click.option("--fields", metavar="A,B", help="Only these fields."),
    click.option("--label", metavar="FIELD", help="The field that holds the class."),
    click.option("--classes", metavar="A,B|FILE", help="Class names in order, or a file with one a line."),
    click.option("--layout", metavar="TEXT", help="Fixed-size records, as label:u1,image:u1[3,32,32]:CHW."),
    click.option("--header-bytes", type=int, metavar="N", help="With a layout: bytes before the records."),
    click.option("--footer-bytes", type=int, metavar="N", help="With a layout: bytes after the records."),
    click.option("--hop-bytes", type=int, metavar="N", help="With a layout: bytes from a record to the next."),
    click.option("--tail", metavar="drop", help="With a layout: ignore a partial last record."),
    click.option(
        "--files", multiple=True, metavar=_PAIR_FORMS["--files"], help="A table's media, as image=train/{id}.jpg."
    ),
    click.option("--fill", multiple=True, metavar=_PAIR_FORMS["--fill"], help="What a missing value becomes."),
    click.option("--option", multiple=True, metavar=_PAIR_FORMS["--option"], help="Any other option of bl.open."),
]


@dataclasses.dataclass
class SourceArguments:
    """The paths and options that a command was given, and the datasets that they open."""

    paths: tuple[str, ...]
    split: str | None
    format: str | None
    fields: str | None
    label: str | None
    classes: str | None
    layout: str | None
    header_bytes: int | None
    footer_bytes: int | None
    hop_bytes: int | None
    tail: str | None
    files: tuple[str, ...]
    fill: tuple[str, ...]
    option: tuple[str, ...]

    @functools.cached_property
    def catalog(self) -> "SourceCatalog":
        from batchline.opening.discovery import find_catalog

        options = {
            name: getattr(self, name) for name in ("layout", "header_bytes", "footer_bytes", "hop_bytes", "tail")
        }
        options["files"] = _pairs("--files", self.files, str) or None
        options["fill"] = _pairs("--fill", self.fill, _literal) or None
        given = {name: value for name, value in options.items() if value is not None}
        source = self.paths[0] if len(self.paths) == 1 else self.paths
        return find_catalog(source, format=self.format, **given | _pairs("--option", self.option, _literal))

    def split_names(self) -> list[str | None]:
        return [self.catalog.choose(self.split)[0]] if self.split else self.catalog.split_names

    def open(self, split: str | None) -> "Dataset":
        ds = self.catalog.open(split, classes=self._class_names(), label=self.label)
        return ds.select(*_items(self.fields)) if self.fields else ds

    def open_all(self) -> dict[str | None, "Dataset"]:
        return {split: self.open(split) for split in self.split_names()}

    def open_each(self) -> tuple[dict[str | None, "Dataset"], dict[str | None, Error]]:
        """The splits that open, and the error of each other one. Raises if none opens."""
        opened, failures = {}, {}
        for split in self.split_names():
            try:
                opened[split] = self.open(split)
            except Error as error:
                failures[split] = error
        if not opened:
            raise next(iter(failures.values()))
        return opened, failures

    def problems(self, opened: "Splits", failures: dict[str | None, Error]) -> Iterator["Problem"]:
        """What is wrong with the source and with none of its rows, given the results of `open_each`."""
        from batchline.report.check import Problem, unlisted_media

        yield from (Problem(split, None, None, str(error)) for split, error in failures.items())
        for path in self.catalog.unexplained:
            cause = f"{path} could be data, but is in no row. Open it by its own path, or move it away."
            yield Problem(None, None, None, cause)
        if not (failures or self.split or self.fields):
            for path in unlisted_media(self.catalog, opened.values()):
                cause = "is in no row, since its metadata table does not name it. Add it there, or move it away."
                yield Problem(None, None, None, f"{path} {cause}")

    def _class_names(self) -> list[str] | None:
        if self.classes is None:
            return None
        if "," in self.classes:
            return _items(self.classes)
        try:
            return _items(Path(self.classes).read_text("utf-8-sig"), "\n")
        except (OSError, UnicodeError) as error:
            raise Error(f"--classes takes names with commas between, or a UTF-8 file of names: {error}") from error


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the parameters above, gathered into its first argument."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(
            SourceArguments(*(arguments.pop(field.name) for field in dataclasses.fields(SourceArguments))), **arguments
        )

    decorated: Callable[..., None] = run
    for parameter in reversed(_PARAMETERS):
        decorated = parameter(decorated)
    return decorated


def _items(text: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _pairs(option: str, texts: tuple[str, ...], convert: Callable[[str], Any]) -> dict[str, Any]:
    for text in texts:
        if "=" not in text:
            raise Error(f"{option} takes {_PAIR_FORMS[option]}, not {text!r}.")
    return {name: convert(value) for name, value in (text.split("=", 1) for text in texts)}


def _literal(text: str) -> Any:
    """A number, list or the like if it is written as in Python, and otherwise the text itself."""
    try:
        return float(text) if text.lower() == "nan" else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
