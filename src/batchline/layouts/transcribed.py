"""Speech with transcripts: LibriSpeech, Common Voice and LJSpeech."""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error
from batchline.core.memory import TextColumn
from batchline.core.ragged import RaggedBytes
from batchline.dataset.dataset import Dataset
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, keyed_lines
from batchline.storage.paths import without_extension

TRANSCRIPTS = ".trans.txt"
COMMON_VOICE_LISTS = ("train", "dev", "test", "validated", "invalidated", "other")
COMMON_VOICE_COUNTS = ("up_votes", "down_votes")
HEAD_BYTES = 1 << 14
DEEPEST_PART = 6  # folders above a LibriSpeech clip, where each download was unpacked into its own
_LIBRISPEECH_NAME = re.compile(r"\d+-\d+(-\d+\.(flac|wav|ogg|opus|mp3)|\.trans\.txt)")
# These lists have no quoting, and quotation marks are text. Only a CSV writer wraps a cell and doubles those inside.
_ESCAPED = re.compile(r'"[^"]*(?:""[^"]*)+"')
_HEADING = re.compile(r"(audio|wav)?_?(id|file|name|file_?name|path)?", re.IGNORECASE)


def values_for(keys: Mapping[str, Any], entries: Mapping[str, str], keys_in: str, entries_in: str) -> TextColumn:
    """The entry of each key. The two must name the same utterances, and the last two arguments say where they are."""
    if keys.keys() != entries.keys():
        lacking = keys.keys() - entries.keys()
        has, lacks = (keys_in, entries_in) if lacking else (entries_in, keys_in)
        odd = lacking or entries.keys() - keys.keys()
        raise Error(
            f"The utterance {min(odd)!r} is in {has} and not in {lacks} ({len(odd):,} in all), so the dataset is "
            "incomplete. Restore what is missing, or remove those utterances from both."
        )
    return TextColumn(map(entries.__getitem__, keys))


def _unescaped(text: str) -> str:
    return text[1:-1].replace('""', '"') if _ESCAPED.fullmatch(text) else text


def find_librispeech(files: FileView) -> LayoutMatch | None:
    """Each part is a split. A folder of speakers, or of one speaker's chapters, is a dataset too."""
    parts = [name for name in files.names() if name[-1] == "/" and not name[:-1].isdigit()]
    splits: dict[str | None, BuiltSplit] = {
        part[:-1]: BuiltSplit(partial(_librispeech_part, files, part), [part])
        for part in parts
        if _holds_utterances(files, part)
    }
    if not splits and not _holds_utterances(files, ""):
        return None
    return LayoutMatch(
        "its clips are named by speaker, chapter and utterance",
        splits or {None: BuiltSplit(partial(_librispeech_part, files, ""))},
        [] if splits else ["**"],
        keeps_names=True,
    )


def _holds_utterances(files: FileView, folder: str) -> bool:
    """Judged by the first folder at each depth, since LibriTTS has parts of the same names."""
    for _ in range(DEEPEST_PART):
        names = files.names(folder)
        if any(map(_LIBRISPEECH_NAME.fullmatch, names)):
            return True
        if not (inner := [name for name in names if name[-1] == "/"]):
            break
        folder += inner[0]
    return False


def _librispeech_part(files: FileView, folder: str) -> Dataset:
    clips: dict[str, str] = {}
    for path in files.paths(folder, "audio"):
        # A converted copy beside a clip is the same utterance, and .flac sorts first.
        first = clips.setdefault(without_extension(path).rpartition("/")[2], path)
        if first is not path and without_extension(first) != without_extension(path):
            raise Error(f"{files.location(first)} is there again as {path}. Remove one copy, or open its own folder.")
    fields = {}
    if lists := files.glob(f"{folder}**{TRANSCRIPTS}"):
        texts = {name: text for path in lists for name, text in keyed_lines(files, path).items()}
        fields["text"] = values_for(clips, texts, f"the clips of {files.location(folder)}", f"the *{TRANSCRIPTS} files")
    fields["speaker"] = TextColumn(name.partition("-")[0] for name in clips)
    return Dataset({"audio": files.media(list(clips.values()), "audio"), **fields}, ids=TextColumn(clips))


def find_common_voice(files: FileView) -> LayoutMatch | None:
    """Each list of clips is a split."""
    lists = {name: path for name in COMMON_VOICE_LISTS if files.exists(path := f"{name}.tsv")}
    if not any({"path", "sentence"} <= set(_first_line(files, path).split("\t")) for path in lists.values()):
        return None
    return LayoutMatch(
        "its .tsv files give the sentence of each file in clips/",
        {name: BuiltSplit(partial(_common_voice_list, files, path), [path]) for name, path in lists.items()},
        ["clips/", "reported.tsv", "clip_durations.tsv", "*validated_sentences.tsv"],
    )


def find_kaggle_common_voice(files: FileView) -> LayoutMatch | None:
    """The first release, in which each CSV file has a folder of its own name."""
    lists = [path for path in files.glob("cv-*.csv") if _first_line(files, path).startswith("filename,text")]
    splits: dict[str | None, BuiltSplit] = {
        path[:-4]: BuiltSplit(partial(_kaggle_list, files, path), [path, f"{path[:-4]}/"]) for path in lists
    }
    return LayoutMatch("its cv-*.csv files give the text of each clip", splits, keeps_names=True) if lists else None


