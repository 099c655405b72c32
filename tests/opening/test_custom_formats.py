import pytest

import batchline as bl
from batchline.formats import registry
from tests.examples.pages import blocks


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    names = {}
    exec("\n".join(blocks("docs/reference/custom-formats.md", "python")[:2]), names)
    ds = names["ds"]
    assert list(ds["label"]) == [1, 0]
    assert ds.fields["label"].classes == ["high", "low"]
    assert ds[1]["signal"].tolist() == [1.5, 2.0, 2.5]


def test_a_format_needs_a_free_name_and_both_functions():
    with pytest.raises(bl.Error, match="built-in"):
        bl.register_format("idx", registry.get("idx"))
    with pytest.raises(bl.Error, match="no sniff"):
        bl.register_format("mine", object())
