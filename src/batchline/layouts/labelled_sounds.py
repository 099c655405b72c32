"""Clips with one class each: Speech Commands, ESC-50, UrbanSound8K and VoxCeleb."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.memory import TextColumn
from batchline.dataset.dataset import Dataset
from batchline.formats.labels import class_labels, shared_classes
from batchline.formats.split_names import SPLITS, words
from batchline.formats.tables.text import read_columns
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, labels_from
from batchline.storage.paths import without_extension

NOISE = "_background_noise_/"
COMMAND_LISTS = {"validation": "validation_list.txt", "testing": "testing_list.txt"}
SPEAKER_END = "_nohash_"
IDENTIFICATION = "iden_split.txt"
IDENTIFICATION_SETS = {"train": "1", "val": "2", "test": "3"}
PROTOCOLS = ("identification", "verification")
_SMALL_NUMBER = re.compile("[0-9]{1,5}")
_SPEAKER = re.compile(r"id\d{5}/")
VOXCELEB_KINDS = ("audio", "video")
_VOXCELEB_PART = re.compile(f"(vox[12]_)?({'|'.join(SPLITS)})(_wav|_aac|_mp4)?/|vox2_(aac|mp4)/")


def find_speech_commands(files: FileView) -> LayoutMatch | None:
    """The training clips are those that neither list names."""
    top = "audio/" if files.glob("audio/*/") else ""  # as in Kaggle's copy
    folders = [name for name in files.names(top) if name[-1] == "/" and name != NOISE]
    commands = [name[:-1] for name in folders if any(SPEAKER_END in clip for clip in files.names(top + name))]
    if not commands:
        return None
    build = partial(_commands, files, top, [name[:-1] for name in folders])
    splits: dict[str | None, BuiltSplit] = {
        name: BuiltSplit(partial(build, name), [path]) for name, path in COMMAND_LISTS.items() if files.exists(path)
    }
    rest = "training" if splits else None
    splits[rest] = BuiltSplit(partial(build, rest))
    return LayoutMatch(f"its folders of words hold *{SPEAKER_END}* clips", splits, [f"{top}*/*"])


def _commands(files: FileView, top: str, folders: list[str], split: str | None) -> Dataset:
    clips = [f"{word}/{name}" for word in folders for name in files.names(f"{top}{word}/") if kind_by_name(name)]
    classes, held_out = sorted({clip.partition("/")[0] for clip in clips}), set()
    for name, path in COMMAND_LISTS.items():
        if split in (name, "training"):
            named = [line.replace("\\", "/").removeprefix("./") for line in _split_list(files, path)]
            _check_present(files, path, named, clips)
            held_out.update(named)
    clips = [clip for clip in clips if clip not in held_out] if split in ("training", None) else named
    return Dataset(
        {
            "audio": files.media([top + clip for clip in clips], "audio"),
            "label": labels_from((clip.partition("/")[0] for clip in clips), classes),
            "speaker": TextColumn(clip.partition("/")[2].rpartition(SPEAKER_END)[0] for clip in clips),
        },
        ids=TextColumn(map(without_extension, clips)),
    )


def _split_list(files: FileView, path: str) -> list[str]:
    if not (lines := files.lines(path)):
        raise Error(f"{files.location(path)} is empty, so the splits cannot be told apart. Download it again.")
    return lines


def _check_present(files: FileView, path: str, named: Sequence[str], there: Iterable[str], other_way: str = "") -> None:
    if missing := set(named).difference(there):
        raise Error(
            f"{files.location(path)} names {min(missing)!r:.200}, which is missing ({len(missing):,} in all), so the "
            f"dataset is incomplete. Download the rest, or remove those lines.{other_way}"
        )


def find_esc50(files: FileView) -> LayoutMatch | None:
    """One table, with a fold for each clip. The second of each pair of places is Kaggle's."""
    columns = "filename", "target", "category"
    return _folds(files, ("meta/esc50.csv", "esc50.csv"), ("audio/audio/", "audio/"), columns, "")


def find_urbansound(files: FileView) -> LayoutMatch | None:
    """As ESC-50, with a folder for each fold."""
    folders = ["audio/"] if files.glob("audio/fold*/") else [""] if files.glob("fold*/") else []
    columns = "slice_file_name", "classID", "class"
    return _folds(files, ("metadata/UrbanSound8K.csv", "UrbanSound8K.csv"), folders, columns, "fold{}/")


