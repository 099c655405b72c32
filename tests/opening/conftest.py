import io
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image


class Maker:
    """Writes small datasets. Every picture and array is told apart by one number."""

    def __init__(self, root):
        self.root = root

    @staticmethod
    def pixels(number):
        return (np.arange(3 * 5 * 3).reshape(3, 5, 3) + number).astype(np.uint8)

    def png(self, number=0):
        out = io.BytesIO()
        Image.fromarray(self.pixels(number)).save(out, "PNG")
        return out.getvalue()

    @staticmethod
    def idx(*numbers):
        """An IDX file with one row of four bytes for each number."""
        return (
            b"\0\0\x08\x02" + np.array([len(numbers), 4], ">u4").tobytes() + np.repeat(np.uint8(numbers), 4).tobytes()
        )

    @staticmethod
    def idx_images(count):
        header = b"\0\0\x08\x03" + np.array([count, 3, 5], ">u4").tobytes()
        return header + np.arange(count * 15, dtype=np.uint8).tobytes()

    @staticmethod
    def idx_labels(*labels):
        return b"\0\0\x08\x01" + np.array([len(labels)], ">u4").tobytes() + bytes(labels)

    def pictures(self, *paths):
        return {path: self.png(number) for number, path in enumerate(paths)}

    def folder(self, files, name="data"):
        for path, content in files.items():
            (target := self.root / name / path).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        return self.root / name

    @staticmethod
    def tar(files, compression=""):
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode=f"w:{compression}") as archive:
            for path, content in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return out.getvalue()

    @staticmethod
    def zip(files, method=zipfile.ZIP_DEFLATED):
        out = io.BytesIO()
        with zipfile.ZipFile(out, "w", method) as archive:
            for path, content in files.items():
                archive.writestr(path, content)
        return out.getvalue()

    def file(self, name, content):
        return self.folder({name: content}) / name

    def packed(self, packing, files):
        """The same files as a folder or as one of the kinds of archive."""
        if packing == "folder":
            return self.folder(files)
        backwards = dict(reversed(files.items()))
        if packing.startswith("zip"):
            return self.file("all.zip", self.zip(backwards, zipfile.ZIP_STORED if "stored" in packing else 8))
        return self.file(f"all.{packing}", self.tar(backwards, packing[4:]))


@pytest.fixture
def make(tmp_path):
    return Maker(tmp_path)


@pytest.fixture(params=["folder", "tar", "tar.gz", "zip", "zip-stored"])
def packing(request):
    return request.param