def _kaggle_list(files: FileView, path: str) -> Dataset:
    from batchline.formats.tables.text import read_columns

    texts = [name for name in _first_line(files, path).split(",") if name not in COMMON_VOICE_COUNTS]
    columns, name = read_columns(files.file(path), text=texts), f"{path[:-4]}/"
    outer = name if files.exists(name * 2) else ""
    paths = [f"{outer}{clip}" for clip in columns.pop("filename")]
    return _clips(files, paths, {key: TextColumn(own) if key in texts else own for key, own in columns.items()})


def _first_line(files: FileView, path: str) -> str:
    return re.split("[\r\n]", files.head(path, HEAD_BYTES).decode("utf-8-sig", "replace").lstrip("\r\n"))[0]


def _common_voice_list(files: FileView, path: str) -> Dataset:
    import pyarrow as pa
    from pyarrow import csv

    file, names = files.file(path), _first_line(files, path).split("\t")
    if not {"path", "sentence"} <= set(names) or len(set(names)) < len(names):
        raise Error(f"{file.name} must begin with a header that has the columns path and sentence. Download it again.")
    types = {name: pa.int64() if name in COMMON_VOICE_COUNTS else pa.large_string() for name in names}
    try:
        table = csv.read_csv(
            pa.BufferReader(file.read()),
            csv.ReadOptions(use_threads=False),
            csv.ParseOptions(delimiter="\t", quote_char=False),
            csv.ConvertOptions(column_types=types),
        )
    except pa.ArrowInvalid as error:
        raise Error(f"{file.name} cannot be read: {str(error)!r:.400}. Mend that row, or download it again.") from error
    fields: dict[str, Any] = {"text": TextColumn(map(_unescaped, table["sentence"].to_pylist()))}
    for name in (name for name in names if name not in ("path", "sentence")):
        if name in COMMON_VOICE_COUNTS:
            fields[name] = table[name].fill_null(0).to_numpy()
            continue
        # Arrow's buffers become the column, since a list may have millions of rows.
        _, offsets, data = table[name].combine_chunks().buffers()
        bounds = np.frombuffer(offsets, np.int64, len(table) + 1)
        fields[name] = TextColumn(RaggedBytes(np.frombuffer(data, np.uint8, bounds[-1]), bounds[:-1], bounds[1:]))
    clips = table["path"].to_pylist()
    paths = [f"clips/{clip}" for clip in clips]
    if paths and not files.exists(paths[0]):  # the first release leaves out the suffix, and many copies are converted
        stem = paths[0].removesuffix(".mp3")
        if suffix := next((suffix for suffix in (".mp3", ".wav", ".flac") if files.exists(stem + suffix)), None):
            paths = [path.removesuffix(".mp3") + suffix for path in paths]
    return _clips(files, paths, fields)


def _clips(files: FileView, paths: list[str], fields: Mapping[str, Any]) -> Dataset:
    return files.dataset(paths, **fields) if paths else Dataset({"audio": files.media([], "audio"), **fields})


def find_ljspeech(files: FileView) -> LayoutMatch | None:
    """LJSpeech, and the voices that are recorded in its form."""
    name, bar, _ = _first_line(files, "metadata.csv").partition("|")
    folder = next(filter(files.exists, ("wavs/", "wav/")), None)
    if folder and not bar and re.match(r"LJ\d+-", name):
        raise Error(f"The cells of {files.location('metadata.csv')} must be divided by |. Restore the original file.")
    if not (bar and folder) or "," in name or _HEADING.fullmatch(name):
        return None
    split = BuiltSplit(partial(_ljspeech, files, folder), ["metadata.csv"])
    return LayoutMatch(f"metadata.csv gives the text of each file in {folder}", {None: split}, [folder])


def _ljspeech(files: FileView, folder: str) -> Dataset:
    where = files.location("metadata.csv")
    rows = [line.split("|") for line in re.split("[\r\n]", files.text("metadata.csv")) if line.strip()]
    if odd := next((row for row in rows if len(row) != len(rows[0]) or len(row) > 3), None):
        raise Error(
            f"The line of {odd[0]!r:.80} in {where} has {len(odd)} cells. All lines must be name|text, or all "
            "name|text|normalized text, with no | inside the text. Mend it."
        )
    names, *texts = zip(*rows, strict=True)
    for place, own in enumerate(texts) if len(texts) == 2 else ():
        if 2 * len(set(own)) <= len(set(texts[1 - place])) and any(own):
            header = json.dumps(["id", "text", "speaker"] if place else ["id", "speaker", "text"])
            raise Error(
                f"The {('second', 'third')[place]} column of {where} repeats, so it seems to hold speakers and not text"
                f'. If so: bl.open({where!r}, delimiter="|", header={header}, files={{"audio": "{folder}{{id}}.wav"}}).'
            )
    paths = [name if name.startswith(folder) else folder + name for name in map(str.strip, names)]
    fields = {
        key: TextColumn(map(_unescaped, own)) for key, own in zip(("text", "normalized_text"), texts, strict=False)
    }
    return _clips(files, [path if kind_by_name(path) else f"{path}.wav" for path in paths], fields)