def _folds(
    files: FileView, tables: Sequence[str], folders: Sequence[str], columns: tuple[str, str, str], inner: str
) -> LayoutMatch | None:
    table, folder = next(filter(files.exists, tables), None), next(filter(files.names, folders), None)
    if table is None or folder is None:
        return None

    def build() -> Dataset:
        clip, number, name = columns
        fields = read_columns(files.file(table), text=[clip, name])
        if lacking := [column for column in (*columns, "fold") if column not in fields]:
            raise Error(f"{files.location(table)} lacks the columns {listed(lacking)}. Restore its header.")
        for column in (number, "fold"):
            values = [str(value) for value in fields[column]]
            if not values or not all(map(_SMALL_NUMBER.fullmatch, values)):
                raise Error(f"The column {column!r} of {files.location(table)} must hold numbers from 0 up. Mend it.")
            fields[column] = np.array(values).astype(np.int64)
        labels = np.asarray(fields.pop(number))
        pairs = set(zip(labels.tolist(), fields[name], strict=True))
        names = dict(pairs)
        if not len(pairs) == len(names) == len(set(names.values())):
            raise Error(f"In {files.location(table)}, {number!r} and {name!r} do not match one to one. Mend it.")
        classes = [names.get(label, str(label)) for label in range(max(names) + 1)]
        paths = [folder + inner.format(fold) + own for fold, own in zip(fields["fold"], fields.pop(clip), strict=True)]
        others = {key: TextColumn(each) if isinstance(each, list) else each for key, each in fields.items()}
        ds = files.dataset(paths, **{**others, "label": class_labels(labels, classes)})
        return ds[np.array([path.startswith(named) for path in paths])] if named else ds

    named = tuple(target for target in files.targets if inner and re.fullmatch(rf"{folder}fold\d+/", target))
    split = BuiltSplit(build, named or ([table, folder] if folder else [table]))
    return LayoutMatch(f"{table} gives each clip's class and fold", {None: split}, ["fold*/", "meta/*.xlsx"])


def find_voxceleb(files: FileView, *, protocol: str | None = None, media: str | None = None) -> LayoutMatch | None:
    """The splits are those of the identification list if it is there, and otherwise dev and test."""
    places = _speaker_folders(files)
    for stem in (name.removesuffix("_partaa") for name in files.glob("vox[12]_*_partaa")):
        if "" in files.targets and all("test" in words(place) for place in places):
            raise Error(
                f"{files.location(stem)}_part* are the pieces of one zip. Join them: cat {stem}_part* > {stem}.zip"
            )
    for own, other in ("aac", "mp4"), ("mp4", "aac"):  # one tree that is opened by its path comes alone
        if all(own in target for target in files.targets):
            places = [place for place in places if other not in place]
    if not places:
        return None
    if protocol not in (None, *PROTOCOLS):
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if len(versions := {place[:4]: place for place in places if place.startswith("vox")}) > 1:
        calls = " or ".join(f"bl.open({files.location(place)!r})" for place in versions.values())
        raise Error(f"{files.location()} holds both VoxCeleb1 and VoxCeleb2. Move them apart, or open one: {calls}.")
    by_set: dict[str | None, list[str]] = {}
    for place in places:
        by_set.setdefault(next((word for word in words(place) if word in SPLITS), None), []).append(place)
    splits: dict[str | None, BuiltSplit]
    # The folders that hold all the splits. A download's own folder is opened as it is.
    shared = list(filter(None, by_set.get(None, [])))
    if protocol == "identification" or (protocol is None and files.exists(IDENTIFICATION)):
        reason = f"{IDENTIFICATION} divides each speaker's clips"
        build = partial(_identification, files, places)
        splits = {name: BuiltSplit(partial(build, name), [IDENTIFICATION, *shared]) for name in IDENTIFICATION_SETS}
    elif None in by_set and (sets := _speaker_sets(files, places)):
        reason = "a list gives the set of each speaker"
        splits = {
            name: BuiltSplit(partial(_speakers, files, places, {own for own in sets if sets[own] == name}), shared)
            for name in set(sets.values())
        }
    else:
        reason = "its clips lie in folders of speakers and videos"
        if None in by_set and len(by_set) > 1:  # an unpacked download is a bare wav/ or aac/
            by_set[next((name for name in ("dev", "test") if name not in by_set), "other")] = by_set.pop(None)
        splits = {name: BuiltSplit(partial(_own_folders, files, by_set, name), own) for name, own in by_set.items()}
    if media is not None:
        splits = {name: BuiltSplit(partial(_one_kind, own.build, media), own.paths) for name, own in splits.items()}
    known = [f"{place}id[0-9]*/" for place in places]
    return LayoutMatch(reason, splits, [*known, "vox[12]_meta.csv", "vox[12]_*_part??"], keeps_names=True)


def _one_kind(build: Callable[[], Dataset], media: str) -> Dataset:
    """With only that kind of media. Videos give their sound where there are no sound files."""
    from batchline.codecs.video.column import sound_of

    ds = build()
    if media not in (kinds := VOXCELEB_KINDS if "video" in ds else ["audio"]):
        raise unknown_name("kind of media", media, kinds)
    others = {name: column for name, column in ds.columns.items() if name not in VOXCELEB_KINDS}
    return Dataset({media: ds[media] if media in ds else sound_of(ds["video"]), **others}, ids=ds.ids)


