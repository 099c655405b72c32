"""The errors that users see, and helpers for wording them."""

import importlib
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType


class Error(Exception):
    """A failure caused by data or arguments. The message says where, why, and what to do.

    `row` and `field` are set where one value is at fault.

    >>> try:
    ...     bl.open("no-such-file.npy")
    ... except bl.Error:
    ...     print("not opened")
    not opened
    """

    row: int | None = None
    field: str | None = None


class RecordError(Error):
    """One record cannot be read or decoded, though its neighbours may be fine.

    A Loader with `on_error="skip"` passes over such rows. Your own function or Column may raise it, with a message.

    >>> def positive(x):
    ...     if x < 0:
    ...         raise bl.RecordError("it is negative")
    ...     return x
    >>> ds = bl.Dataset({"x": [1, -2, 3]}).map(x=positive)
    >>> bl.Loader(ds, 3, on_error="skip").peek()["_mask"]
    array([ True, False,  True])
    """


class WorkerError(Error):
    """A worker process died. No row is searched for, since that would kill one worker after another."""


class RowIndexError(Error, IndexError):
    """A row number is out of range."""


class UnknownNameError(Error, KeyError):
    """A name is none of the known ones."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes


def unknown_name(what: str, name: object, known: Iterable[str]) -> UnknownNameError:
    """Build the error for a mistyped field, split, format or option, listing the known ones."""
    names = list(known)
    import difflib

    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return UnknownNameError(f"Unknown {what} {name!r}; the known ones are {listed(names) or 'none'}.{hint}")


def listed(values: Iterable[object], most: int = 20) -> str:
    """Quote values for a message, cutting a long list short."""
    items = list(values)
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def whole_number(name: str, value: object, least: int = 0) -> int:
    """Check an argument that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f"This needs {module}, which cannot be imported ({error}). "
            f'Install the extra: pip install "batchline[{extra}]", or pip install ".[{extra}]" in a clone.'
        ) from error


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
