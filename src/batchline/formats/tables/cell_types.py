"""From columns of text cells to the numbers that they spell."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from batchline.formats.tables.delimited_layout import NO_NUMBER
from batchline.formats.tables.flattening import dtype_of, fits_bytes, numbers, text_array, text_spans

FEW_WORDS, RARE_SHARE = 3, 0.05  # words among numbers are strays if they have so few spellings, or are so rare
SAMPLED_CELLS = 64

_DIGITS = "(0|[1-9][0-9]*)"  # with a leading zero, it is a code
_INTEGER = f"[-+]?{_DIGITS}"
_GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'"
_NO_NUMBER = text_array(NO_NUMBER)

# What a column may hold. "exact" allows only integers that are spelt as Python would, and "class" no stray words.
CellRole = Literal["any", "class", "exact", "text"]


class CellType(NamedTuple):
    """How a column's cells are read."""

    dtype: str  # Arrow's name for it
    mark: str = "."
    has_strays: bool = False


@dataclass
class CellTally:
    """What some cells of a column show about its type. Sets and counters are by decimal mark."""

    filled: int = 0
    values: int = 0  # the filled cells that do not stand for a missing number
    booleans: int = 0
    is_text: bool = False
    odd: Counter[str] = field(default_factory=Counter)  # the values that are no numbers
    words: dict[str, set[str]] = field(default_factory=dict)  # a few of those
    fractions: set[str] = field(default_factory=set)
    beyond_int64: set[str] = field(default_factory=set)
    beyond_uint8: set[str] = field(default_factory=set)
    marked: str = ""  # a number with a point or, if there is one, a comma

    def add(self, other: Self) -> None:
        """Count more cells in."""
        self.filled += other.filled
        self.values += other.values
        self.booleans += other.booleans
        self.is_text |= other.is_text
        self.odd += other.odd
        for mark, words in other.words.items():
            if len(known := self.words.setdefault(mark, set())) <= FEW_WORDS:
                known |= words
        self.fractions |= other.fractions
        self.beyond_int64 |= other.beyond_int64
        self.beyond_uint8 |= other.beyond_uint8
        self.marked = self.marked if "," in self.marked else other.marked or self.marked

    def fitting_marks(self, marks: str, role: CellRole) -> str:
        """Those of `marks` under which the column is one of numbers."""
        fewest = min(self.odd[mark] for mark in marks)
        if self.is_text or 2 * fewest >= self.values or (fewest and role != "any"):
            return ""
        best = [mark for mark in marks if self.odd[mark] == fewest]
        is_rare = fewest <= RARE_SHARE * self.values
        return "".join(mark for mark in best if is_rare or len(self.words.get(mark, ())) <= FEW_WORDS)

    def cell_type(self, mark: str) -> CellType:
        """The column's type under a fitting mark, or under "" if there is none."""
        if mark in self.fractions or (mark and mark not in self.beyond_int64):
            return CellType("float64" if mark in self.fractions else "int64", mark, self.odd[mark] > 0)
        if not self.filled:
            return CellType("null")
        return CellType("bool" if 0 < self.booleans == self.values and not self.is_text else "string")


