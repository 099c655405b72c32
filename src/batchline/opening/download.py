"""Fetching the well-known datasets."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from batchline.core.cache_folder import download_folder
from batchline.core.errors import Error, unknown_name
from batchline.core.progress import progress
from batchline.core.system import rename
from batchline.storage.remote.urls import without_credentials

MIRROR_VARIABLE = "BATCHLINE_MIRROR"
ATTEMPTS = 2  # at each mirror
SILENCE_SECONDS = 30


class Published(NamedTuple):
    """Where a dataset is served, and what its files are."""

    mirrors: Sequence[str]
    checksums: dict[str, str]  # MD5, by file name


def _idx_files(*checksums: str) -> dict[str, str]:
    names = (f"{split}-{part}-ubyte.gz" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1"))
    return dict(zip(names, checksums, strict=True))


DATASETS = {
    "mnist": Published(
        ["https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"],
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Published(
        [
            "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ],
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "kmnist": Published(
        ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"],
        _idx_files(
            "bdb82020997e1d708af4cf47b453dcf7",
            "e144d726b3acfaa3e44228e80efcd344",
            "5c965bf0a639b31b8f53240b1b52f4d7",
            "7320c461ea6c1c855c0b718fb2a4b134",
        ),
    ),
    "cifar10": Published(
        ["https://www.cs.toronto.edu/~kriz/"], {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"}
    ),
    "cifar100": Published(
        ["https://www.cs.toronto.edu/~kriz/"], {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"}
    ),
}


def download(name: str, folder: str | os.PathLike[str] | None = None) -> Path:
    """Fetch a dataset into `folder/name`, unless it is there already, and give that path, which `bl.open` takes.

    Without a folder it goes to the cache. With BATCHLINE_MIRROR set, files come from `<mirror>/<name>/` alone.
    """
    name = name.lower()
    if name not in DATASETS:
        raise unknown_name("dataset", name, DATASETS)
    mirrors, checksums = DATASETS[name]
    if own := os.environ.get(MIRROR_VARIABLE):
        mirrors = [f"{own.rstrip('/')}/{name}/"]
    home = (download_folder() if folder is None else Path(folder).expanduser().absolute()) / name
    try:
        wanted = [f for f in checksums if not (home / f).is_file() or _md5(home / f) != checksums[f]]
        if folder is not None and (other := next((file for file in wanted if (home / file).exists()), None)):
            raise Error(f"{home / other} is there already, and is not the published file. Move it away first.")
        if wanted:
            _fetch_into(home, {file: checksums[file] for file in wanted}, mirrors)
    except OSError as error:
        raise Error(
            f"{home} cannot be written to: {error.strerror}. Free some space, or choose another folder."
        ) from error
    return home


def _fetch_into(home: Path, checksums: dict[str, str], mirrors: Sequence[str]) -> None:
    """No file appears before all have arrived whole."""
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{home.name}-", dir=home.parent) as workshop:
        (arrived := Path(workshop, home.name)).mkdir()
        for file, checksum in checksums.items():
            _fetch(file, checksum, mirrors, arrived / file)
        try:
            rename(arrived, home)
        except OSError:  # it holds some of the files already
            for file in checksums:
                shutil.move(arrived / file, home / file)


def _fetch(file: str, checksum: str, mirrors: Sequence[str], target: Path) -> None:
    import requests

    failures = {}
    for url in [mirror + file for mirror in mirrors for _ in range(ATTEMPTS)]:
        try:
            with requests.get(url, stream=True, timeout=SILENCE_SECONDS) as response:
                response.raise_for_status()
                with target.open("wb") as out, progress(f"Fetching {file}", None) as advance:
                    for chunk in response.iter_content(1 << 18):
                        advance(out.write(chunk))
            if _md5(target) == checksum:
                return
            cause = "its checksum is not the published one"
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        failures[without_credentials(url)] = cause
    tried = "; ".join(f"{url} ({cause})" for url, cause in failures.items())
    raise Error(f"{file} could not be fetched from {tried}. Try again later, or name a mirror in {MIRROR_VARIABLE}.")


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
