"""The API reference. Its page groups the public names in tables, and everything else comes from their docstrings.

`python -m docsite.api` copies each name's summary into its row. On the site, each table is followed by the whole
docstrings of its names.
"""

import inspect
import pkgutil
import re

from docsite import ROOT

PAGE = ROOT / "docs/reference/api.md"
ROW = re.compile(r"^\| `([\w.]+)` \|(.*)\|\n", re.MULTILINE)


def full_name(name: str) -> str:
    """`bl.open` is `batchline.open`, and `Dataset.map` is `batchline.Dataset.map`."""
    return f"batchline.{name.removeprefix('bl.')}"


def summary(name: str) -> str:
    """The first sentence of a name's docstring."""
    paragraph = " ".join(inspect.getdoc(pkgutil.resolve_name(full_name(name))).split("\n\n")[0].split())
    return re.split(r"(?<=\.) (?=[A-Z`])", paragraph)[0]


def with_summaries(page: str) -> str:
    return ROW.sub(lambda row: f"| `{row[1]}` | {summary(row[1])} |\n", page)


def with_details(page: str) -> str:
    """Link each row to its name's docstring, which mkdocstrings puts below the table."""

    def expand(table: re.Match[str]) -> str:
        names = [row[1] for row in ROW.finditer(table[0])]
        linked = ROW.sub(lambda row: f"| [`{row[1]}`](#{full_name(row[1])}) |{row[2]}|\n", table[0])
        return linked + "".join(
            f"\n::: {full_name(name)}\n    options: {{heading: {name}, toc_label: {name}}}\n" for name in names
        )

    return re.sub(f"(?:{ROW.pattern})+", expand, page, flags=re.MULTILINE)


if __name__ == "__main__":
    PAGE.write_text(with_summaries(PAGE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
