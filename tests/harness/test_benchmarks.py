import ast
import importlib
import re
import shutil
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_every_job_names_data_and_contenders_that_exist(module):
    for job in module("jobs").JOBS.values():
        assert all(module("data").maker(name) for name in [*job.data.split(), *filter(None, [job.temporary])])
        for run in filter(None, (run for row in job.rows for run in (row.ours, row.peer))):
            file, function = run.subject.split(".")
            tree = ast.parse((ROOT / "benchmarks" / "contenders" / f"{file}.py").read_text("utf-8"))
            assert function in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
            assert hasattr(module("measures"), run.measure)


@pytest.mark.parametrize(
    ("unit", "ours", "peer", "ending"),
    [
        ("samples/s", 12345, 5000, "12,300 samples/s | peer: 5,000 | 2.47x | 2x | yes |"),
        ("s", 3, 1, "3 s | peer: 1 | 0.33x | 2x | **no** |"),
        ("s", None, 1, "? s | peer: 1 |  | 2x | failed |"),
        ("MB", 3, None, "3 MB |  |  | ≤ 2 | **no** |"),
        ("GB/s", 3, None, "3 GB/s |  |  | ≥ 2 | yes |"),
    ],
)
def test_a_row_is_judged_in_its_unit_s_direction(module, unit, ours, peer, ending):
    running = module("running")
    run = running.Run("peer", "")
    row = running.Row("job", run, peer and run, 2, unit)
    assert module("report").Result(row, ours, peer).line() == f"| job | {ending}"


@pytest.fixture
def publish(module, tmp_path):
    """Publishes every job into copies of the pages, and gives the manual's page, the benchmarks' and the chart."""
    paths = "docs/performance.md", "benchmarks/README.md", "docs/performance.svg"
    for path in paths:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / path, tmp_path / path)

    def run(figures):
        rows = [row for job in module("jobs").JOBS.values() for row in job.rows]
        results = [module("report").Result(row, *figures(row)) for row in rows]
        module("publishing").publish(tmp_path, results, {"mnist": 3, "cifar": 1, "zip": 1}, "A machine.")
        return [(tmp_path / path).read_text("utf-8") for path in paths]

    return run


def test_a_headline_is_set_against_its_fastest_peer_and_drawn_to_scale(module, publish):
    peers = {"tf.data": 300, "NumPy loop": 600}
    manual, _, chart = publish(lambda row: (900, row.peer and peers.get(row.peer.name, 100)))
    assert "| MNIST | 900 | NumPy loop | 600 | 1.5x |" in manual
    assert "| CIFAR, crop and flip | 900 | mlx-data | 100 | 9.0x |" in manual
    assert "| JPEG photos, random crop | 900 | tf.data | 300 | 3.0x |" in manual
    widths = [float(bar.get("width")) for bar in ElementTree.fromstring(chart).findall("{*}rect")]
    assert len(widths) == len(module("headlines").Headline)
    assert widths[1] == pytest.approx(6 * widths[0], rel=0.01)


def test_each_figure_stands_on_one_page(publish):
    numbers = defaultdict(lambda: 100_000 * (101 + len(numbers)))  # one for each thing that is measured
    manual, rest, _ = publish(lambda row: (numbers[row.ours, row.figure or row.unit], row.peer and 7))
    assert [number for number in numbers.values() if (f"| {number:,} " in manual) == (f"| {number:,} " in rest)] == []
    assert "Rounds: 1; 3 for `mnist`." in rest


def test_a_drawback_is_listed_only_while_the_peer_wins(publish):
    assert "First open of 475 MB of CSV | 9 s | datasets: 3 | Every cell" in publish(lambda row: (9, 3))[0]
    manual, rest, _ = publish(lambda row: (3, 9))
    assert "475 MB of CSV" not in manual
    assert "First open of 475 MB of CSV | 3 s | datasets: 9 | 3.00x | 1x | yes" in rest


def test_publishing_keeps_the_prose_and_refuses_a_failed_headline(publish):
    def prose(page):
        return re.sub(r"(?s)--publish -->.*?<!-- end", "", page)

    assert prose(publish(lambda row: (2, 1))[0]) == prose((ROOT / "docs/performance.md").read_text("utf-8"))
    with pytest.raises(SystemExit, match="failed"):
        publish(lambda row: (2, None if row.headline else 1))
