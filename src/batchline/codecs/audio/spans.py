"""Rows that are spans of longer recordings, as manifests and Kaldi's segments give them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from batchline.codecs.audio.clips import ChooseExcerpts, Clip, ClipColumn, read_clips, read_rates, whole_clips
from batchline.core.column import Column
from batchline.core.errors import RecordError
from batchline.core.hashing import digest
from batchline.core.rows import Keys, Rows

ROUNDING_SECONDS = 0.01  # by which a span's end may pass its file's, as manifests round their times


def audio_spans(column: Column, starts: ArrayLike, ends: ArrayLike, overshoot: float = ROUNDING_SECONDS) -> Column:
    """Each row of stored audio, cut from its start to its end in seconds. An end of NaN is the end of the file.

    An end up to `overshoot` seconds past the file's is moved there. Any other span outside its file is a bad record.
    """
    return _AudioSpans(column, np.stack([starts, ends], axis=1, dtype=np.float64), overshoot)


class _AudioSpans(ClipColumn):
    def __init__(self, column: Column, seconds: NDArray[np.float64], overshoot: float) -> None:
        super().__init__([column], column.field.replace(shape=(None, *column.field.shape[1:])))
        self.seconds, self.overshoot = seconds, overshoot

    def clips(self, rows: Rows, keys: Keys) -> Iterator[Clip]:
        return self.excerpts(rows, keys, whole_clips)

    def excerpts(self, rows: Rows, keys: Keys, choose: ChooseExcerpts) -> Iterator[Clip]:
        outside: dict[int, int] = {}  # the length of each file that lacks its span, by slot

        def choose_in_files(slots: Rows, totals: Rows, rates: Rows) -> tuple[Rows, Rows]:
            starts, ends = self._frames(rows[slots], rates, totals)
            outside.update(zip(slots[starts == ends].tolist(), totals[starts == ends].tolist(), strict=True))
            firsts, lasts = choose(slots, ends - starts, rates)
            return starts + firsts, starts + lasts

        for slot, clip in enumerate(read_clips(self.inputs[0], rows, keys, choose_in_files)):
            if slot in outside:
                start, end = self.seconds[rows[slot]]
                raise RecordError(
                    f"{clip.where()} is {outside[slot] / clip.rate:g} s long, and has no span from {start:g} s to "
                    f"{'its end' if np.isnan(end) else f'{end:g} s'}. Correct the times, or remove the row."
                )
            yield clip

    def rates(self, rows: Rows, keys: Keys) -> Rows:
        return read_rates(self.inputs[0], rows, keys)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        first, last = self._frames(rows, self.rates(rows, keys), self.inputs[0].lengths(rows, keys))
        return last - first

    def _frames(self, rows: Rows, rates: Rows, totals: Rows) -> tuple[Rows, Rows]:
        """Where each span begins and ends. Both are 0 for one that is not in its file."""
        starts, ends = self.seconds[rows].T
        with np.errstate(invalid="ignore", over="ignore"):
            first, last = np.rint(starts * rates), np.where(np.isnan(ends), totals, np.rint(ends * rates))
            is_inside = (first >= 0) & (first < np.minimum(last, totals)) & (last <= totals + self.overshoot * rates)
        first, last = np.where(is_inside, [first, np.minimum(last, totals)], 0).astype(np.int64)
        return first, last

    def _digest(self, inputs: list[str]) -> str:
        return digest(inputs[0], self.seconds)
