"""What single ops are timed on."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.workloads import paths_in


def pictures(data: Path, count: int = 256, side: int = 224) -> Any:
    """A corner of each of the first photos, as one array."""
    return np.stack([Image.open(path).crop((0, 0, side, side)) for path in paths_in(data / "photos")[:count]])
