"""Folders that are no classes, but parts of each sample or whole datasets."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from batchline.core.errors import Error, listed
from batchline.formats.detection import suffix_of
from batchline.formats.file_index import ListedRun, paths_of
from batchline.formats.split_names import name_pattern, split_words, telling_words, words
from batchline.opening.sources import Advisor, ExpandedSource
from batchline.opening.splitting import VERSION, MediaSplit, are_serial_numbers
from batchline.opening.twins import COPY_MARK
from batchline.storage.trees import common_folder

MOST_ROLES = 8

# Folders that say what their files are, and not what they show.
MEDIA_FOLDER = re.compile(r"(jpeg|png|rgb|original|raw)?[-_ ]?(images?|imgs?)|wavs?|clips|audios?|videos?|leftimg8bit")
_ROLE_FOLDER = re.compile(
    r"((?!no|with)\w*[-_ ])?(masks?|labels?|annotations?|annots?|gt|gtfine|ground[-_ ]?truths?|seg\w*|trimaps?|"
    r"depths?|normals|inputs?|targets?|outputs?|noisy|clean|blur|sharp|lr|hr|low|high|left|right|rgb|mix(ture)?)"
)
_VIEWS = {"left", "right"}  # inside a class, each is a sample of it
_COPY_WORDS = {"aug", "augmented", "processed", "preprocessed", "resized", "cropped", "backup", "copy"}
_ANNOTATION_WORDS = {"mask", "masks", "label", "labels", "gt", "annotation", "annotations", "annot"}

FolderPaths = Mapping[str, tuple[str, ...]]
RunsByName = Mapping[str, list[ListedRun]]


def are_classes(advisor: Advisor, split: MediaSplit, paths: FolderPaths, depth: int) -> bool:
    """Whether the folders at `depth` can be classes. Roles and datasets raise, unless a glob or a list chose them."""
    if (refusal := _refusal(split, paths, depth)) and advisor.source.is_whole:
        raise refusal(advisor)
    return refusal is None


def _refusal(split: MediaSplit, paths: FolderPaths, depth: int) -> Callable[[Advisor], Error] | None:
    """The error is made only when it is raised, since its advice takes trial opens."""
    inside = _by_folder(split.media, paths, depth)
    if len(inside) < 2:
        return None
    if _are_roles(inside):
        return lambda advisor: _roles_error(advisor, inside)
    below = {
        name: {step for run in runs for step in paths[run.folder][depth + 1 : depth + 2]}
        for name, runs in inside.items()
    }
    places = [split.places[run.folder] for run in split.media]
    is_above_split = any(place.above and place.below for place in places) and len({p.above for p in places}) > 1
    are_datasets = (is_above_split and all(len(own) > 1 for own in below.values())) or _are_datasets(below)
    inner = [name.lower() for name in next(iter(below.values()))]
    role_names = set(filter(_ROLE_FOLDER.fullmatch, inner))
    has_roles = role_names and (any(map(MEDIA_FOLDER.fullmatch, inner)) or not role_names <= _VIEWS)
    if (has_roles or are_datasets) and _are_roles(roles := _by_folder(split.media, paths, depth + 1)):
        return lambda advisor: _roles_error(advisor, roles, is_in_classes=True)
    return (lambda advisor: _datasets_error(advisor, inside)) if are_datasets else None


def _by_folder(media: Sequence[ListedRun], paths: FolderPaths, depth: int) -> RunsByName:
    found: dict[str, list[ListedRun]] = {}
    for run in media:
        if len(path := paths[run.folder]) > depth:
            found.setdefault(path[depth], []).append(run)
    return found


def _are_roles(inside: RunsByName) -> bool:
    """Whether the folders hold different parts of the same samples."""
    if not 1 < len(inside) <= MOST_ROLES:
        return False
    names = [name.lower() for name in inside]
    if any(map(MEDIA_FOLDER.fullmatch, names)) or _are_named_after_one(inside):
        return True
    if len({sum(run.length for run in runs) for runs in inside.values()}) > 1:
        return False
    ends = [[runs[0].first, runs[-1].last] for runs in inside.values()]
    # Classes often number their files alike, but then also in one file type.
    types = [set(map(suffix_of, own)) for own in ends]
    is_retyped = len(set(ends[0])) > 1 and all(types[0].isdisjoint(other) for other in types[1:])
    if not is_retyped and not all(map(_ROLE_FOLDER.fullmatch, names)):
        return False
    stems = [_stems(runs) for runs in inside.values()]
    if len(stems[0]) > 1 and len({frozenset(_ids(own)) for own in stems}) == 1:
        return True
    return all(_is_named_alike(_stem(path), stems[0]) for own in ends[1:] for path in own)


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _stems(runs: Sequence[ListedRun]) -> list[str]:
    return list(map(_stem, paths_of(runs).all()))


def _is_named_alike(own: str, stems: list[str]) -> bool:
    """Whether a file is named after one of `stems`, or one of them after it, as 7_mask.png is after 7.jpg."""
    return any(stem == own or own.startswith(f"{stem}_") or stem.startswith(f"{own}_") for stem in stems)


def _affixes(stems: Sequence[str]) -> tuple[str, str]:
    """The text before and after the part in which the names differ. Numbers are not cut."""
    start = posixpath.commonprefix(stems).rstrip("0123456789")
    end = posixpath.commonprefix([stem[len(start) :][::-1] for stem in stems])[::-1]
    return start, end.lstrip("0123456789")


def _ids(stems: Sequence[str]) -> set[str]:
    start, end = _affixes(stems)
    return {stem[len(start) : len(stem) - len(end)] for stem in stems}


def _are_named_after_one(inside: RunsByName) -> bool:
    """Whether the other folders repeat all the names in one with something added, as 0001x2.png does 0001.png."""
    firsts = {name: _stem(runs[0].first) for name, runs in inside.items()}
    base = min(firsts, key=lambda name: len(firsts[name]))
    count = sum(run.length for run in inside[base])
    others = {name: runs for name, runs in inside.items() if name != base}
    if count < 2 or any(sum(run.length for run in runs) % count for runs in others.values()):
        return False
    if all(len(first) == len(firsts[base]) for first in firsts.values()):
        return False
    stems, is_extended = _stems(inside[base]), False
    (start, end), ids = _affixes(stems), _ids(stems)
    for name, runs in others.items():
        for part in [runs] if sum(run.length for run in runs) == count else ([run] for run in runs):
            before, after = _affixes(own := _stems(part))
            if _ids(own) != ids or not (before.endswith(start) and after.startswith(end)):
                return False
            # A class often puts its own name, or its first letters, before the numbers.
            added = before.removesuffix(start).strip("-_. ").lower()
            is_class_name = name.lower().startswith(added) and not _ROLE_FOLDER.fullmatch(name.lower())
            is_extended |= after != end or (bool(added) and not is_class_name)
    return is_extended


def _are_datasets(below: Mapping[str, set[str]]) -> bool:
    """Whether the folders are copies, or repeat one set of classes. `below` has the folders in each."""
    if any(COPY_MARK.sub("", name) in below for name in below if COPY_MARK.search(name)):
        return True
    if any(len(names & below.keys()) > 1 for names in below.values()):  # a copy of the classes, among them
        return True
    if all(map(VERSION.fullmatch, below)):
        return all(len(names) > 1 for names in below.values())
    inner = sorted(({name.casefold() for name in names} for names in below.values() if names), key=len, reverse=True)
    if len(inner) < 2 or 2 * len(inner) <= len(below) or all(len(names & inner[0]) < 2 for names in inner[1:]):
        return False
    if len(below) > MOST_ROLES:  # so many are classes that share speakers or scenes, unless none differs
        is_repeated = len(inner) == len(below) and all(names == inner[0] for names in inner)
    else:
        is_repeated = all(2 * len(names & inner[0]) > len(names) for names in inner)
    if not is_repeated:
        return False
    if len(below) <= MOST_ROLES and (_are_class_numbers(inner) or any(_COPY_WORDS & {*words(n)} for n in below)):
        return True
    if _are_numbered_classes(below):
        return False
    # Numbered folders are a class's videos or speakers, unless those around them cannot be classes.
    shortest = min(below, key=len)
    are_variants = all(re.match(rf"{re.escape(shortest)}(?![a-z])", name) for name in below)
    are_nameless = not any(name.isdigit() or len(name) == 1 or telling_words(name) for name in below)
    return len(set(map(name_pattern, inner[0]))) > 1 or are_nameless or (are_variants and not shortest.isdigit())


def _are_class_numbers(inner: Sequence[set[str]]) -> bool:
    """Whether each set is 0 to n, or the first and largest is the ten digits. Counts of videos would differ."""
    counts_from_zero = inner[0] == set(map(str, range(len(inner[0]))))
    return counts_from_zero and (len(inner[0]) == 10 or all(names == inner[0] for names in inner))


def _are_numbered_classes(names: Collection[str]) -> bool:
    """True for id01 and id02, or 0 and 1. False for dataset1 and dataset2, or 128px and 256px."""
    numbers = [re.findall(r"\d+", name) for name in names]
    if len(set(map(name_pattern, names))) > 1 or not all(numbers):
        return False
    are_named = all(name.isdigit() or telling_words(name) for name in names)
    return are_named and (len(names) > MOST_ROLES or are_serial_numbers([own[-1] for own in numbers]))


def _roles_error(advisor: Advisor, inside: RunsByName, is_in_classes: bool = False) -> Error:
    together = advisor.first(_joining_calls(advisor.source, inside, is_in_classes))
    homes = [_folder_named(name, runs[0]) for name, runs in inside.items()]
    if is_in_classes:
        homes = [posixpath.join(posixpath.dirname(posixpath.dirname(home)), "*", home.split("/")[-1]) for home in homes]
    return advisor.refusal(
        f"The folders {listed(inside)} of {advisor.source.name} seem to hold different parts of each sample.",
        {"Put them together": together} if together else {"Their names do not pair up. Open one": advisor.each(homes)},
        "If every file is a sample of its outer folder's class" if is_in_classes else "If they are classes",
    )


def roles_in_classes(advisor: Advisor, media: Sequence[ListedRun]) -> str | None:
    """The call that joins such folders as cat/images/ and cat/masks/, and labels them by the folder around them."""
    inside = _by_folder(media, {run.folder: tuple(run.folder.split("/")[-2:-1]) for run in media}, 0)
    return advisor.first(_joining_calls(advisor.source, inside, True)) if _are_roles(inside) else None


def _datasets_error(advisor: Advisor, inside: RunsByName) -> Error:
    source, (name, runs) = advisor.source, next(iter(inside.items()))
    depth = runs[0].folder[len(_folder_named(name, runs[0])) :].count("/") - 1
    template = "{folder}/" + "{label}/" * bool(depth) + "*/" * (depth - 1) + "{name}.*"
    return advisor.refusal(
        f"The folders {listed(inside)} of {source.name} seem to be datasets, or copies of one, and not classes.",
        {
            "Open one": advisor.each([_folder_named(name, runs[0]) for name, runs in inside.items()]),
            "To add them up": advisor.attempt(source.name, files={runs[0].kind: template}),
        },
        "If they are classes",
    )


def _folder_named(name: str, run: ListedRun) -> str:
    steps = run.folder.split("/")
    return "/".join(steps[: steps.index(name) + 1])


def _joining_calls(
    source: ExpandedSource, inside: RunsByName, is_in_classes: bool = False
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Templates that may join the folders: in the whole source, in the folder around them, and in them alone."""
    stems = [_stems(runs) for runs in inside.values()]
    key = min((own[0] for own in stems), key=len)
    affixes = list(map(_affixes, stems))
    shared = posixpath.commonprefix([start for start, _ in affixes])
    guesses = [
        [own[0].replace(key, "{id}", 1) if key in own[0] else "{id}" for own in stems],
        [f"{start.removeprefix(shared)}{{id}}{end}" for start, end in affixes],
    ]
    around = common_folder([run.folder for runs in inside.values() for run in runs])
    for location in (source.name, source.below(around), source.below(f"{around}{{{','.join(inside)}}}")):
        for patterns in guesses:
            yield location, {"files": _templates(inside, patterns, "{label}/" * is_in_classes)}


