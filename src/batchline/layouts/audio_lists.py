"""Lists of recordings and of spans in them: Kaldi's data folders and NeMo's manifests."""

import json
import os
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from batchline.codecs.media import MEDIA, unread_format
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.memory import RecordIds, TextColumn
from batchline.core.system import ROOTS, is_absolute, slashed
from batchline.core.views import Concat, Take
from batchline.dataset.dataset import Dataset
from batchline.formats.detection import natural_order
from batchline.formats.split_names import sole_split
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, StoredSplit, keyed_lines
from batchline.layouts.table import MANIFEST_SUFFIXES
from batchline.layouts.transcribed import values_for
from batchline.storage import cache
from batchline.storage.paths import Paths, pack, without_extension

KALDI_FIELDS = {"text": "text", "utt2spk": "speaker"}
KALDI_OVERSHOOT = 0.5  # seconds, as in its extract-segments
FOLDERS_ABOVE = 3  # a recipe runs in the folder that holds data/train/, and its paths count from there
PATHS_TRIED = 16
MANIFEST_OPTIONS = {"text": ["text"]}
MANIFESTS_TRIED = 64
MANIFEST_HEAD_BYTES = 1 << 16
ANY_AUDIO = [f"**{suffix}" for suffix in sorted(MEDIA["audio"].suffixes)]

_FILE = r"""("[^"$`\\]+"|'[^']+'|(?!-)[^\s|;&<>$`'"()*?\\]+)"""
_FFMPEG_OPTIONS = r"(?: -nostdin| -hide_banner| -y| -(?:v|loglevel) \w+| -f wav| -(?:acodec|c:a) pcm_s16le)*"
# The commands that give all the samples of one file, at its own rate. A blank stands for any run of blanks.
_CONVERSIONS = (
    rf"cat {_FILE}",
    rf"flac(?: -[cds]+| --decode| --stdout| --silent| --totally-silent)+ {_FILE}",
    rf"sph2pipe(?: -f wav| -f rif| -p)* {_FILE}",
    rf"sox(?: -t (?:wav|flac|sph|mp3|ogg))? {_FILE}(?: -t\s*wav| -b\s*16| -e signed(?:-integer)?)* -",
    rf"ffmpeg{_FFMPEG_OPTIONS} -i {_FILE}{_FFMPEG_OPTIONS} (?:-|pipe:1?)",
)
_CONVERSION = re.compile(r"(?:[\w./+-]*/)?(?:" + "|".join(_CONVERSIONS).replace(" ", r"\s+") + r")\s*\|")
_ARCHIVE_OFFSET = re.compile(r":\d+$")
_AUDIO_KEY = re.compile(rb'(\xef\xbb\xbf)?\s*\{[^\n]*"audio_filepath"\s*:\s*"[^\n]*')
_FIRST_PATH = re.compile(rb'"audio_filepath"\s*:\s*"([^"]*)')
# A list of such rows that is not JSON Lines: it begins with comments or is an array.
_MISSHAPEN = re.compile(rb'(\xef\xbb\xbf)?\s*((#|//)[^\n]*\n\s*|/\*[^*]*\*/\s*|\[\s*)+\{[^{]*"audio_filepath"\s*:\s*"')


