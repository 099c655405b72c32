"""From columns of text cells to the numbers that they spell."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from batchline.core.errors import Error

# What stands for a missing number. In a column of text, these are text.
NO_NUMBER = [
    *("NA", "N/A", "n/a", "na", "NaN", "nan", "NULL", "null", "None", "none", "<NA>", "\\N", "?", "-", "--", "\u2014"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"),
]
FEW_WORDS, RARE_SHARE = 3, 0.05  # words among numbers are strays if they have so few spellings, or are so rare
SAMPLED_CELLS = 64

_DIGITS = "(0|[1-9][0-9]*)"  # with a leading zero, it is a code
_INTEGER = f"[-+]?{_DIGITS}"
_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'"


def typed(
    columns: Mapping[str, Any], decimal: str | None, delimiter: str, where: str, classes: Collection[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns that hold numbers or booleans, and the stray words that were taken out of them.

    In the columns that `classes` names in lower case, a word is a name and never a stray.
    """
    cells, marks, strays = {}, {}, {}
    for name, column in columns.items():
        column = without(column, NO_NUMBER)
        if column.null_count == len(column):
            continue
        marks[name] = _marks(column, decimal)
        if not marks[name] and name.lower() not in classes and (is_stray := _strays(column, decimal)):
            strays[name], column = pc.if_else(is_stray, column, None), pc.if_else(is_stray, None, column)
            marks[name] = _marks(column, decimal)
        cells[name] = column
    proven = {found[0] for found in marks.values() if len(found) == 1}
    result = {}
    for name, column in cells.items():
        if _all_match(column, _INTEGER):
            result[name] = _integers(column)
        elif _all_match(column, "(?i:true|false)"):
            result[name] = pc.equal(pc.utf8_lower(column), "true")
        elif len(marks[name]) == 1:
            result[name] = _decimals(column, marks[name][0])
        elif marks[name]:
            result[name] = _decimals(column, _likely_mark(column, proven, delimiter, f"The column {name!r} of {where}"))
    result = {name: column for name, column in result.items() if column is not None}
    return result, {name: words for name, words in strays.items() if name in result}


def without(column: Any, texts: list[str]) -> Any:
    """The column with null in place of these texts."""
    return pc.if_else(pc.is_in(column, pa.array(texts, column.type)), None, column)


def _marks(column: Any, decimal: str | None) -> list[str]:
    """The decimal marks under which every cell is a number."""
    return [mark for mark in decimal or ".," if _all_match(column, _decimal(mark))]


def _strays(column: Any, decimal: str | None) -> Any:
    """Which cells are stray words in a column of numbers. None for a column of text or of codes."""

    def odd_cells(part: Any) -> Any:
        flags = (pc.invert(_matches(part, _decimal(mark))) for mark in decimal or ".,")
        fewest = min(flags, key=lambda each: pc.sum(each).as_py())
        return fewest if pc.mean(fewest).as_py() < 0.5 else None

    if odd_cells(column.drop_null()[:SAMPLED_CELLS]) is None or (is_odd := odd_cells(column)) is None:
        return None
    words = column.filter(is_odd)
    is_few = len(words.unique()) <= FEW_WORDS or len(words) <= RARE_SHARE * len(column)
    return is_odd if is_few and not pc.any(_matches(words, "0[0-9]+")).as_py() else None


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
    return all(pc.all(_matches(part, pattern), min_count=0).as_py() for part in parts)


def _matches(column: Any, pattern: str) -> Any:
    return pc.match_substring_regex(column, f"^({pattern})$")
