"""The folders that Hugging Face's libraries write: repositories, `save_to_disk`, and the two caches."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error, listed, unknown_name
from batchline.formats.detection import METADATA_NAMES, has_document_name, natural_order, suffix_of
from batchline.layouts.base import FileView, InnerFolder, LayoutMatch, StoredSplit

DERIVED = ["**/cache-*.arrow", "**/tmp*"]  # what map, filter and shuffle leave beside the data
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)


def find_snapshot(files: FileView) -> InnerFolder | None:
    """The hub's cache has a folder for each revision of a repository, and refs/main names the current one."""
    if not {"blobs/", "refs/"} & set(files.names()) or "" not in files.targets:
        return None
    snapshots = files.glob("snapshots/*/")
    if files.exists("refs/main") and (main := f"snapshots/{files.text('refs/main').strip()}/") in snapshots:
        return InnerFolder("refs/main names the current snapshot", main)
    if len(snapshots) > 1:
        calls = " or ".join(f"bl.open({files.location(folder)!r})" for folder in snapshots[:4])
        raise Error(f"{files.location()} holds several revisions of a dataset. Choose one: {calls}.")
    return InnerFolder("it holds one snapshot", snapshots[0])


def find_saved(files: FileView) -> LayoutMatch | None:
    """`save_to_disk` lists a Dataset's files in state.json, and a DatasetDict's splits in dataset_dict.json."""
    if files.exists("dataset_dict.json"):
        names = _entry(files.json("dataset_dict.json"), "splits", list)
        splits: dict[str | None, StoredSplit | None] = {str(name): _saved(files, f"{name}/") for name in names}
    else:
        splits = {None: _saved(files, "")}
    found = {name: split for name, split in splits.items() if split}
    return LayoutMatch("state.json lists its files", found, DERIVED) if found else None


def _saved(files: FileView, folder: str) -> StoredSplit | None:
    path = f"{folder}state.json"
    if not folder and b"_data_files" not in files.head(path, 1 << 12):
        return None  # many programs write a state.json
    state = files.json(path)
    if _entry(state, "_indices_data_files", list):
        raise Error(
            f"{files.location(path)} gives the order of its rows in a separate file, as early versions of "
            "`datasets` did. Open it with bl.open(datasets.load_from_disk(path))."
        )
    return StoredSplit(
        [folder + _entry(entry, "filename", str) for entry in _entry(state, "_data_files", list)], "arrow"
    )


def find_cached(files: FileView) -> LayoutMatch | None:
    """`load_dataset` keeps NAME-SPLIT.arrow, or its shards, beside a dataset_info.json that lists the splits."""
    if not (arrows := [path for path in files.glob("*.arrow") if not path.startswith("cache-")]):
        return None
    splits: dict[str | None, StoredSplit] = {}
    for name in _entry(files.json("dataset_info.json"), "splits", dict):
        is_own = re.compile(rf".+-{re.escape(name)}(-\d{{5}}-of-\d{{5}})?\.arrow").fullmatch
        splits[name] = StoredSplit(list(filter(is_own, arrows)), "arrow")
    is_found = any(split.files for split in splits.values())
    return LayoutMatch("dataset_info.json lists its splits", splits, DERIVED) if is_found else None


def find_repository(files: FileView, *, config: str | None = None) -> LayoutMatch | InnerFolder | None:
    """The YAML at the top of a repository's README.md lists its configs, with the files of each split."""
    if not files.head("README.md", 64).lstrip(b"\xef\xbb\xbf \r\n").startswith(b"---"):
        return None
    header = _FRONT_MATTER.match(files.text("README.md"))
    if not header or not re.search("^configs:", header[1], re.MULTILINE):
        return None
    card = files.yaml("README.md", header[1])
    configs = {str(each["config_name"]): each for each in _entry(card, "configs", list) if _has(each, "config_name")}
    if "" not in files.targets:
        configs = {name: each for name, each in configs.items() if _is_target(files, each)}
    if not configs:
        return None
    name = _chosen(files, configs, config)
    reason = f"README.md lists the files of the config {name!r}"
    paths = {split: _matches(files, own) for split, own in _patterns(configs[name]).items()}
    if not paths or any(_is_media(path) for own in paths.values() for path in own):  # which folders label and split
        folder = _folder(configs[name])
        if not folder and len(configs) > 1:
            raise Error(
                f"The config {name!r} of {files.location()} shares its folder with others. Open its files by their "
                f"glob, as in bl.open({files.location(next(iter(_patterns(configs[name]).values()), ['*'])[0])!r})."
            )
        return InnerFolder(reason, folder) if folder else None
    delimiter = configs[name].get("sep") or configs[name].get("delimiter")
    options, classes = {"delimiter": delimiter} if delimiter else {}, _class_names(card, name)
    splits: dict[str | None, StoredSplit] = {
        split: StoredSplit(own, options=options, classes=classes) for split, own in paths.items()
    }
    others = [glob for each in configs.values() for own in _patterns(each).values() for glob in own]
    return LayoutMatch(reason, splits, others)


