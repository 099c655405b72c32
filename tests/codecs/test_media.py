import subprocess
import sys

import numpy as np
import pytest

from batchline.codecs.audio import Clip
from batchline.codecs.media import MEDIA, kind_by_head, kind_by_name, unread_format
from batchline.core.field import Field
from batchline.report.pictures import picture_of

ROWS = {"image": np.zeros((4, 4, 3), np.uint8), "audio": Clip(np.zeros(9, np.float32), 8000, str)}
ROWS["video"] = np.zeros((2, 4, 4, 3), np.uint8)


@pytest.mark.parametrize("kind", MEDIA.values(), ids=list(MEDIA))
def test_each_kind_recognises_and_draws_what_it_writes(kind):
    field = Field(kind.name, np.dtype(np.uint8))
    for file_type in kind.file_types:
        (data,) = kind.encode([ROWS[kind.name]], field, file_type, None)
        assert kind.sniff(data) == f".{file_type}"
        assert kind_by_head(data[:64]) == kind_by_name(f"a.b/c.{file_type.upper()}") == kind.name
    shape = getattr(ROWS[kind.name], "shape", (None,))
    assert picture_of(ROWS[kind.name], field.replace(shape=shape)).mode == "RGB"


def test_names_alone_tell_unread_formats():
    assert "wma" in unread_format("id1/00001.WMA")
    assert unread_format("a.wav") is kind_by_name("wav") is kind_by_name("a.wav/b") is None


def test_names_are_told_without_a_codec():
    code = (
        "import sys; from batchline.codecs.media import kind_by_name; kind_by_name('a.wav'); "
        "print(sorted(name for name in sys.modules if name.startswith('batchline.codecs.')))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['batchline.codecs.media']"
