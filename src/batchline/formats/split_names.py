"""The words that name splits, and the splits that names of files and folders stand for."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

_SPELLINGS = {
    "train": "train training",
    "val": "val validation valid dev eval",
    "test": "test testing t10k",
    "extra": "extra",
    "unlabeled": "unlabeled unlabelled unsupervised",
}
SPLITS = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
_WORD = re.compile(r"(t10k|[^\W\d_]+|\d+)")
_ANY_SPLIT = re.compile("|".join([*SPLITS, "data_batch"]))
# Where words are run together, as in xtrain, trainset and testImages.
_JOINT = re.compile(rf"(?<![a-z])([xy]?)({'|'.join(SPLITS)})(x|y|set|data|images?|imgs?|labels?|)(?![a-z])")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Words that can stand beside a split's word without making it part of some other name.
_FILLER = re.compile(r"split|set|data|dataset|batch|part|shard|chunk|of|x|y|images?|imgs?|labels?|audio|idx|ubyte|\d+")


def canonical(name: str) -> str:
    """The usual spelling of a split's name: "validation" gives "val". Other names stay as they are."""
    return SPLITS.get(name.lower(), name)


@lru_cache(1024)
def words(name: str) -> Sequence[str]:
    """The words and numbers of a name, in lower case."""
    name = _HUMP.sub(" ", name).lower().replace("data_batch", "train")  # CIFAR-10's word for it
    return tuple(_WORD.findall(_JOINT.sub(r"\1 \2 \3", name)))


def telling_words(name: str) -> list[str]:
    """The words of a name less its numbers and such words as "data" and "part"."""
    return [word for word in words(name) if not _FILLER.fullmatch(word)]


def split_words(name: str) -> list[str]:
    """The words of a name that stand for splits, as they are spelt."""
    if not _ANY_SPLIT.search(name.lower()):  # as for nearly all of many thousand classes
        return []
    return [word for word in words(name) if word in SPLITS]


def split_in(name: str) -> str | None:
    """The split that the last such word in a name stands for: "x_valid" gives "val", and "contest" None."""
    return SPLITS[found[-1]] if (found := split_words(name)) else None


def sole_split(name: str) -> str | None:
    """Like `split_in`, but None for a name that mentions two splits, as "train_val" does."""
    found = {SPLITS[word] for word in split_words(name)}
    return found.pop() if len(found) == 1 else None


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else: "Split-eval" and "train2017", but not "test_tube"."""
    telling = telling_words(name) if split_words(name) else []
    return SPLITS.get(telling[0]) if len(telling) == 1 else None


def name_pattern(name: str) -> str:
    """The same for names that differ only in their numbers and their split."""
    found = words(name.replace("test_batch", "data_batch"))
    return " ".join(word for word in found if word not in SPLITS and not word.isdigit())


def evident_splits(names: Collection[str]) -> dict[str, str]:
    """The names that are plainly a split's, or that have a counterpart, as seg_train has in seg_test."""
    worded = {name: split for name in names if (split := sole_split(name))}
    alike: dict[str, set[str]] = {}
    for name, split in worded.items():
        alike.setdefault(name_pattern(name), set()).add(split)
    return {name: split for name, split in worded.items() if plain_split(name) or len(alike[name_pattern(name)]) > 1}


def usual_names(stored: Iterable[str]) -> dict[str, str]:
    """The name that each of a dataset's splits goes by. Names that would fall together stay as they are stored.

    >>> usual_names(["seg_train", "dev", "holdout"])
    {'seg_train': 'train', 'dev': 'val', 'holdout': 'holdout'}
    >>> usual_names(["training", "dev", "eval"])
    {'training': 'train', 'dev': 'dev', 'eval': 'eval'}
    """
    usual = {name: sole_split(name) or name for name in stored}
    counts = Counter(usual.values())
    if len(counts) == len(usual):
        return usual
    return {name: split if counts[split] == 1 and plain_split(name) else name for name, split in usual.items()}


def in_order(splits: set[str]) -> list[str]:
    """Train, val and test first, and the others by name."""
    return [split for split in _SPELLINGS if split in splits] + sorted(splits - _SPELLINGS.keys())
