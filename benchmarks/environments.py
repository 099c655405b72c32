"""One virtual environment for each family of peers, since their requirements conflict."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_WORK = ROOT / ".bench"

REQUIREMENTS = {
    # batchline is here too, for the jobs in which it feeds a torch model.
    "torch": [
        *(
            "torch",
            "torchvision",
            "torchaudio",
            "librosa",
            "lhotse",
            "mlx-data",
            "idx2numpy",
            "scikit-image",
            "av",
            "torchcodec",  # which needs FFmpeg's libraries: apt-get install ffmpeg
        ),
        "datasets",
        "grain",
        "webdataset",  # which fetches with curl
        "albumentations",
        "timm",
        "pycocotools",
        "selenium",  # for the viewer: apt-get install chromium chromium-driver
        f"--editable={ROOT}",
    ],
    "tf": ["tensorflow-cpu"],
    "mx": ["mxnet==1.9.1", "numpy==1.23.5"],
}
# Keeps the peers from looking for outside hosts, and TensorFlow from logging its start.
VARIABLES = {
    "PYTHONDONTWRITEBYTECODE": "",  # or a checkout would compile its modules at every launch, unlike an installed peer
    "PYTHONPATH": str(ROOT / "src"),  # environments may be shared with another checkout
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


def python_of(work: Path, name: str, *more: str) -> Path:
    """The interpreter of `work/name`, once the family's packages and `more` are installed there."""
    folder = work.absolute() / name
    python, record = folder / "bin" / "python", folder / "installed.txt"
    installed = record.read_text().splitlines() if record.exists() else []
    wanted = [*REQUIREMENTS[name], *more]
    if not set(wanted) <= set(installed):
        print(f"installing the {name} environment in {folder}", file=sys.stderr)
        if not python.exists():
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        record.write_text("\n".join(sorted({*installed, *wanted})))
    return python


def variables(**more: object) -> dict[str, str]:
    """The environment variables for a process that runs a peer."""
    return {**os.environ, **VARIABLES, **{name: str(value) for name, value in more.items()}}