def _recordings(files: FileView, listing: str, paths: Sequence[str]) -> Column:
    """The files that a list names. Relative paths count from the nearest folder, at or above its own, that has them."""
    for path in {path[path.rfind(".") :]: path for path in paths}.values():
        if advice := unread_format(path):
            raise Error(f"{files.location(listing)} names {path!r}, which {advice}")
    paths = list(map(slashed, paths))
    relative = [path for path in paths if not is_absolute(path)]
    absolute = [path for path in paths if is_absolute(path)]
    if absolute and not any(map(files.exists, absolute[:: len(absolute) // PATHS_TRIED + 1])):
        raise Error(
            f"{files.location(listing)} names {absolute[0]!r}, and such recordings are not on this machine. Put them "
            "there, or change the paths so that they count from the list's own folder."
        )
    tried = relative[:: len(relative) // PATHS_TRIED + 1]
    bases = (posixpath.join(posixpath.dirname(listing), "../" * up) for up in range(FOLDERS_ABOVE + 1))
    base = next((base for base in bases if any(files.exists(base + path) for path in tried)), None)
    if base is None and relative:
        raise Error(
            f"{files.location(listing)} names {relative[0]!r}, which is neither in its folder nor in the "
            f"{FOLDERS_ABOVE} above it. Put the recordings there, or make the paths absolute."
        )
    whole = [path if is_absolute(path) else posixpath.normpath(f"{base}{path}") for path in paths]
    return files.media(whole, "audio")


def find_kaldi(files: FileView) -> LayoutMatch | None:
    """Each folder with a wav.scp is a split."""
    lists = files.glob("wav.scp") or files.glob("*/wav.scp") or files.glob("data/*/wav.scp")
    splits: dict[str | None, BuiltSplit] = {}
    for folder in (path.removesuffix("wav.scp") for path in lists):
        name = posixpath.basename(folder[:-1])
        paths = [folder + own for own in ("", "wav.scp", "segments", *KALDI_FIELDS) if folder + own]
        splits[name if len(lists) > 1 or sole_split(name) else None] = BuiltSplit(partial(_kaldi, files, folder), paths)
    known = [*ANY_AUDIO, "spk2*", "utt2*", "reco2*", "*.scp", "**.ark", "frame_shift", "conf/", "data/", "split*/"]
    return LayoutMatch("wav.scp lists its recordings", splits, known) if splits else None


def _kaldi(files: FileView, folder: str) -> Dataset:
    listing = f"{folder}wav.scp"
    utterances = recordings = keyed_lines(files, listing)
    audio = _recordings(files, listing, [_kaldi_path(files, listing, *entry) for entry in recordings.items()])
    if files.exists(segments := f"{folder}segments"):
        listing, utterances = segments, keyed_lines(files, segments)
        audio = _kaldi_segments(audio, list(recordings), utterances, files.location(segments))
    fields = {
        field: values_for(utterances, keyed_lines(files, path), files.location(listing), files.location(path))
        for name, field in KALDI_FIELDS.items()
        if files.exists(path := folder + name)
    }
    return Dataset({"audio": audio, **fields}, ids=TextColumn(utterances))


def _kaldi_path(files: FileView, listing: str, recording: str, entry: str) -> str:
    """The file that an entry of wav.scp stands for. No command is run."""
    if entry and not entry.endswith("|") and not _ARCHIVE_OFFSET.search(entry):
        return entry
    if match := _CONVERSION.fullmatch(entry):
        return next(filter(None, match.groups())).strip("'\"")
    problem = "a command that does more than convert one file, and none is run" if "|" in entry else "no sound file"
    raise Error(
        f"In {files.location(listing)}, {recording!r} is {entry!r:.300}, which is {problem}. Write the sound to files "
        "and list their paths. If it only changes the rate or mixes the channels, list the path of its input, and use "
        "ds.map(audio=[bl.Mono(), bl.Resample(rate)])."
    )


def _kaldi_segments(audio: Column, recordings: list[str], segments: dict[str, str], where: str) -> Column:
    from batchline.codecs.audio import audio_spans

    numbers = {name: number for number, name in enumerate(recordings)}
    rows = []
    for utterance, entry in segments.items():
        try:
            recording, start, end = entry.split()
            rows.append((numbers[recording], float(start), float(end)))
        except (KeyError, ValueError) as error:
            raise Error(
                f"In {where}, {utterance!r} is {entry!r:.200}. It must be a recording of wav.scp, then a start and an "
                "end in seconds, such as 1.25. Mend it."
            ) from error
    owners, starts, ends = np.array(rows).reshape(-1, 3).T
    return audio_spans(
        Take(audio, owners.astype(np.int64)), starts, np.where(ends == -1, np.nan, ends), KALDI_OVERSHOOT
    )


def find_nemo(files: FileView) -> LayoutMatch | None:
    """Each manifest, or series of numbered ones, is a split. It is read as any table is, and then its clips are cut."""
    is_whole = "" in files.targets
    names = files.names() if is_whole else [target for target in files.targets if "/" not in target]
    tried = [name for name in names if name.endswith(MANIFEST_SUFFIXES)]
    has_manifest = any(is_manifest(files, name) for name in tried[:MANIFESTS_TRIED])
    manifests = [name for name in tried if has_manifest and is_manifest(files, name)]
    others = [name for name in tried[:MANIFESTS_TRIED] if is_whole and name not in manifests]
    bad = [name for name in others if _is_unreadable(files, name, has_manifest)]
    if not manifests and not bad:
        return None
    series = _series(manifests + bad)
    splits: dict[str | None, StoredSplit | BuiltSplit] = {}
    for stem, own in series.items():
        faulty = [name for name in own if name in bad]
        splits[stem if len(series) > 1 or sole_split(stem) else None] = (
            BuiltSplit(partial(_refuse_manifest, files, faulty[0]), own)
            if faulty
            else _Manifest(own, "table", MANIFEST_OPTIONS, finish=partial(with_spans, files, own))
        )
    return LayoutMatch("each line of its manifests has an audio_filepath", splits, ANY_AUDIO)


def _series(manifests: list[str]) -> dict[str, list[str]]:
    """The files of each split. Shards count up from 0 or 1, unlike the hours in train_100 and train_360."""
    has_twins = len(set(map(without_extension, manifests))) < len(manifests)
    stems = {name: name if has_twins else without_extension(name) for name in sorted(manifests, key=natural_order)}
    alike: dict[str, list[str]] = {}
    for name, stem in stems.items():
        alike.setdefault(re.sub("[0-9]+", "0", stem), []).append(name)
    series: dict[str, list[str]] = {}
    for pattern, own in alike.items():
        numbers = np.array([re.findall("[0-9]+", name) for name in own], float).T
        counts_up = any(each[0] <= 1 and (np.diff(each) == 1).all() for each in numbers)
        if len(own) > 1 and (counts_up or (len(alike) == 1 and not sole_split(pattern))):
            stem = re.sub(r"[-_.]?0(-of-0)?", "", pattern)
            series[pattern if stem in alike or stem in series else stem] = own
        else:
            series |= {stems[name]: [name] for name in own}
    return series


class _Manifest(StoredSplit):
    @property
    def paths(self) -> list[str]:
        return list(self.files)


def is_manifest(files: FileView, name: str) -> bool:
    """One with a split or file_name column is left to the rules for tables, and one of tar members is not read."""
    line = _AUDIO_KEY.match(files.head(name, MANIFEST_HEAD_BYTES))
    if line is None or re.search(rb'"(split|file_name)"\s*:', line[0]):
        return False
    return b'"shard_id"' not in line[0] or any(files.exists(os.fsdecode(path)) for path in _FIRST_PATH.findall(line[0]))


def _is_unreadable(files: FileView, name: str, has_manifest: bool) -> bool:
    """Whether it was meant for a manifest. An empty file can only be told by its name and its company."""
    if not files.is_blank(name):
        head = files.head(name, MANIFEST_HEAD_BYTES)
        if _AUDIO_KEY.match(head):  # with a column that is for the rules of tables, which look for none in .json files
            return not name.endswith(".jsonl") and b'"shard_id"' not in head
        return bool(_MISSHAPEN.match(head)) or ("manifest" in name and b'"audio_filepath"' in head.replace(b"\0", b""))
    is_named = "manifest" in name.lower() or bool(sole_split(name))
    return is_named and (has_manifest or any(run.kind == "audio" for run in files.index.walk(files.root)))


def _refuse_manifest(files: FileView, name: str) -> NoReturn:
    if _AUDIO_KEY.match(files.head(name, MANIFEST_HEAD_BYTES)):
        raise Error(f"{name} has a split or file_name column. Open it as a table: bl.open({files.location(name)!r}).")
    problem = "is empty" if files.is_blank(name) else "cannot be read"
    raise Error(
        f"{files.location(name)} {problem}. A manifest is JSON Lines in UTF-8: one object a line, no array or comment. "
        f'Write it again, or open the clips without it: bl.open({files.location()!r}, format="folder").'
    )


def with_spans(files: FileView, manifests: Sequence[str], ds: Dataset) -> Dataset:
    """The table of these manifests, with each clip cut to its offset and duration."""
    first = _FIRST_PATH.search(files.head(manifests[0], MANIFEST_HEAD_BYTES))
    is_astray = first and first[1].startswith(ROOTS) and not files.exists(os.fsdecode(first[1]))
    if "offset" not in ds and not is_astray:
        return ds
    from batchline.codecs.audio import audio_spans

    found = [files.cached("manifest-spans", [name], partial(_scan_spans, files, name)) for name in manifests]
    parts = [
        Take(_recordings(files, name, Paths(own["paths"].tobytes()).all()), own["recordings"])
        for name, own in zip(manifests, found, strict=True)
    ]
    if "offset" not in ds:  # the paths were only to be checked
        return ds
    starts, durations = np.concatenate([own["seconds"] for own in found]).T
    durations = np.where(durations == 0, np.nan, durations)
    audio = audio_spans(Concat(parts) if len(parts) > 1 else parts[0], starts, starts + durations)
    spans = {"audio_filepath": audio, "offset": starts, "duration": durations}
    return Dataset({**ds.columns, **spans}, ids=RecordIds(manifests, map(len, parts)))


def _scan_spans(files: FileView, name: str) -> cache.Arrays:
    """As in NeMo, a missing offset is 0, and a missing duration or one of 0 runs to the end."""
    numbers: dict[str, int] = {}
    recordings, seconds = [], []
    for line in files.lines(name):
        try:
            row = json.loads(line)
            recordings.append(numbers.setdefault(row["audio_filepath"].replace("\\", "/"), len(numbers)))
            seconds.append((float(row.get("offset") or 0), float(row.get("duration") or 0)))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Error(
                f"{files.location(name)} has the line {line!r:.200}. Each needs an audio_filepath, and any offset and "
                "duration in seconds. Mend it."
            ) from error
    paths = np.frombuffer(pack(numbers), np.uint8)
    return {"paths": paths, "recordings": np.array(recordings, np.int64), "seconds": np.array(seconds)}