def _chosen(files: FileView, configs: Mapping[str, Any], config: str | None) -> str:
    if config is not None:
        if config not in configs:
            raise unknown_name("config", config, configs)
        return config
    usual = [name for name, each in configs.items() if len(configs) == 1 or name == "default" or each.get("default")]
    if len(usual) != 1:
        raise Error(
            f"{files.location()} holds the configs {listed(configs)}. Choose one, as in "
            f"bl.open({files.location()!r}, config={next(iter(configs))!r})."
        )
    return usual[0]


def _patterns(config: Mapping[str, Any]) -> dict[str, list[str]]:
    """The globs of each split. Those that are given without one are "train"."""
    given = _as_list(config.get("data_files"))
    by_split = {str(each["split"]): _as_list(each.get("path")) for each in given if _has(each, "split")}
    folder = _entry(config, "data_dir", str)
    return {
        split: [posixpath.normpath(posixpath.join(folder, str(glob))) for glob in globs]
        for split, globs in (by_split or ({"train": given} if given else {})).items()
    }


def _matches(files: FileView, globs: list[str]) -> list[str]:
    found = (path for glob in globs for path in sorted(files.glob(glob), key=natural_order))
    return [path for path in dict.fromkeys(found) if not has_document_name(path)]


def _folder(config: Mapping[str, Any]) -> str:
    """The folder that holds all of a config's files."""
    starts = [re.split(r"[*?\[]", glob)[0] for own in _patterns(config).values() for glob in own]
    folders = [posixpath.dirname(start) for start in starts] or [posixpath.normpath(_entry(config, "data_dir", str))]
    common = posixpath.commonpath([folder.lstrip("/") for folder in folders])
    return f"{common}/" if common else ""


def _is_target(files: FileView, config: Mapping[str, Any]) -> bool:
    """Whether the user named a folder that holds a whole split of this config."""
    folders = tuple(target for target in files.targets if target.endswith("/"))
    return any(all(glob.startswith(folders) for glob in own) for own in _patterns(config).values())


def _is_media(path: str) -> bool:
    is_metadata = posixpath.basename(path) in METADATA_NAMES
    return bool(kind_by_name(path)) or is_metadata or suffix_of(path) == ".zip"


def _class_names(card: Any, config: str) -> dict[str, list[str]]:
    """The names of each ClassLabel feature, which text files cannot hold themselves."""
    infos = [each for each in _as_list(card.get("dataset_info")) if _has(each, "features")]
    classes = {}
    for info in (each for each in infos if str(each.get("config_name", config)) == config):
        for feature in _entry(info, "features", list):
            label = _entry(_entry(feature, "dtype", dict), "class_label", dict)
            by_number = {str(number): name for number, name in _entry(label, "names", dict).items()}
            if names := _entry(label, "names", list) or [by_number.get(str(n), n) for n in range(len(by_number))]:
                classes[str(feature.get("name"))] = list(map(str, names))
    return classes


def _has(value: Any, key: str) -> bool:
    return isinstance(value, dict) and key in value


def _entry(value: Any, key: str, kind: type) -> Any:
    """`value[key]`, or an empty `kind` if it is missing or of another type."""
    return value[key] if _has(value, key) and isinstance(value[key], kind) else kind()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
