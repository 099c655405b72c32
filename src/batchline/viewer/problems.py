"""The search for bad records and duplicates, which runs behind the page."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchline.core.errors import unknown_name
from batchline.core.rows import Rows
from batchline.dataset.parts import Splits
from batchline.report.check import Inspection, Problem
from batchline.report.duplicates import DuplicateFinder, Matches, id_lines
from batchline.viewer.split import Json, message_of

RELABELLED = "/labels"  # ends the key of a group whose rows are all in another too
KEPT_CAUSES = 10_000  # beyond which a bad row's card gives its own


class ProblemGroup(NamedTuple):
    """Rows of one split that have the same kind of problem. Duplicates come with the rows that they repeat."""

    title: str
    split: str | None
    rows: Rows
    is_serious: bool
    same_as_split: str | None = None
    same_as_rows: Rows | None = None


class _ClosedError(Exception):
    """The viewer was closed during the pass."""


class ProblemSearch:
    """One pass of `check` and of `stats --near-duplicates` over all the splits, which begins when it is first asked.

    `known` are problems of the source as a whole, which may be slow to list.
    """

    def __init__(self, splits: Splits, known: Iterable[Problem] = ()) -> None:
        self.splits, self._known = splits, known
        self.causes: dict[tuple[str | None, int], str] = {}
        self._bad_rows: dict[str | None, list[int]] = {split: [] for split in splits}
        self._duplicates: dict[str, ProblemGroup] = {}
        self._notes: list[str] = []
        self._done, self._state, self._error = 0, "waiting", ""
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="batchline problems", daemon=True)

    def status(self) -> Json:
        """How far the pass has come, and what it has found so far."""
        with self._lock:
            if self._state == "waiting":
                self._state = "reading"
                self._thread.start()
        state = self._state  # before the groups, so that "done" never comes with only some of them
        groups: list[Json] = [
            {"key": key, "title": own.title, "split": own.split, "rows": len(own.rows), "isSerious": own.is_serious}
            | {"isPairs": own.same_as_rows is not None}
            for key, own in self._groups().items()
        ]
        total = sum(map(len, self.splits.values()))
        found = len(self._notes) + sum(own["rows"] for own in groups if not own["key"].endswith(RELABELLED))
        status = {"found": found, "state": state, "error": self._error, "done": self._done, "total": total}
        return status | {"groups": groups, "notes": self._notes[:100], "noteCount": len(self._notes)}

    def group(self, key: str) -> ProblemGroup:
        if key not in (groups := self._groups()):
            raise unknown_name("list of problems", key, groups)
        return groups[key]

    def ids(self, key: str) -> bytes:
        """A text file with the id of each of a group's rows on a line."""
        group = self.group(key)
        return id_lines(self.splits[group.split], group.rows)

    def close(self) -> None:
        """Stop the pass, and wait for the rows that are being read."""
        with self._lock:
            was_running, self._state = self._thread.is_alive(), "closed"
        if was_running:
            self._thread.join()

    def _groups(self) -> dict[str, ProblemGroup]:
        return {
            f"bad/{split or ''}": ProblemGroup("Bad records", split, np.array(rows[:], np.int64), True)
            for split, rows in self._bad_rows.items()
            if rows
        } | self._duplicates

    def _run(self) -> None:
        try:
            finder = self._read()
            self._advance("comparing")
            found = finder.matches(lambda _: self._advance("comparing"))
            groups = [group for matches in found for group in _duplicate_groups(matches)]
            self._duplicates = dict(sorted(groups, key=lambda item: not item[1].is_serious))
            self._advance("done")
        except _ClosedError:
            pass
        except Exception as error:
            self._error, self._state = message_of(error), "failed"

    def _read(self) -> DuplicateFinder:
        finder = DuplicateFinder(self.splits, near=True)

        def on_batch(split: str | None, rows: Rows, batch: Any) -> None:
            self._advance("reading", len(rows))
            finder.add(split, rows, batch)

        inspection = Inspection(on_batch)
        self._notes += [_note(problem) for problem in self._known]
        for split, ds in self.splits.items():
            for problem in inspection.problems(ds, split):
                self._add(problem)
            self._done = inspection.rows
        self._notes += inspection.notes()
        return finder

    def _add(self, problem: Problem) -> None:
        rows = self._bad_rows[problem.split]
        if problem.row is None:
            self._notes.append(_note(problem))
        elif rows[-1:] != [problem.row]:
            if len(self.causes) < KEPT_CAUSES:
                self.causes[problem.split, problem.row] = problem.cause
            rows.append(problem.row)
            self._advance("reading")

    def _advance(self, state: str, rows: int = 0) -> None:
        with self._lock:
            if self._state == "closed":
                raise _ClosedError
            self._state, self._done = state, self._done + rows


def _note(problem: Problem) -> str:
    return f"{problem.split}: {problem.cause}" if problem.split else problem.cause


def _duplicate_groups(matches: Matches) -> Iterator[tuple[str, ProblemGroup]]:
    split, other = matches.split, matches.same_as_split
    title = ("Near-duplicates" if matches.is_near else "Duplicates") + (
        f" of rows in {other}" if other != split else ""
    )
    key = f"{'near' if matches.is_near else 'same'}/{split or ''}/{other or ''}"
    yield key, ProblemGroup(title, split, matches.rows, other != split, other, matches.same_as_rows)
    if (differ := matches.labels_differ).any():
        rows, same_as_rows = matches.rows[differ], matches.same_as_rows[differ]
        yield key + RELABELLED, ProblemGroup(f"{title} with another label", split, rows, True, other, same_as_rows)
