"""The words that name splits."""

import re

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


def canonical(name: str) -> str:
    """The usual spelling of a split's name: "validation" gives "val". Other names stay as they are."""
    return SPLITS.get(name.lower(), name)


def split_in(name: str) -> str | None:
    """The split that the last such word in a name stands for: "x_valid" gives "val", and "contest" None."""
    if not _ANY_SPLIT.search(name.lower()):  # as for nearly all of many thousand classes
        return None
    return next((SPLITS[word] for word in reversed(words(name)) if word in SPLITS), None)


def words(name: str) -> list[str]:
    name = _HUMP.sub(" ", name).lower().replace("data_batch", "train")  # CIFAR-10's word for it
    return _WORD.findall(_JOINT.sub(r"\1 \2 \3", name))


def in_order(splits: set[str]) -> list[str]:
    """Train, val and test first, and the others by name."""
    return [split for split in _SPELLINGS if split in splits] + sorted(splits - _SPELLINGS.keys())
