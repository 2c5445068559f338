"""The examples in the docstrings of the public names run, and the reference page is made from those docstrings."""

import doctest
import runpy
from pathlib import Path

import numpy as np
import pytest

import hwnoise as hn

REFERENCE = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "tools" / "reference.py"))
PUBLIC = REFERENCE["public"]()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"hn": hn, "np": np}):
        for extra in ("torch", "onnx"):
            if any(extra in line.source for line in example.examples):
                pytest.importorskip(extra)
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
