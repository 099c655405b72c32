"""Miniature sound datasets, in which each clip's samples tell its number."""

import io
import tarfile
import zipfile

import numpy as np
import soundfile

import batchline as bl

RATE = 16000
# Text that a table reader would take for quoting, a gap or a number.
AWKWARD = ['"Well," he said', "NA", "007", "", 'a 5" nail', "1.50", "null", "naïve  café"]


def clip(number, format="WAV", frames=160):
    out = io.BytesIO()
    soundfile.write(out, np.arange(number, number + frames).astype(np.int16), RATE, format=format)
    return out.getvalue()


def numbers(ds):
    """The first sample of each row."""
    return [round(float(ds[row]["audio"][0]) * 32768) for row in range(len(ds))]


def class_names(ds):
    return [ds.fields["label"].classes[label] for label in np.asarray(ds["label"])]


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def inside(folder, files):
    return {folder + path: content for path, content in files.items()}


def archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as out:
            for name, content in files.items():
                out.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as out:
        for name, content in files.items():
            data, member = content.encode() if isinstance(content, str) else content, tarfile.TarInfo(name)
            member.size = len(data)
            out.addfile(member, io.BytesIO(data))
    return path


def every_form(root, folder, files):
    """A dataset as a folder, inside a wrapper, as two kinds of archive, and as a folder that holds its archive."""
    wrapped = inside(folder, files)
    write(root / "unpacked", wrapped)
    packed = [archive(root / "tar" / "all.tar.gz", wrapped), archive(root / "zip" / "all.zip", wrapped)]
    return [root / "unpacked" / folder, root / "unpacked", *packed, root / "tar"]


def unexplained(source):
    from batchline.opening.discovery import find_catalog

    return find_catalog(source).unexplained


def texts(source, **options):
    return list(bl.open(source, **options)["text"])
