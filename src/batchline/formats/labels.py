"""Class names, and the numbers that stand for them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import class_field
from batchline.core.memory import ArrayColumn

LARGEST_NAMED_NUMBER = 1 << 20
MOST_TYPED_CLASSES = 256


def is_integer(name: str) -> bool:
    """Whether a name is a whole number that int64 can hold."""
    return re.fullmatch("-?[0-9]{1,18}", name) is not None


def plain_spelling(name: str) -> str:
    """The same for names that differ only in letter case, spacing, a full stop or Unicode form."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip().removesuffix(".")
    return plain if len(plain) > 1 else name


def refuse_twin_spellings(names: Collection[str]) -> None:
    """A typed "Cat" beside "cat" would be a class of its own. Single letters and vocabularies do differ so."""
    seen: dict[str, str] = {}
    for name in sorted(names) if len(names) <= MOST_TYPED_CLASSES else ():
        if (twin := seen.setdefault(plain_spelling(name), name)) != name:
            raise Error(
                f"The labels {twin!a} and {name!a} differ only in letter case, spacing, a full stop or Unicode form. "
                "Spell them alike or, if they are two classes, list every class in classes=."
            )


def shared_classes(own: Collection[str], others: Iterable[Collection[str]]) -> set[str]:
    """A split's classes, with those of every split that shares one with it, directly or through a third."""
    found = set(own)
    waiting = [each for each in others if not found.issuperset(each)]
    # "Dog" and "dog" count as shared, so that they meet and are refused.
    spellings = set(map(plain_spelling, found)) if waiting else set()
    while sharing := [each for each in waiting if not spellings.isdisjoint(map(plain_spelling, each))]:
        waiting = [each for each in waiting if each not in sharing]
        found.update(*sharing)
        spellings = set(map(plain_spelling, found))
    return found


def numbering(names: Iterable[str]) -> tuple[dict[str, int], list[str] | None]:
    """Each name's label, and the list of classes.

    Names are numbered in string order, but all-integer names keep their numbers. If those are negative or
    huge, no list can be indexed by them, and there is none.
    """
    ordered = sorted(set(names))
    if ordered and all(map(is_integer, ordered)):
        by_number = {int(name): name for name in ordered}
        if len(by_number) == len(ordered):  # unlike "7" beside "007"
            labels = {name: number for number, name in by_number.items()}
            if min(by_number) < 0 or max(by_number) > max(LARGEST_NAMED_NUMBER, 2 * len(ordered)):
                return labels, None
            return labels, [by_number.get(number, str(number)) for number in range(max(by_number) + 1)]
    return {name: number for number, name in enumerate(ordered)}, ordered


def class_column(names: Sequence[str], codes: NDArray[Any]) -> Column:
    """The labels of rows whose class is `names[codes[row]]`. `names` holds those of every split, in any order."""
    labels, classes = numbering(names)
    return class_labels(np.array([labels[name] for name in names], np.int64)[codes], classes)


def class_labels(labels: Sequence[int] | NDArray[Any], classes: list[str] | None) -> Column:
    """A class column of these numbers."""
    return ArrayColumn(np.asarray(labels, np.int64), class_field(classes))
