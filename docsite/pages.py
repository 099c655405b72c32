"""The files of the site: docs/, the Markdown at the top, and a page for each other file that those link to.

The manual links to examples and the changelog by their paths, which suits a reader of the Markdown. A site holds only
its own folder, so those files are copied under `repository/` and the links are bent to match.
"""

import os
import posixpath
import re
from collections.abc import Collection
from pathlib import Path

# Code comes first, so that what looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"(`{3,}).*?\1|`[^`\n]*`|(?<=\]\()(?![a-z]+:)(?P<path>[^)#\s]+)", re.DOTALL)
PICTURES = {".gif", ".jpg", ".png", ".svg", ".webp"}


def collect(root: Path) -> tuple[dict[str, bytes], list[str]]:
    """Each file's content by its name in the site, and a message for each link to a file that does not exist."""
    contents, broken = {}, []
    waiting = [*root.glob("*.md"), *(path for path in (root / "docs").rglob("*") if path.is_file())]

    def bend(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = Path(os.path.normpath((source if source.is_dir() else source.parent) / match["path"]))
        if not target.exists() or not target.is_relative_to(root):
            broken.append(f"{source.relative_to(root).as_posix()} links to {match['path']}, which does not exist.")
            return match[0]
        waiting.append(target)
        return posixpath.relpath(site_name(root, target), posixpath.dirname(name) or ".")

    while waiting:
        source = waiting.pop()
        if (name := site_name(root, source)) not in contents:
            is_page = name.endswith(".md")
            contents[name] = CODE_OR_LINK.sub(bend, as_page(root, source)).encode() if is_page else source.read_bytes()
    return contents, broken


def navigation_faults(config: str, names: Collection[str]) -> list[str]:
    """A message for each entry of the navigation that has no page, and each page of docs/ that has no entry."""
    listed = set(re.findall(r"^ +- (?:.+: )?(\S+\.md)$", config, re.MULTILINE))
    pages = {name for name in names if name.endswith(".md") and not name.startswith("repository/")}
    missing = [f"mkdocs.yml lists {name}, which does not exist." for name in sorted(listed.difference(names))]
    return missing + [f"docs/{name} is not in the nav of mkdocs.yml." for name in sorted(pages - listed)]


def site_name(root: Path, path: Path) -> str:
    if path.is_file() and path.is_relative_to(root / "docs"):
        return path.relative_to(root / "docs").as_posix()
    # The generator passes over hidden names, such as .ci/run.
    name = "/".join(["repository", *(part.lstrip(".") for part in path.relative_to(root).parts)])
    return name if path.suffix in {".md", *PICTURES} else f"{name}.md"


def as_page(root: Path, path: Path) -> str:
    """Markdown as it is, a folder as a list of its files, and any other file as a block of code."""
    title = f"# `{path.relative_to(root).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(file.name for file in path.iterdir() if file.suffix in {".md", ".py"})
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}````{path.suffix[1:]}\n{text}````\n"
