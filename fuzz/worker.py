"""Fuzzing one target in this process: `python -m fuzz.worker TARGET FOLDER [LIBFUZZER ARGUMENT...]`.

An input is a byte that picks one of the target's seeds, and then the content of that seed's first file.
"""

import gc
import inspect
import itertools
import os
import resource
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

import batchline as bl
from fuzz import branches
from fuzz.targets import TARGETS

PARSING_PACKAGES = ("batchline.codecs.", "batchline.formats.", "batchline.opening.", "batchline.storage.")
MEMORY_BYTES = 3 << 30


def instrument() -> None:
    """Numba cannot compile instrumented code, so this comes after the seeds have had their kernels compiled."""
    for function in list(filter(inspect.isfunction, gc.get_objects())):
        if str(function.__module__).startswith(PARSING_PACKAGES) and "kernel" not in function.__globals__:
            atheris.instrument_func(function)


def record(error: Exception, data: bytes, folder: Path) -> None:
    """Keep one input for each place that fails, and let the search go on."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frames[-1], *(frame for frame in frames if "batchline" in frame.filename)][-1]
    path = folder / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
    if not path.exists():
        path.write_bytes(data)
        path.with_suffix(".txt").write_text("".join(traceback.format_exception(error)), errors="backslashreplace")


def main(name: str, folder: str, *arguments: str) -> None:
    target, corpus, findings = TARGETS[name], Path(folder, "corpus"), Path(folder, "findings")
    seeds, runs = list(target.seeds()), itertools.count()
    if target.counts_branches:
        os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp()
        branches.count_branches(target.counts_branches)
    # An input can turn into another container, and then needs that one's kernels.
    containers = [other for other in TARGETS.values() if other.has_scanners]
    for warming in containers if target.has_scanners else [target]:
        for seed in warming.seeds():
            warming.run(seed, seed.content)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(bytes([number]) + seed.content)
    report = atheris.instrument_func(branches.reporter())
    if not target.counts_branches:
        instrument()
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for an overflow
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))

    def run(data: bytes) -> None:
        try:
            target.run(seeds[sum(data[:1]) % len(seeds)], data[1:])
        except bl.Error:
            pass
        except Exception as error:
            record(error, data, findings)
        if target.counts_branches:
            report()
            if next(runs) % 100 == 0:  # libFuzzer ends the process itself
                Path(folder, "branches").write_text(branches.summary())

    atheris.Setup([name, f"-artifact_prefix={findings}/", *arguments, str(corpus)], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
