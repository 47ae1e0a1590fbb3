"""A module names its source lines, but no folder of the machine that built it."""

import importlib
import re
import sys
import tempfile

import pytest
import torch
from torch import nn

import tallow
from commands import run, tool

MODEL = """
import torch
def lookup(x, i):
    torch._check(i.max().item() < 100)
    return x[i].softmax(0)
"""


def assert_no_paths(folder):
    roots = {tempfile.gettempdir(), sys.prefix, tallow.__path__[0], "/usr/", "hidden"}
    for file in folder.iterdir():
        assert not [root for root in roots if root.encode() in file.read_bytes()], file


@pytest.mark.every_target
def test_files_are_named_from_their_package(each_target, tmp_path, monkeypatch):
    inner = tmp_path / "hidden" / f"{each_target}_models" / "inner"
    inner.mkdir(parents=True)
    for package in (inner, inner.parent):
        (package / "__init__.py").touch()
    (inner / "model.py").write_text(MODEL)
    monkeypatch.syspath_prepend(tmp_path / "hidden")
    lookup = importlib.import_module(f"{each_target}_models.inner.model").lookup
    x, folder = torch.ones(3, 2), tmp_path / "module"
    tallow.compile(lookup, (x, torch.tensor([1]))).save(folder)
    assert_no_paths(folder)
    with pytest.raises(tallow.ExecutionError, match=rf"\({each_target}_models/inner/model.py:5\)"):
        tallow.load(folder)(x, torch.tensor([7]))


def test_a_build_for_another_cpu_of_pytorchs_own_layers(tmp_path):
    model = nn.Sequential(nn.Embedding(3, 2))
    tallow.compile(model, (torch.tensor([1]),), cpu="neon").save(tmp_path)
    assert_no_paths(tmp_path)
    assert b"torch/nn/modules/sparse.py:" in next(tmp_path.glob("*.so")).read_bytes()


def test_locations_in_ir(tmp_path):
    places = {
        "": "model.mlir:3",
        'loc("/hidden/lib/site-packages/a/b.py":1:0)': "a/b.py:1",
        'loc("../hidden/b.py":2:0)': "b.py:2",
        r'loc("C:\\hidden\\b.py":3:0)': "b.py:3",
        'loc("name"(fused["/hidden/b.py":4:0, "/hidden/c.py":1:0]))': "b.py:4",
    }
    text = "".join(
        f"""
        func.func @f{i}(%holds: i1) {{
          cf.assert %holds, "it fails" {location}
          return
        }}"""
        for i, location in enumerate(places)
    )
    (source := tmp_path / "model.mlir").write_text(text)
    tool("tallow-compile", source, "-o", folder := tmp_path / "module")
    assert_no_paths(folder)
    for i, place in enumerate(places.values()):
        printed = run(folder, (), f"--function=f{i}", "--input=false", status=1)
        assert re.search(r"it fails \((.*)\)", printed)[1] == place
