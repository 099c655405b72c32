"""Every public name has a docstring, whose example runs."""

import doctest
import inspect
import subprocess
import sys

import numpy as np
import pytest

import batchline as bl

PUBLIC = {name: getattr(bl, name) for name in bl.__all__}
PUBLIC |= {f"dataiter.{name}": getattr(bl.dataiter, name) for name in bl.dataiter.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_its_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = PUBLIC[name]
    assert ">>>" in value.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(value, name, globs={"bl": bl, "np": np, value.__name__: value}):
        runner.run(test)
    assert not runner.failures


@pytest.mark.parametrize("kind", [bl.Column, bl.Dataset, bl.Field, bl.Loader, bl.Op])
def test_its_methods_have_docstrings(kind):
    members = {name: value for name, value in vars(kind).items() if callable(value) or isinstance(value, property)}
    assert [name for name, value in members.items() if name[0] != "_" and not inspect.getdoc(value)] == []


def test_a_program_imports_only_the_ops_that_it_names():
    code = """import sys, numpy as np, batchline as bl
bl.Loader(bl.Dataset({"image": np.zeros((2, 9, 9, 3), np.uint8)}).map(image=[bl.Resize(4), bl.Normalize()]), 2)
bl.Resample, print(*sys.modules)"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unused = "image.colour", "image.detection", "image.warping", "audio.mel", "audio.augment", "choice", "mixing"
    assert "batchline.ops.image.geometry" in modules
    assert not {f"batchline.ops.{name}" for name in unused} & set(modules)