def _templates(inside: RunsByName, patterns: Sequence[str], above: str) -> dict[str, str]:
    templates: dict[str, str] = {}
    for (name, runs), pattern in zip(inside.items(), patterns, strict=True):
        *folders, file = runs[0].first.split("/")
        steps = folders[folders.index(name) :]
        steps[1:] = ["{split}" if split_words(step) else f"{{folder{n}}}" for n, step in enumerate(steps[1:], 1)]
        is_main = MEDIA_FOLDER.fullmatch(name.lower()) or (split_words(name) and not telling_words(name)[1:])
        field = str(runs[0].kind) if is_main else "mask" if "mask" in name.lower() else name.lower()
        field = f"{name}_file" if field in templates or field in ("id", "label") else field
        templates[field] = above + "/".join([*steps, pattern + posixpath.splitext(file)[1]])
    return templates


def check_split_names(advisor: Advisor, splits: Iterable[MediaSplit]) -> None:
    """Raise if folders of media that were taken for splits are the annotations of others, as train_masks/ is."""
    runs = {name: list(each.media) for each in splits if (name := each.places[each.media[0].folder].split)}
    if roles := [name for name in runs if split_words(name) and _ANNOTATION_WORDS & set(words(name))]:
        word = split_words(roles[0])[0]
        if twins := [name for name in runs if name not in roles and word in split_words(name)]:
            pair = {name: runs[name] for name in (twins[0], roles[0])}
            ways = {
                "Put them together": advisor.first(_joining_calls(advisor.source, pair)),
                "Open one folder alone": advisor.each([_folder_named(name, own[0]) for name, own in runs.items()]),
            }
            problem = f"{roles[0]}/ in {advisor.source.name} seems to annotate {twins[0]}/."
            raise advisor.refusal(problem, ways, "If they are splits")
