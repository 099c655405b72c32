"""From a column of text cells to the numbers that they spell, if they all do."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from batchline.core.errors import Error

# What stands for a missing number. In a column of text, these are text.
NO_NUMBER = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]
SAMPLED_CELLS = 64

_DIGITS = "(0|[1-9][0-9]*)"  # with a leading zero, it is a code
_INTEGER = f"[-+]?{_DIGITS}"
_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'"


def typed(columns: Mapping[str, Any], decimal: str | None, delimiter: str, where: str) -> dict[str, Any]:
    """Each column as numbers or booleans where all its cells are, and else as it is."""
    cells = {name: without(column, NO_NUMBER) for name, column in columns.items()}
    marks = {name: [mark for mark in decimal or ".," if _all_match(cells[name], _decimal(mark))] for name in cells}
    proven = {found[0] for found in marks.values() if len(found) == 1}
    result = {}
    for name, column in cells.items():
        if column.null_count == len(column):
            result[name] = columns[name]
        elif _all_match(column, _INTEGER):
            result[name] = _integers(column) or columns[name]
        elif _all_match(column, "(?i:true|false)"):
            result[name] = pc.equal(pc.utf8_lower(column), "true")
        elif len(marks[name]) == 1:
            result[name] = _decimals(column, marks[name][0]) or columns[name]
        elif marks[name]:
            mark = _likely_mark(column, proven, delimiter, f"The column {name!r} of {where}")
            result[name] = _decimals(column, mark) or columns[name]
        else:
            result[name] = columns[name]
    return result


def without(column: Any, texts: list[str]) -> Any:
    """The column with null in place of these texts."""
    return pc.if_else(pc.is_in(column, pa.array(texts, column.type)), None, column)


def _decimal(mark: str) -> str:
    whole = f"({_DIGITS}|[1-9][0-9]{{0,2}}([{_GROUPING[mark]}{_SPACES}][0-9]{{3}})+)"
    point = re.escape(mark)
    return f"[-+\u2212]?(({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))"


def _likely_mark(column: Any, proven: set[str], delimiter: str, what: str) -> str:
    """The decimal mark of a column such as 1,234 and 5,678, which reads either way."""
    if len(proven) == 1:
        return next(iter(proven))
    doubtful = column.filter(pc.match_substring_regex(column, "[.,]"))
    if not len(doubtful) or (delimiter != ";" and not pc.any(pc.match_substring(doubtful, ",")).as_py()):
        return "."
    raise Error(
        f"{what} holds {doubtful[0].as_py()}, which may have a decimal mark or a thousands separator. "
        'Pass decimal="." or decimal=",".'
    )


def _integers(column: Any) -> Any:
    """None if one is too large, since it is then a code that must not be rounded."""
    try:
        return pc.utf8_ltrim(column, "+").cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _decimals(column: Any, mark: str) -> Any:
    if not _all_match(column, "[-+.0-9eE]*") or mark != ".":
        column = pc.replace_substring_regex(column, f"[{_GROUPING[mark]}{_SPACES}]", "")
        column = pc.replace_substring(pc.replace_substring(column, mark, "."), "\u2212", "-")
    return _integers(column) if _all_match(column, _INTEGER) else column.cast(pa.float64())


def _all_match(column: Any, pattern: str) -> bool:
    parts = column[:SAMPLED_CELLS], column[SAMPLED_CELLS:]  # most columns of text fail at once
    return all(pc.all(pc.match_substring_regex(part, f"^({pattern})$"), min_count=0).as_py() for part in parts)
