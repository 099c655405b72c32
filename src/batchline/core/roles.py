"""Which field stands for a row, and what a label is called."""

from collections.abc import Mapping

from batchline.core.field import Field, Kind


def main_field(fields: Mapping[str, Field], kind: Kind) -> str | None:
    """The image, audio or class field with the usual name, or else the first of its kind."""
    names = [name for name, field in fields.items() if field.kind == kind and not (kind == "class" and field.shape)]
    usual = "label" if kind == "class" else kind
    return usual if usual in names else next(iter(names), None)


def class_name(field: Field, label: int) -> str:
    return field.classes[label] if field.classes and 0 <= label < len(field.classes) else str(label)
