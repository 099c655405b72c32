import ast
import importlib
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
            tree = ast.parse((ROOT / "benchmarks" / "contenders" / f"{file}.py").read_text())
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


def test_publishing_changes_only_the_table_and_draws_bars_to_scale(module, tmp_path):
    report, page = module("report"), tmp_path / "page.md"
    page.write_text(f"above\n{report.START}\nold\n{report.END}\nbelow")
    report.rewrite_table(page, "new")
    assert page.read_text() == f"above\n{report.START}\n\nnew\n\n{report.END}\nbelow"

    result = report.Result(module("jobs").JOBS["cifar"].rows[0], 900, 300)
    _, ours, peer = ElementTree.fromstring(report.chart([result])).findall("{*}rect")
    assert float(ours.get("width")) == pytest.approx(3 * float(peer.get("width")))
