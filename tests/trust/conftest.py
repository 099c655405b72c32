import pytest

from fuzz.datasets import MAKERS

ROWS = 70
EXTRAS = {"hdf5": "h5py", "svhn": "scipy"}


@pytest.fixture(params=MAKERS)
def source(request, tmp_path):
    """What to open, in each format in turn. Its files are all that lies in `tmp_path / "data"`."""
    if request.param in EXTRAS:
        pytest.importorskip(EXTRAS[request.param])
    return MAKERS[request.param](tmp_path / "data", ROWS)
