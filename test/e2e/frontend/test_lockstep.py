"""`tallow.lockstep` on planted faults, and on programs that have none."""

import copy
import inspect
import re
import runpy

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import tallow
from tallow import compiled
from tallow._compile import driver
from tallow.importer.decompositions.table import REWRITES


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


def repeat(report):
    """The reproducer's complaint, or None."""
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(report.reproducer / "repeat.py"))
    return stop.value.code


@pytest.fixture
def miscompile(monkeypatch):
    """Plants a fault, as a substitution in every program on its way to the compiler."""
    load = driver.load

    def plant(pattern, replacement):
        def faulty(source, *args, **kwargs):
            return load(re.sub(pattern, replacement, source.decode()).encode(), *args, **kwargs)

        monkeypatch.setattr(driver, "load", faulty)

    return plant


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 16), nn.Linear(16, 4)

    def forward(self, x):
        hidden = torch.relu(self.first(x))
        hidden += 1
        values, _ = hidden.sort()
        gate = torch.sigmoid(values)
        return self.second(gate * hidden).softmax(-1), x.cos()


def test_a_wrong_op_is_named_and_reproduced(miscompile, monkeypatch, tmp_path):
    miscompile("torch.aten.sigmoid ", "torch.aten.tanh ")
    report = tallow.lockstep(Network(), (torch.randn(3, 8),), folder=tmp_path / "new")
    source = line_of(Network.forward, "sigmoid")
    assert (report.cause, report.ops) == ("op", (("aten.sigmoid", source),))
    assert f"aten.sigmoid at {source}" in str(report) and "48 of 48 elements" in str(report)
    assert report.reaches_outputs and not report.agrees
    assert (tmp_path / "new" / "program.mlir").read_text().count("torch.aten.") == 1
    assert "48 of 48 elements" in repeat(report)
    monkeypatch.undo()
    assert repeat(report) is None


def test_the_first_of_two_faults_is_found_where_the_outputs_hide_it(miscompile, tmp_path):
    def program(x):
        early = x.exp()
        return (early + x.exp().exp()).argmax()

    miscompile("torch.aten.exp ", "torch.aten.expm1 ")
    report = tallow.lockstep(program, (torch.randn(9).half(),), folder=tmp_path)
    assert report.ops == (("aten.exp", line_of(program, "early =")),)
    assert not report.reaches_outputs and "outputs agree" in str(report)


def test_a_fault_that_needs_several_ops_is_bisected(miscompile, tmp_path):
    def program(x):
        for _ in range(4):
            x = x.flip(0) + 1
        y = x.sin()
        other = x.abs()
        z = y.cos()
        return z * 2 - other

    # Only a cosine that takes a sine goes wrong.
    miscompile(r"(?s)((%\d+) = torch.aten.sin .*torch.aten.)cos \2 ", r"\1tan \2 ")
    report = tallow.lockstep(program, (torch.randn(9),), folder=tmp_path)
    assert "differs" in repeat(report)
    assert report.cause == "fusion"
    assert [op.name for op in report.ops] == ["aten.sin", "aten.cos"]


def test_magnified_rounding_is_not_blamed_on_an_op(tmp_path):
    def program(x):
        return (x.tanh().view(torch.int32) & 1).float()

    report = tallow.lockstep(program, (torch.randn(4096),), folder=tmp_path)
    assert (report.cause, report.ops[0].name) == ("rounding", "aten.tanh")


def test_the_order_of_a_long_sum_is_not_blamed():
    def program(x, y):
        return (x @ y).mean()

    report = tallow.lockstep(program, (torch.rand(16, 8192), torch.rand(8192, 32)))
    assert report.agrees, str(report)


@torch.library.custom_op("tallow_test::halve", mutates_args=())
def halve(x: torch.Tensor, flaw: str) -> torch.Tensor:
    return {"dtype": x.double(), "shape": x[:1]}.get(flaw, x) / 2


halve.register_fake(lambda x, flaw: torch.empty_like(x))


def stops(x, flaw):
    torch._assert_async(x.sum() < 0)
    return x / 2


@pytest.mark.parametrize(
    ("flaw", "decomposition", "complaint"),
    [
        ("value", lambda x, flaw: x / 2.01, "differs in 4 of 4"),
        ("dtype", lambda x, flaw: x / 2, r"is torch.float32[4], not torch.float64[4]"),
        ("shape", lambda x, flaw: x / 2, r"is torch.float32[4], not torch.float32[1]"),
        ("error", stops, "compiled code stopped"),
    ],
)
def test_a_wrong_decomposition(flaw, decomposition, complaint, monkeypatch, tmp_path):
    def program(x):
        return halve(x.exp(), flaw).sin() + x

    monkeypatch.setitem(REWRITES, torch.ops.tallow_test.halve.default, decomposition)
    report = tallow.lockstep(program, (torch.randn(4),), folder=tmp_path)
    assert report.ops == (("tallow_test.halve", line_of(program, "halve")),)
    assert complaint in report.difference


def test_faults_outside_the_compiler(monkeypatch):
    def two_faced(x):
        return x + torch.compiler.is_exporting()

    assert tallow.lockstep(two_faced, (torch.randn(4),)).cause == "export"
    monkeypatch.setattr(compiled.CompiledModel, "__call__", lambda self, x: x)
    assert tallow.lockstep(torch.neg, (torch.randn(4),)).cause == "call"


class Awkward(nn.Module):
    """Writes, storage, control flow, sizes that depend on data, and values that are not tensors."""

    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.ones(6))

    def forward(self, x, window, *, scale):
        self.total += x.sum(0)
        x.mul_(scale)
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        positions = (x > 0).nonzero()
        first, second = x.chunk(2, 1)
        return {
            "sum": chosen + self.total,
            "positions": positions * 2,
            "halves": (first * second).reshape(x.shape[0] * 3),
            "window": window.as_strided((2, 2), (1, 3)) + torch.empty(2, 2).fill_(3),
            "nothing": None,
        }


def test_agreement_leaves_everything_as_it_was():
    model, args = Awkward(), (torch.randn(5, 6), torch.randn(12)[2:])
    before = copy.deepcopy(args)
    shapes = {"x": {0: Dim.DYNAMIC}, "window": None, "scale": None}
    report = tallow.lockstep(model, args, {"scale": 3}, dynamic_shapes=shapes)
    assert report.agrees and report.reproducer is None, str(report)
    assert str(report).startswith("The compiled model agrees with eager")
    assert torch.equal(args[0], before[0]) and torch.equal(model.total, torch.ones(6))


def test_random_ops_take_the_numbers_that_eager_drew(miscompile, tmp_path):
    def program(x):
        return (nn.functional.dropout(x) + torch.rand(9)).sigmoid()

    assert tallow.lockstep(program, (torch.randn(9),)).agrees
    miscompile("torch.aten.sigmoid ", "torch.aten.tanh ")
    report = tallow.lockstep(program, (torch.randn(9),), folder=tmp_path)
    assert report.ops[0].name == "aten.sigmoid"


def test_an_exported_program_brings_its_arguments():
    assert tallow.lockstep(torch.export.export(Network(), (torch.randn(3, 8),))).agrees


def test_a_transformer_in_bf16():
    config = hf.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    model = hf.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    report = tallow.lockstep(model, (torch.randint(64, (1, 7)),))
    assert report.agrees and report.op_count > 50, str(report)
