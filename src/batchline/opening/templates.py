"""`files=` on a folder with no table: rows and fields from the paths themselves."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from batchline.codecs.media import kind_by_name
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.memory import ArrayColumn, TextColumn
from batchline.dataset.dataset import Dataset
from batchline.formats.detection import (
    TABLE_FORMATS,
    FormatDetector,
    has_document_name,
    is_document,
    is_illustration,
    suffix_of,
)
from batchline.formats.file_index import ListedRun
from batchline.formats.tables.links import checked_templates, template_parts
from batchline.layouts.base import BuiltSplit, FileView
from batchline.opening.sources import ExpandedSource
from batchline.opening.splitting import folder_places, lone_split
from batchline.storage.paths import PathIds, Paths, pack

TABLES_TRIED = 16
HEADER_BYTES = 1 << 16
SPLIT = "split"  # the placeholder that names splits


class PathTemplate(NamedTuple):
    """A template of `files=`, parsed."""

    field: str
    text: str
    regex: re.Pattern[str]  # its groups are the folders above the match, and then the placeholders
    placeholders: dict[str, bool]  # whether each is a whole number by its format, as in {id:05d}
    literal_length: int


PathGroups = dict[str, tuple[str, ...]]  # each path's groups


def parse(files: object) -> list[PathTemplate]:
    """The templates of `files=`."""
    return [_parse(str(field), text) for field, text in checked_templates(files or ()).items()]  # an empty one raises


def _parse(field: str, text: str) -> PathTemplate:
    parts = template_parts(text.replace("\\", "/").removeprefix("./") if isinstance(text, str) else text)
    regex, placeholders = "((?:.*/)?)", dict[str, bool]()
    for literal, name, spec in parts:
        regex += "[^/]*".join(map(re.escape, literal.split("*")))
        if name in placeholders:
            regex += rf"(?:\{list(placeholders).index(name) + 2})"
        elif name is not None:
            placeholders[name] = spec.endswith("d")
            regex += "([0-9]{1,18})" if placeholders[name] else "([^/]+)"
    # Suffixes are spelt in either case within one dataset.
    regex = re.sub(r"(\\\.[A-Za-z0-9]+)$", r"(?i:\1)", regex)
    return PathTemplate(field, text, re.compile(regex, re.DOTALL), placeholders, sum(len(part[0]) for part in parts))


def has_table(runs: Sequence[ListedRun], templates: Sequence[PathTemplate], detector: FormatDetector) -> bool:
    """Whether there is a table for the templates to take their values from."""
    wanted = [name.lower().encode() for template in templates for name in template.placeholders]
    files = [file for run in runs if run.kind is None for file in run.files()[:TABLES_TRIED]]
    files.sort(key=lambda file: (is_document(file.path), file.path.count("/")))
    for found in map(detector.detect, files[:TABLES_TRIED]):
        if found.listed.is_named or (found.kind in TABLE_FORMATS and not has_document_name(found.listed.path)):
            head = found.file.head(HEADER_BYTES).replace(b"\0", b"").lower()
            is_text = found.kind == "table" and not found.listed.is_named and any(run.kind for run in runs)
            if not is_text or all(name in head for name in wanted):
                return True
    return False


def template_splits(
    source: ExpandedSource, files: FileView, runs: Sequence[ListedRun], templates: Sequence[PathTemplate], wrapper: str
) -> dict[str | None, BuiltSplit]:
    """The rows of each split, by its stored name. Every media file must match a template."""
    matches = _matches(source, runs, templates)
    folders = {groups[0] for own in matches.values() for groups in own.values()}
    places = folder_places(dict.fromkeys(folders, False))
    by_folder = {folder: place.split or lone_split(folders, None) for folder, place in places.items()}
    if len(set(by_folder.values())) < len(folders):
        one, other = sorted(folders, key=lambda folder: (str(by_folder[folder]), folder))[:2]
        raise Error(
            f"The templates match files in both {source.below(one)} and {source.below(other)}. Open one of these, or "
            f"give that folder a placeholder too, as in {'{folder}/' + templates[0].text!r}."
        )
    splits: dict[str | None, dict[str, PathGroups]] = {}
    for template in templates:
        at = list(template.placeholders).index(SPLIT) + 1 if SPLIT in template.placeholders else None
        for path, groups in matches[template.field].items():
            split = by_folder[groups[0]] if at is None else groups[at]
            splits.setdefault(split, {each.field: {} for each in templates})[template.field][path] = groups
    if len(splits) > 1 and None in splits:
        splits["other"] = splits.pop(None)
    numeric = _numeric_placeholders(templates, matches)
    return {
        split: BuiltSplit(partial(_dataset, files, templates, own, numeric, wrapper)) for split, own in splits.items()
    }


def _matches(
    source: ExpandedSource, runs: Sequence[ListedRun], templates: Sequence[PathTemplate]
) -> dict[str, PathGroups]:
    """By field. A file that fits several templates belongs to the one that spells out the most of it."""
    ordered = sorted(templates, key=lambda template: -template.literal_length)
    other_suffixes = {suffix_of(template.text) for template in templates if not kind_by_name(template.text)}
    matches: dict[str, PathGroups] = {template.field: {} for template in templates}
    unmatched = []
    for run in runs:
        for path in (run.folder + name for name in run.names if run.kind or suffix_of(name) in other_suffixes):
            for template in ordered:
                if match := template.regex.fullmatch(path):
                    if run.kind or not has_document_name(path):
                        matches[template.field][path] = match.groups()
                    break
            else:
                unmatched += [path] if run.kind and not is_illustration(path) else []
    if unmatched:
        raise Error(
            f"{len(unmatched):,} media files in {source.name} match no template of files=, such as {unmatched[0]!r}. "
            "Add a template for them, or open a folder or a glob that leaves them out."
        )
    for template in templates:
        if not matches[template.field]:
            raise Error(f"No file in {source.name} matches the template {template.text!r}. Check it, and the path.")
    return matches


def _numeric_placeholders(templates: Sequence[PathTemplate], matches: Mapping[str, PathGroups]) -> set[str]:
    """Those that are whole numbers in every path. An id, a label and numbers with leading zeros stay text."""
    is_number = re.compile("0|[1-9][0-9]{0,17}").fullmatch
    verdicts: dict[str, bool] = {}
    for template in templates:
        for at, (name, is_declared) in enumerate(template.placeholders.items(), 1):
            is_name = name in ("id", "label") or name.endswith("_id")
            fits = not is_name and all(is_number(groups[at]) for groups in matches[template.field].values())
            verdicts[name] = verdicts.get(name, True) and (is_declared or fits)
    return {name for name, verdict in verdicts.items() if verdict}


def _dataset(
    files: FileView,
    templates: Sequence[PathTemplate],
    matches: Mapping[str, PathGroups],
    numeric: set[str],
    wrapper: str,
) -> Dataset:
    main = max(templates, key=lambda template: len(template.placeholders))  # of equals, the first
    rows = sorted(matches[main.field])
    values = _values(main, matches[main.field], rows, numeric)
    columns: dict[str, Column] = {}
    for template in templates:
        paths = rows if template is main else _partners(files, template, matches[template.field], rows, values, numeric)
        columns[template.field] = files.media(paths, kind_by_name(paths[0]) or "bytes" if paths else None)
        values = values | _values(template, matches[template.field], paths, numeric) | values
    if clash := columns.keys() & values.keys():
        raise Error(f"{min(clash)!r} is both a field and a placeholder in files=. Rename one of them.")
    for name, own in values.items():
        if name != SPLIT:
            columns[name] = ArrayColumn(np.array(own, np.int64)) if name in numeric else TextColumn(map(str, own))
    return Dataset(columns, ids=PathIds(Paths(pack(path.removeprefix(wrapper) for path in rows))))


def _values(
    template: PathTemplate, matches: PathGroups, paths: Sequence[str], numeric: set[str]
) -> dict[str, Sequence[str | int]]:
    columns = {name: [matches[path][at] for path in paths] for at, name in enumerate(template.placeholders, 1)}
    return {name: list(map(int, own)) if name in numeric else own for name, own in columns.items()}


def _partners(
    files: FileView,
    template: PathTemplate,
    matches: PathGroups,
    rows: Sequence[str],
    values: Mapping[str, Sequence[str | int]],
    numeric: set[str],
) -> list[str]:
    """The file of `template` that goes with each row. Each row must have one, and each file a row."""
    shared = [name for name in template.placeholders if name in values and name != SPLIT]
    if not shared:
        raise Error(f"The template {template.text!r} shares no placeholder with the others, so nothing joins them.")
    own = _values(template, matches, list(matches), numeric)
    by_key: dict[tuple[str | int, ...], str] = {}
    for path, key in zip(matches, zip(*(own[name] for name in shared), strict=True), strict=True):
        if by_key.setdefault(key, path) != path:
            raise Error(
                f"{files.location(path)} and {by_key[key]} would go with the same row. Tell them apart with a "
                "placeholder that all templates share, or give each a template of its own."
            )
    keys = list(zip(*(values[name] for name in shared), strict=True))
    lonely = [(row, template.text) for row, key in zip(rows, keys, strict=True) if key not in by_key]
    lonely += [(by_key[key], "the other templates") for key in sorted(by_key.keys() - set(keys))]
    if lonely:
        raise Error(
            f"{len(lonely):,} files have no partner: nothing that matches {lonely[0][1]} goes with "
            f"{files.location(lonely[0][0])}. Add the missing files, move these away, or check the templates."
        )
    return [by_key[key] for key in keys]
