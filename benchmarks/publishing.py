"""Writing results to the manual's page, the README's chart and the page beside the benchmarks."""

from html import escape
from pathlib import Path

from benchmarks.headlines import Headline
from benchmarks.report import HEADER, Result, number, table_line

START, END = "<!-- {}: python -m benchmarks --publish -->", "<!-- end -->"
# No background, and colours that can be read on a white page and on a black one. The page's own scheme improves on
# them where the browser passes it on.
CHART_STYLE = (
    "text{fill:#6e7781;font:13px Helvetica,Arial,sans-serif} .strong{font-weight:700}"
    " rect{fill:#2f81f7} line{stroke:#848d97} .ratio{fill:#2f81f7;font-weight:700}"
    " @media(prefers-color-scheme:dark){text{fill:#848d97}}"
)


def publish(root: Path, results: list[Result], rounds: dict[str, int], conditions: str) -> None:
    """Each of batchline's figures goes to one page: the manual's if users care about it, and else the benchmarks'."""
    headlines, losses = headlines_of(results), [result for result in results if _is_noticed_loss(result)]
    in_manual = [*headlines, *losses]
    if any(result.failed for result in results if result.row.headline):
        raise SystemExit("A contender failed in a headline job's latest run. Run that job again.")

    def hidden(result: Result) -> int:
        return 3 if result in in_manual else int(_measured(result) in map(_measured, in_manual))

    repeated = {count: [f"`{job}`" for job in rounds if rounds[job] == count] for count in sorted({*rounds.values()})}
    usual = max(repeated, key=lambda count: len(repeated[count]))
    others = "".join(f"; {count} for {', '.join(jobs)}" for count, jobs in repeated.items() if count != usual)
    targets = [HEADER, *(result.line(hidden(result)) for result in results), "", f"Rounds: {usual}{others}."]
    rewrite(root / "benchmarks" / "README.md", targets="\n".join(targets))
    rewrite(
        root / "docs" / "performance.md",
        headlines=_headline_table(headlines),
        losses=_loss_table(losses),
        conditions=conditions,
    )
    (root / "docs" / "performance.svg").write_text(chart(headlines), "utf-8")


def headlines_of(results: list[Result]) -> list[Result]:
    """For each headline, the row in which batchline's lead is smallest."""
    rivals = ([each for each in results if each.row.headline is name and not each.failed] for name in Headline)
    return [min(rows, key=lambda result: result.ratio) for rows in rivals if rows]


def rewrite(page: Path, **parts: str) -> None:
    """Replace what stands between each part's two marks."""
    text = page.read_text("utf-8")
    for name, part in parts.items():
        start = START.format(name)
        before, rest = text.split(start)
        text = f"{before}{start}\n\n{part}\n\n{END}{rest.partition(END)[2]}"
    page.write_text(text, "utf-8")


def chart(results: list[Result]) -> str:
    """A bar of batchline's rate over the peer's for each row, and a line where the two would be equal."""
    width, left, top, step = 640, 190, 28, 19
    height, scale = top + len(results) * step + 16, 260 / max(1, *(result.ratio for result in results))
    title = "How much faster batchline is than the fastest alternative, on two cores"
    parts = [f"<title>{title}</title>", f"<style>{CHART_STYLE}</style>", f'<text y="14" class="strong">{title}</text>']
    for y, result in zip(range(top, height, step), results, strict=False):
        end = left + max(1, result.ratio) * scale
        parts += [
            f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{escape(result.row.headline)}</text>',
            f'<rect x="{left}" y="{y}" width="{result.ratio * scale:.1f}" height="13" rx="2"/>',
            f'<text x="{end + 6:.1f}" y="{y + 11}"><tspan class="ratio">{result.ratio:.1f}x</tspan> vs '
            f"{escape(result.row.peer.name)}</text>",
        ]
    equal = f"{left + scale:.1f}"
    parts += [
        f'<line x1="{equal}" x2="{equal}" y1="{top - 4}" y2="{height - 18}"/>',
        f'<text x="{equal}" y="{height - 4}" text-anchor="middle">1x</text>',
    ]
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', *parts, "</svg>\n"])


def _headline_table(results: list[Result]) -> str:
    lines = ["| Job | batchline, samples/s | Fastest alternative | Its samples/s | Ratio |\n|---|--:|---|--:|--:|"]
    for result in results:
        peer = result.row.peer.name, number(result.peer)
        lines.append(table_line(result.row.headline, number(result.ours), *peer, f"{result.ratio:.1f}x"))
    return "\n".join(lines)


def _loss_table(results: list[Result]) -> str:
    lines = ["| Case | batchline | Alternative | Why |\n|---|--:|--:|---|"]
    lines += (table_line(each.row.title, each.our_cell, each.peer_cell, each.row.drawback) for each in results)
    return "\n".join(lines)


def _is_noticed_loss(result: Result) -> bool:
    """A drawback with no peer is a cost that others do not have at all."""
    return bool(result.row.drawback) and not result.failed and (result.row.peer is None or result.ratio < 1)


def _measured(result: Result) -> tuple[object, ...]:
    return result.row.ours, result.row.unit, result.ours
