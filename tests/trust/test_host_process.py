"""Using batchline leaves the program's process as it was.

This file runs itself in a fresh process, with empty caches. The libraries are imported before the first snapshot,
since what they do when imported is not batchline's doing.
"""

import gc
import importlib
import importlib.util
import json
import locale
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import redirect_stdout, suppress
from pathlib import Path

import numpy as np
import pytest

resource = pytest.importorskip("resource", reason="Windows lacks limits on resources")

PICTURES = {"jpg": "Jpeg", "png": "Png", "webp": "WebP", "gif": "Gif", "bmp": "Bmp", "tif": "Tiff", "ppm": "Ppm"}
PICTURES["avif"] = "Avif"
GUARDED = ["PIL.Image", "PIL.ImageFile", *(f"PIL.{name}ImagePlugin" for name in PICTURES.values())]
GUARDED += ["numba", "numba.core.config", "numba.core.caching", "numba.core.compiler", "numba.core.codegen"]
LIBRARIES = ["fsspec", "h5py", "pandas", "pyarrow.parquet", "rich.progress", "scipy.io", "scipy.linalg", "soundfile"]
LIBRARIES += ["torchvision.transforms.v2"]
CONTAINERS = ["npz", "parquet", "tfrecord", "recordio", "webdataset", "png", "jpg", "webp"]
PILLOWS_OWN = {"_initialized"}  # how many of its plugins it has imported


def settings():
    """What must hold at every moment, and not only afterwards."""
    modules = sys.modules
    return {
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "Numba's cache": modules["numba.core.config"].CACHE_DIR,
        "Pillow's leniency": repr(modules["PIL.ImageFile"].LOAD_TRUNCATED_IMAGES),
        "Pillow's limit": modules["PIL.Image"].MAX_IMAGE_PIXELS,
        "folder": os.getcwd(),
    }


def snapshot():
    os.umask(umask := os.umask(0))
    state = settings() | {
        "warning filters": (list(warnings.filters), warnings.showwarning),
        "signal handlers": {number: signal.getsignal(number) for number in signal.Signals},
        "umask": umask,
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.stdout, sys.stderr),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), list(sys.path), locale.setlocale(0)),
        "open files": resource.getrlimit(resource.RLIMIT_NOFILE),
        "random": random.getstate(),
        "NumPy's generator": [np.asarray(part).tobytes() for part in np.random.get_state()],
        "NumPy's settings": (np.geterr(), np.get_printoptions()),
    }
    for name, logger in logging.root.manager.loggerDict.items():
        state[f"logger {name}"] = getattr(logger, "level", 0)
    for module in GUARDED:
        for name, value in vars(sys.modules[module]).items():
            if name not in PILLOWS_OWN and (callable(value) or isinstance(value, str | int | float | None)):
                state[f"{module}.{name}"] = value
    if torch := sys.modules.get("torch"):
        state["torch's generator"] = torch.get_rng_state().numpy().tobytes()
        state["torch's settings"] = torch.initial_seed(), torch.get_num_threads(), torch.is_grad_enabled()
    return state


def epoch(bl, ds, **options):
    assert len(list(bl.Loader(ds, 2, shuffle=True, threads=2, **options))) == -(-len(ds) // 2)


def pictures(bl):
    from PIL import Image

    pixels = np.random.default_rng(0).integers(0, 256, (120, 160, 3), np.uint8)
    for label in ("cat", "dog"):
        Path("pictures", label).mkdir(parents=True)
        for suffix in PICTURES:
            Image.fromarray(pixels).save(f"pictures/{label}/{suffix}.{suffix}")
    epoch(bl, bl.open("pictures"))


def ops(bl):
    epoch(bl, bl.open("pictures").map(image=[bl.RandomResizedCrop(16), bl.RandomFlip(), bl.Normalize()]))


def audio(bl):
    import soundfile

    Path("sounds").mkdir()
    for suffix in ("wav", "flac", "ogg", "mp3"):
        soundfile.write(f"sounds/{suffix}.{suffix}", np.sin(np.arange(8000) / 9) / 2, 16_000)
    epoch(bl, bl.open("sounds").map(audio=bl.Resample(8000)))


def exports(bl):
    for format in CONTAINERS:
        out = "export.npz" if format == "npz" else f"export-{format}"
        bl.export(bl.open("pictures"), out, to=format)
        epoch(bl, bl.open(out))


def tables(bl):
    for name, text in [("t.csv", "x,label\n1,a\n2,b\n"), ("t.jsonl", '{"x": [1]}\n{"x": [2, 3]}\n')]:
        Path(name).write_text(text)
        epoch(bl, bl.open(name))


def arrays(bl):
    import tarfile

    with tarfile.open("members.tar", "w") as tar:
        for number in range(1, 40):
            np.save("member.npy", np.arange(number))
            tar.add("member.npy", f"{number:02}.tokens.npy")
    epoch(bl, bl.open("members.tar"))
    epoch(bl, bl.open("member.npy"))
    if h5py := sys.modules.get("h5py"):
        with h5py.File("a.h5", "w") as file:
            file["x"] = np.eye(4)
        epoch(bl, bl.open("a.h5"))
    if scipy_io := sys.modules.get("scipy.io"):
        scipy_io.savemat("a.mat", {"X": np.zeros((32, 32, 3, 4), np.uint8), "y": np.ones((4, 1), np.uint8)})
        epoch(bl, bl.open("a.mat"))


def commands(bl):
    from batchline.cli.main import main

    for words in ("info pictures", "check pictures", "stats pictures", "show pictures -o sheet.png"):
        with tempfile.TemporaryFile("w") as out, redirect_stdout(out), suppress(SystemExit):
            sys.argv[1:] = words.split()
            main()
    assert Path("sheet.png").exists()


def functions(bl):
    epoch(bl, bl.open("pictures").map(image=lambda image: image[::2]))
    if v2 := sys.modules.get("torchvision.transforms.v2"):
        epoch(bl, bl.open("pictures").map(image=bl.Apply(v2.RandomChannelPermutation(), pil=True)))


USES = {use.__name__: use for use in (pictures, ops, audio, exports, tables, arrays, commands, functions)}


def use_widely():
    """Gives, for each use, the names of what it changed, or its error."""
    for name in GUARDED + LIBRARIES:
        if importlib.util.find_spec(name.partition(".")[0]):
            importlib.import_module(name)
    sys.modules["PIL.ImageFile"].LOAD_TRUNCATED_IMAGES = True
    usual, glimpsed, found = settings(), set(), {}

    def watch():
        while not threading.Event().wait(0.002):
            glimpsed.update(name for name, value in settings().items() if value != usual[name])

    threading.Thread(target=watch, daemon=True).start()
    before = snapshot()
    for name, use in USES.items():
        try:
            use(importlib.import_module("batchline"))
        except Exception as error:
            glimpsed.add(repr(error))
        after = snapshot()
        found[name] = sorted(glimpsed | {key for key in before if after.get(key) != before[key]})
        glimpsed.clear()
        before = after
    return found


@pytest.fixture(scope="module")
def changes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    caches = {"BATCHLINE_CACHE": str(folder / "cache"), "NUMBA_CACHE_DIR": str(folder / "kernels")}
    subprocess.run([sys.executable, __file__], cwd=folder, env=os.environ | caches, check=True)
    return json.loads((folder / "changes.json").read_text())


@pytest.mark.parametrize("use", USES)
def test_the_process_is_left_as_it_was(changes, use):
    assert changes[use] == []


if __name__ == "__main__":
    Path("changes.json").write_text(json.dumps(use_widely()))
