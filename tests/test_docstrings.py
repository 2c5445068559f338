"""The examples in the docstrings of the public names run, and the reference page is made from those docstrings."""

import doctest
import inspect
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


def test_the_reference_is_up_to_date():
    written = REFERENCE["PAGE"].read_text(encoding="utf-8")
    assert written == REFERENCE["page"](), "run docs/tools/reference.py"


def test_functions_document_their_parameters_with_an_example():
    functions = {name: item for name, item in PUBLIC.items() if inspect.isfunction(item)}
    assert [name for name, item in functions.items() if ">>>" not in (item.__doc__ or "")] == []
    with_parameters = [name for name, item in functions.items() if inspect.signature(item).parameters]
    assert [name for name in with_parameters if "Parameters\n" not in functions[name].__doc__] == []
