"""A compile shows and logs its stages, and a compiled model says what it takes."""

import io
import logging

import torch
from torch import nn
from torch.export import Dim

import tallow


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_stages_are_logged_and_shown_on_a_terminal(caplog, monkeypatch):
    monkeypatch.setenv("TALLOW_CACHE_MB", "0")
    stages = ["tracing", "decomposing", "lowering,", "generating", "packing"]
    for stream in Terminal(), io.StringIO():
        monkeypatch.setattr("sys.stderr", stream)
        caplog.clear()
        with caplog.at_level(logging.INFO, "tallow"):
            tallow.compile(torch.relu, (torch.randn(3),))
        assert [message.split()[0] for message in caplog.messages] == stages
        shown = [line.rpartition("|")[2].split() for line in stream.getvalue().split("\r")]
        assert [words[0] for words in shown if words] == (stages if stream.isatty() else [])


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64, bias=False)
        self.register_buffer("calls", torch.zeros(500))

    def forward(self, x, pairs, scale):
        self.calls += 1
        return {"scores": self.linear(x) * scale, "rest": (pairs.neg(), None)}


def test_printing_gives_the_signature_the_target_and_the_size(tmp_path):
    batch = Dim("batch", min=2, max=32)
    shapes = {0: batch, 1: Dim("length", min=3)}, {0: 2 * batch}, None
    example = torch.randn(4, 5, 64), torch.arange(8), 0.5
    compiled = tallow.compile(Scorer(), example, dynamic_shapes=shapes)
    compiled.save(tmp_path / "saved")
    for own in compiled, tallow.load(tmp_path / "saved"):
        sizes = "16.4kB of weights and 2.00kB of state"
        assert str(own).splitlines() == [
            f"CompiledModel for cpu ({own.instruction_set}), with {sizes}",
            "  x: float32[2..32, 3.., 64]",
            "  pairs: int64[2 * x.shape[0]]",
            "  scale = 0.5",
            "  -> scores: float32[?, ?, 64]",
            "  -> rest[0]: int64[?]",
            "  -> rest[1]: None",
        ]


def test_methods_and_functions_of_ir_are_printed():
    methods = tallow.compile_methods(nn.ReLU(), {"forward": (torch.randn(3),)})
    assert str(methods).splitlines()[1:] == [
        "  forward",
        "    input: float32[3]",
        "    -> float32[3]",
    ]
    source = "func.func @f(%x: tensor<?xi32>) -> tensor<?xi32> { return %x : tensor<?xi32> }"
    lines = str(tallow.compile_mlir(source, target="vulkan")).splitlines()
    assert lines[0].startswith("CompiledFunction for vulkan")
    assert lines[1:] == ["  args[0]: int32[?]", "  -> int32[?]"]