def _speaker_folders(files: FileView, folder: str = "") -> list[str]:
    """The folders that hold the speakers' folders."""
    names = files.names(folder)
    speaker = next(filter(_SPEAKER.fullmatch, names), None)
    clips = files.glob(f"{folder}{speaker}*/*") if speaker else []
    found = [folder] if any(kind_by_name(clip) in VOXCELEB_KINDS for clip in clips) else []
    inner = [name for name in names if name in ("wav/", "aac/", "mp4/") or _VOXCELEB_PART.fullmatch(name)]
    return found + [place for name in inner for place in _speaker_folders(files, folder + name)]


def _speaker_sets(files: FileView, places: list[str]) -> dict[str, str]:
    """Whether each speaker that is there belongs to dev or to test. Empty if no list tells."""
    speakers = _speakers_in(files, places)
    if tables := files.glob("vox[12]_meta.csv"):
        rows = (re.split(r'[\s,;"]+', line.strip('",;')) for table in tables for line in files.lines(table))
        sets = {row[0]: row[-1].lower() for row in rows if row[-1].lower() in ("dev", "test")}
        if unknown := speakers - sets.keys():
            raise Error(f"{files.location(tables[0])} has no set for {listed(sorted(unknown), 5)}. Download it again.")
        return {speaker: sets[speaker] for speaker in speakers}
    trials = files.glob("veri_test*.txt")
    tested = {name[:-1] for path in trials for name in _SPEAKER.findall(files.text(path))}
    return {speaker: "test" if speaker in tested else "dev" for speaker in speakers} if tested else {}


def _voxceleb_clips(files: FileView, places: list[str], is_wanted: Callable[[str], bool]) -> dict[str, dict[str, str]]:
    """For sound and for video, the path of each clip by speaker/video/number. A converted copy stands for an m4a."""
    by_kind: dict[str, dict[str, str]] = {kind: {} for kind in VOXCELEB_KINDS}
    for place in places:
        for path in files.paths(place):
            name, clips = without_extension(path[len(place) :]), by_kind.get(kind_by_name(path) or "")
            if clips is None or not (_SPEAKER.match(name) and is_wanted(name[:7])):
                continue
            first = clips.setdefault(name, path)
            if first.endswith(".m4a") != path.endswith(".m4a"):
                clips[name] = first if path.endswith(".m4a") else path
            elif first != path and not first.startswith(place + name):
                raise Error(f"{files.location(first)} is there again as {path}. Remove one, or open its own folder.")
    sounds, videos = by_kind.values()
    if sounds and videos and (lone := min(sounds.keys() ^ videos.keys(), default=None)):
        trees = (path.rpartition(name)[0] for name, path in (min(sounds.items()), min(videos.items())))
        raise Error(
            f"{files.location(sounds.get(lone) or videos[lone])} has no {'video' if lone in sounds else 'sound'} file. "
            f"Complete the download, or open one kind: {' or '.join(f'bl.open({files.location(t)!r})' for t in trees)}."
        )
    return {kind: clips for kind, clips in by_kind.items() if clips} or {"audio": {}}


def _names(clips: Mapping[str, Mapping[str, str]]) -> list[str]:
    return sorted(next(iter(clips.values())))


def _speakers(files: FileView, places: list[str], speakers: set[str]) -> Dataset:
    clips = _voxceleb_clips(files, places, speakers.__contains__)
    return _by_speaker(files, clips, _names(clips), None)


def _own_folders(files: FileView, by_set: Mapping[str | None, list[str]], split: str | None) -> Dataset:
    """Splits that share a speaker are numbered together."""
    clips = _voxceleb_clips(files, by_set[split], bool)
    others = [_speakers_in(files, places) for name, places in by_set.items() if name != split]
    return _by_speaker(
        files, clips, _names(clips), sorted(shared_classes({name[:7] for name in _names(clips)}, others))
    )


def _speakers_in(files: FileView, places: list[str]) -> set[str]:
    return {name[:-1] for place in places for name in files.names(place) if _SPEAKER.fullmatch(name)}


def _identification(files: FileView, places: list[str], split: str) -> Dataset:
    rows = [line.split() for line in _split_list(files, IDENTIFICATION)]
    if odd := next((row for row in rows if len(row) != 2 or row[0] not in IDENTIFICATION_SETS.values()), None):
        raise Error(
            f"{files.location(IDENTIFICATION)} has the line {' '.join(odd)!r:.80}, not a set and a path. Mend it."
        )
    clips = _voxceleb_clips(files, places, bool)
    names = sorted(without_extension(path) for number, path in rows if number == IDENTIFICATION_SETS[split])
    _check_present(
        files, IDENTIFICATION, names, next(iter(clips.values())), ' For dev and test, pass protocol="verification".'
    )
    return _by_speaker(files, clips, names, sorted({path[:7] for _, path in rows}))


def _by_speaker(
    files: FileView, clips: Mapping[str, Mapping[str, str]], names: list[str], classes: list[str] | None
) -> Dataset:
    columns = {
        **{kind: files.media([paths[name] for name in names], kind) for kind, paths in clips.items()},
        "label": labels_from((name[:7] for name in names), classes),
        "video_id": TextColumn(name[8:].rpartition("/")[0] for name in names),
    }
    return Dataset(columns, ids=TextColumn(names))
