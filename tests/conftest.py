import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

from batchline.core.system import WINDOWS
from batchline.loader import seeds

ROOT = Path(__file__).parent.parent

# Keep libraries from looking for cloud hosts.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", RAY_USAGE_STATS_ENABLED="0")
# Each test has an empty cache of its own, but compiled kernels are shared.
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".kernel_cache"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "posix(needs): the test needs something that Windows lacks")


def pytest_runtest_setup(item):
    if WINDOWS and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"Windows lacks {mark.args[0]}")


@pytest.fixture(autouse=WINDOWS)
def files_as_on_posix(monkeypatch, tmp_path_factory):
    """Tests spell out their files' text, so it is written as it stands. Those that make a link or a pipe skip."""

    def write_text(path, text, encoding="utf-8", errors="strict", newline=""):
        path.write_bytes(text.encode(encoding, errors))

    def symlink(target, link, *_, **__):
        if Path(link).parent != top:  # where pytest links to its latest folders
            pytest.skip("Windows lets few users make symbolic links")

    top = tmp_path_factory.getbasetemp()
    monkeypatch.setattr(Path, "write_text", write_text)
    monkeypatch.setattr(os, "symlink", symlink)
    monkeypatch.setattr(os, "mkfifo", lambda *_: pytest.skip("Windows has no pipes in folders"), raising=False)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHLINE_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def samples():
    """Real files from other tools, which are not part of the repository."""
    folder = Path(os.environ.get("BATCHLINE_SAMPLES", ROOT.parent / "shared" / "samples"))
    if not folder.is_dir():
        pytest.skip("the third-party sample files are absent; BATCHLINE_SAMPLES names their folder")
    return folder


@pytest.fixture(scope="session")
def expected(samples):
    return json.loads((samples / "EXPECTED.json").read_text())


@pytest.fixture(autouse=True)
def new_program(monkeypatch):
    """A Loader's default seed depends on the Loaders made before it, which must not be another test's."""
    monkeypatch.setattr(seeds, "_next_seeds", Counter())
    monkeypatch.setattr(seeds, "_abandoned", set())


@pytest.fixture
def datasets(monkeypatch):
    """Hugging Face's library, offline for this test alone. Its variables would be read once, for all later tests."""
    library = pytest.importorskip("datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return library
