"""What the page may ask. Each question names rows and fields, and none names a path or holds code."""

import bisect
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from batchline.core.errors import Error, printable, unknown_name
from batchline.core.rows import Rows
from batchline.dataset.parts import Splits
from batchline.report.check import Problem
from batchline.viewer.details import row_details
from batchline.viewer.playback import Player
from batchline.viewer.problems import ProblemSearch
from batchline.viewer.search import RowFilter
from batchline.viewer.split import Json, ViewedSplit

Query = Mapping[str, str]

MOST_CARDS, MOST_DRAWS = 256, 16


class ViewerApi:
    """Answers the page. Each of `QUESTIONS` is a method from a request's query to JSON, which any thread may call."""

    QUESTIONS = ("overview", "split", "classes", "count", "cards", "row", "problems", "problem_cards")

    def __init__(self, splits: Splits, title: str, known_problems: Iterable[Problem]) -> None:
        self.title, self.player = title, Player()
        self.splits = {name or "": ViewedSplit(name, ds) for name, ds in splits.items()}
        self.search = ProblemSearch({own.name: own.original for own in self.splits.values()}, known_problems)

    def overview(self, query: Query) -> Json:
        splits = [{"name": name, "rows": len(split.original)} for name, split in self.splits.items()]
        return {"title": printable(self.title), "splits": splits}

    def split(self, query: Query) -> Json:
        return self._split(query).description()

    def classes(self, query: Query) -> list[Json]:
        return self._split(query).search.balance(query.get("by", ""))

    def count(self, query: Query) -> Json:
        """The rows that pass the filter and, given a `row`, its place among them or None."""
        rows: Any = self._rows(query)
        if "row" not in query:
            return {"count": len(rows)}
        place = bisect.bisect_left(rows, row := self._split(query).checked(_number(query, "row")))
        return {"count": len(rows), "place": place if place < len(rows) and rows[place] == row else None}

    def cards(self, query: Query) -> list[Json]:
        rows, keys = self._rows(query)[_page(query)], _numbers(query, "keys")[:MOST_DRAWS]
        return self._split(query).cards(rows, keys, marked=not query.get("plain"))

    def row(self, query: Query) -> Json:
        split, key = self._split(query), _number(query, "key")
        maker = split.maker(key)
        return row_details(maker.ds, split.checked(_number(query, "row")), key, is_table=maker.is_table)

    def problems(self, query: Query) -> Json:
        return self.search.status()

    def problem_cards(self, query: Query) -> list[Json]:
        group, page = self.search.group(query.get("group", "")), _page(query)
        cards = self._named_cards(group.split, group.rows[page])
        if group.same_as_rows is None:
            return [card | {"cause": self.search.causes.get((group.split, card["row"]))} for card in cards]
        others = self._named_cards(group.same_as_split, group.same_as_rows[page])
        return [card | {"sameAs": other} for card, other in zip(cards, others, strict=True)]

    def problem_ids(self, query: Query) -> bytes:
        return self.search.ids(query.get("group", ""))

    def media(self, query: Query) -> tuple[BinaryIO, str]:
        split, key = self._split(query), _number(query, "key")
        row = split.checked(_number(query, "row"))
        return self.player.open(split.maker(key).ds, query.get("field", ""), row, key, "converted" in query)

    def _named_cards(self, name: str | None, rows: Rows) -> list[Json]:
        split = self.splits[name or ""]
        return [card | {"split": name or "", "id": str(split.original.ids[card["row"]])} for card in split.cards(rows)]

    def _split(self, query: Query) -> ViewedSplit:
        if (name := query.get("split", "")) not in self.splits:
            raise unknown_name("split", name, self.splits)
        return self.splits[name]

    def _rows(self, query: Query) -> Rows | range:
        labels = _numbers(query, "class", least=-(1 << 62))
        wanted = RowFilter(query.get("q", "").strip(), query.get("by", "") if labels else "", labels)
        return self._split(query).search.rows(wanted)


def _numbers(query: Query, name: str, least: int = 0) -> tuple[int, ...]:
    try:
        numbers = tuple(int(text) for text in query.get(name, "").split(",") if text)
        if all(least <= number < 1 << 63 for number in numbers):
            return numbers
    except ValueError:
        pass
    raise Error(f"{name} takes whole numbers{' from 0' * (not least)}, not {query[name]!r:.60}.")


def _number(query: Query, name: str) -> int:
    return (*_numbers(query, name), 0)[0]


def _page(query: Query) -> slice:
    start = _number(query, "start")
    return slice(start, start + min(_number(query, "count"), MOST_CARDS))