class TextCells:
    """One block of a column: its `tally`, and its cells in whichever type the whole column turns out to have.

    `cells` are strings, with null for an empty one. The first of a column's cells can show that it is text.
    """

    def __init__(self, cells: Any, marks: str, role: CellRole, is_first: bool) -> None:
        self.cells, self.tally = cells, CellTally(filled=len(cells) - cells.null_count)
        self.numbers: dict[str, Any] = {}
        self.strays: dict[str, Any] = {}
        if role == "text" or (role == "exact" and not _all_match(cells, "0|-?[1-9][0-9]*")):
            self.tally.is_text = True
            return
        is_missing = pc.is_in(cells, _NO_NUMBER)
        self.values = values = pc.if_else(is_missing, None, cells) if is_missing.true_count else cells
        self.tally.values = count = len(values) - values.null_count
        if not count:
            return
        sample = (values.drop_null() if values.null_count else values)[:SAMPLED_CELLS]
        if self._read_plain(sample, marks):
            return
        if _all_match(values, "(?i:true|false)"):
            self.tally.booleans, self.tally.is_text = count, False
        if is_first and not any(2 * _matches(sample, _decimal(mark)).true_count > len(sample) for mark in marks):
            self.tally.is_text, self.tally.odd = not self.tally.booleans, Counter(dict.fromkeys(marks, count))
            return
        for mark in marks:
            self._read_under(mark)

    def typed(self, kind: CellType) -> tuple[Any, Any]:
        """The cells as `kind`, and the stray words that were taken out of them."""
        nothing = pa.nulls(len(self.cells), pa.string())
        if kind.dtype == "string":
            return self.cells, nothing
        if kind.dtype == "bool":
            return pc.equal(pc.utf8_lower(self.values), "true"), nothing
        if kind.mark not in self.numbers:
            return pa.nulls(len(self.cells), kind.dtype), nothing
        return self.numbers[kind.mark].cast(kind.dtype, safe=False), self.strays.get(kind.mark, nothing)

    def _read_plain(self, sample: Any, marks: str) -> bool:
        """Read numbers as programs write them, which Arrow does ten times faster than it matches patterns."""
        texts, values = sample.to_pylist(), self.values
        is_whole = all(text.removeprefix("-").isdecimal() for text in texts)
        if not is_whole and ("." not in marks or not _PLAIN.fullmatch(" ".join(texts))):
            return False
        with suppress(pa.ArrowInvalid):
            parsed = values.cast(pa.int64() if is_whole else pa.float64())
            if _has_leading_zero(values) or not (is_whole or pc.all(pc.is_finite(parsed)).as_py()):
                return False
            if is_whole:
                self._keep(marks, parsed)
            elif "," in marks and 2 * sum(bool(_EITHER_WAY.fullmatch(text)) for text in texts) > len(texts):
                return False
            else:
                self._keep(".", parsed)
                self.tally.odd[","] = self.tally.values
            return True
        return False

    def _read_under(self, mark: str) -> None:
        tally, values = self.tally, self.values
        is_odd = pc.invert(_matches(values, _decimal(mark)))
        if len(words := values.filter(is_odd)):
            tally.odd[mark], tally.words[mark] = len(words), set(words.unique()[: FEW_WORDS + 1].to_pylist())
            tally.is_text |= bool(_matches(words, "0[0-9]+").true_count)
            self.strays[mark], values = pc.if_else(is_odd, values, None), pc.if_else(is_odd, None, values)
        for sign in ",.":
            if "," not in tally.marked and len(marked := values.filter(pc.match_substring(values, sign))):
                tally.marked = marked[0].as_py()
        values = pc.replace_substring_regex(values, f"^\\+|[{_GROUPING[mark]}{_SPACES}]", "")
        values = pc.replace_substring(pc.replace_substring(values, mark, "."), "\u2212", "-")
        if not _all_match(values, _INTEGER):
            self._keep(mark, values.cast(pa.float64()))
            return
        try:
            self._keep(mark, values.cast(pa.int64()))
        except pa.ArrowInvalid:  # codes that must not be rounded, unless other blocks have fractions
            self.numbers[mark] = values.cast(pa.float64())
            tally.beyond_int64.add(mark)

    def _keep(self, marks: str, parsed: Any) -> None:
        self.numbers |= dict.fromkeys(marks, parsed)
        note_range(
            self.tally,
            marks,
            numbers(parsed.drop_null() if parsed.null_count else parsed, dtype_of(parsed.type) or float),
        )


_PLAIN = re.compile(r"(?=.*[.eE])[-+.0-9eE ]+")
_EITHER_WAY = re.compile(r"-?(\d+([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+)")  # numbers under both decimal marks


def note_range(tally: CellTally, marks: Collection[str], values: NDArray[Any]) -> None:
    """Note which dtypes can hold numbers that were read under these marks."""
    if values.dtype.kind == "f":
        tally.fractions.update(marks)
    if not (fits_bytes(values[:SAMPLED_CELLS]) and fits_bytes(values)):
        tally.beyond_uint8.update(marks)


def _has_leading_zero(cells: Any) -> bool:
    """Whether a number is spelt as 007 or 0x7 is."""
    data, starts, ends = text_spans(cells)
    starts = starts + (data.take(starts, mode="clip") < ord("."))  # past a sign
    zeros = starts[(data.take(starts, mode="clip") == ord("0")) & (ends - starts > 1)]
    following = data[zeros + 1]
    return bool(((following != ord(".")) & (following | 32 != ord("e"))).any())


def _decimal(mark: str) -> str:
    whole = f"({_DIGITS}|[1-9][0-9]{{0,2}}([{_GROUPING[mark]}{_SPACES}][0-9]{{3}})+)"
    point = re.escape(mark)
    return f"[-+\u2212]?(({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))"


def _all_match(column: Any, pattern: str) -> bool:
    parts = column[:SAMPLED_CELLS], column[SAMPLED_CELLS:]  # most columns of text fail at once
    return not any(_matches(part, pattern).false_count for part in parts)


def _matches(column: Any, pattern: str) -> Any:
    return pc.match_substring_regex(column, f"^({pattern})$")
