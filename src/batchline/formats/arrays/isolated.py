"""Running a C library's parser in a process of its own, because damaged files can crash it or make it spin."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from batchline.core.errors import Error
from batchline.core.system import die_after
from batchline.storage.files import File

CHUNK_BYTES = 1 << 20
# The processor time that a reader may take without yielding anything.
BASE_SECONDS = 10
BYTES_A_SECOND = 1 << 22

IsolatedReader = Callable[..., Iterator[bytes]]


def output(reader: IsolatedReader, file: File, *arguments: Any) -> Iterator[bytes]:
    """The bytes that `reader(file, *arguments)` yields, in pieces of any size."""
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as job, tempfile.TemporaryFile() as log:
        pickle.dump((reader, file, arguments), job)
        job.seek(0)
        with subprocess.Popen(command, stdin=job, stdout=subprocess.PIPE, stderr=log, env=environment) as child:
            assert child.stdout is not None
            try:
                while chunk := child.stdout.read(CHUNK_BYTES):
                    yield chunk
                child.wait()
            finally:
                child.kill()
        if child.returncode:
            file.check()
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()
            cause = lines[-1] if lines and child.returncode == 1 else "the library that reads it crashed or hung"
            raise Error(f"{file.name} cannot be read: {cause:.300}. If it is incomplete or damaged, download it again.")


def _serve() -> None:
    reader, file, arguments = pickle.load(sys.stdin.buffer)
    seconds = BASE_SECONDS + file.size / BYTES_A_SECOND
    die_after(seconds)
    for chunk in reader(file, *arguments):
        sys.stdout.buffer.write(chunk)
        die_after(seconds)


if __name__ == "__main__":
    _serve()
