"""Builds the examples of docs/embedding.md against the installed package, and runs them."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tallow
from commands import tool
from harness import assert_agrees

EXAMPLES = Path(__file__).parents[3] / "examples"
CMAKE = shutil.which("cmake")


def build(example, installed, tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / example, tmp_path_factory.mktemp(example) / "source")
    options = f"-DCMAKE_PREFIX_PATH={installed}", "-DCMAKE_C_COMPILER=clang-22"
    tool(CMAKE, "-G", "Ninja", "-B", "build", *options, cwd=folder)
    tool(CMAKE, "--build", "build", cwd=folder)
    return folder / "build"


@pytest.fixture(scope="module")
def embed(installed, tmp_path_factory):
    return build("embed", installed, tmp_path_factory) / "embed"


@pytest.mark.every_target
def test_a_c_program_compiles_and_runs_a_module(embed, each_target, tmp_path):
    x, w = torch.tensor([[1.0, 2], [3, 4], [-5, 6]]), torch.tensor([[1, -1], [10, 0.5]])
    printed = tool(embed, "layer.so", each_target, cwd=tmp_path)
    assert "".join(f"{a:g} {b:g}\n" for a, b in (x @ w).relu().tolist()) in printed


def test_an_outside_opt_tool_runs_its_own_pass_among_ours(installed, tmp_path_factory):
    opt = build("opt", installed, tmp_path_factory) / "outside-opt"
    args = torch.randn(5), torch.arange(-2, 3)
    text = tallow.export_mlir(lambda x, n: (x.relu() * 2, n.relu()), args).encode()
    to_linalg = "--torch-backend-to-linalg-on-tensors-backend-pipeline"
    for option, activation in ("", F.silu), ("=for=tanh", F.tanh):
        compiled = tallow.compile_mlir(tool(opt, f"--swap-relu{option}", to_linalg, input=text))
        assert_agrees(compiled, lambda x, n, f=activation: (f(x) * 2, n.relu()), *args)
    assert "must name an ATen op" in tool(opt, "--swap-relu=for=absent", input=text, status=1)
    assert "Replace each relu" in tool(opt, "--help")
