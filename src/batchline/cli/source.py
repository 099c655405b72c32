"""The arguments that say which data a command works on, and how to open it."""

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from batchline.core.errors import Error

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset
    from batchline.opening.survey import Survey

AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def _option(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Opening", show_default=False)


@dataclass
class Source:
    paths: Annotated[list[str], typer.Argument(metavar="PATH", help="Files, a folder, an archive, a glob or a URL.")]
    split: Annotated[str | None, _option("Only this split; otherwise every one.", "NAME")] = None
    format: Annotated[str | None, _option("The format, if the content does not tell.", "NAME")] = None
    fields: Annotated[str | None, _option("Only these fields.", "A,B")] = None
    label: Annotated[str | None, _option("The field that holds the class.", "FIELD")] = None
    classes: Annotated[str | None, _option("Class names in order, or a file with one a line.", "A,B|FILE")] = None
    layout: Annotated[str | None, _option("Fixed-size records, as `label:u1,image:u1[3,32,32]:CHW`.", "TEXT")] = None
    header_bytes: Annotated[int | None, _option("With a layout: bytes before the records.", "N")] = None
    footer_bytes: Annotated[int | None, _option("With a layout: bytes after the records.", "N")] = None
    hop_bytes: Annotated[int | None, _option("With a layout: bytes from one record to the next.", "N")] = None
    tail: Annotated[str | None, _option("With a layout: `drop` ignores a partial last record.", "MODE")] = None
    files: Annotated[list[str] | None, _option("A table's media, as `image=train/{id}.jpg`.", "NAME=PATH")] = None
    fill: Annotated[list[str] | None, _option("What a missing value becomes.", "NAME=VALUE")] = None
    option: Annotated[list[str] | None, _option("Any other option of `bl.open`.", "NAME=VALUE")] = None

    @functools.cached_property
    def survey(self) -> "Survey":
        from batchline.opening.survey import survey

        options = {
            name: getattr(self, name) for name in ("layout", "header_bytes", "footer_bytes", "hop_bytes", "tail")
        }
        options["files"] = _pairs("--files", self.files, str) or None
        options["fill"] = _pairs("--fill", self.fill, _literal) or None
        given = {name: value for name, value in options.items() if value is not None}
        source = self.paths[0] if len(self.paths) == 1 else self.paths
        return survey(source, format=self.format, **given | _pairs("--option", self.option, _literal))

    def split_names(self) -> list[str | None]:
        from batchline.formats.split_names import canonical

        return [canonical(self.split)] if self.split else list(self.survey.splits)

    def open(self, split: str | None) -> "Dataset":
        ds = self.survey.open(split, classes=self._class_names(), label=self.label)
        return ds.select(*_items(self.fields)) if self.fields else ds

    def open_all(self) -> dict[str | None, "Dataset"]:
        return {split: self.open(split) for split in self.split_names()}

    def _class_names(self) -> list[str] | None:
        if self.classes is None:
            return None
        if "," in self.classes:
            return _items(self.classes)
        try:
            return _items(Path(self.classes).read_text("utf-8-sig"), "\n")
        except (OSError, UnicodeError) as error:
            raise Error(f"--classes takes names with commas between, or a UTF-8 file of names: {error}") from error


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer the fields of `Source` in place of the command's first parameter."""
    paths, *options = inspect.signature(Source).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    def run(**arguments: Any) -> None:
        command(
            Source(**{parameter.name: arguments.pop(parameter.name) for parameter in (paths, *options)}), **arguments
        )

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (paths, *own, *options)]
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def _items(text: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _pairs(option: str, texts: list[str] | None, convert: Callable[[str], Any]) -> dict[str, Any]:
    for text in texts or []:
        if "=" not in text:
            raise Error(f"{option} takes NAME=VALUE, not {text!r}.")
    return {name: convert(value) for name, value in (text.split("=", 1) for text in texts or [])}


def _literal(text: str) -> Any:
    """A number, list or the like if it is written as in Python, and otherwise the text itself."""
    try:
        return float(text) if text.lower() == "nan" else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
