"""`tune` finds quicker configs, keeps them, and changes no bit of a result."""

import logging
import re
import subprocess

import pytest
import safetensors.torch
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import tallow
from tallow._bindings import abi, tuning
from tallow._bindings.compiler import HOST, Program, pipeline_for

TO_KERNELS = (
    "builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline,"
    "tallow-cpu-kernels-pipeline)"
)


@pytest.fixture(autouse=True)
def outcomes(caplog, monkeypatch, tmp_path):
    """Gives the configs tried, changed and differing, for each search so far."""
    monkeypatch.setenv("TALLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TALLOW_CACHE_MB", raising=False)
    caplog.set_level(logging.INFO, "tallow.tuning")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, threads wait for each other.
    pattern = r"tried (\d+) configs and changed (\d+).*; (\d+) gave"
    yield lambda: [tuple(map(int, x)) for x in re.findall(pattern, caplog.text)]
    torch.set_num_threads(threads)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.linear = nn.Conv2d(16, 80, 3), nn.Linear(80, 300)
        self.back = nn.Linear(300, 80)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        tokens = self.convolution(x).flatten(2).mT[:, None]
        tokens = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
        return self.back(self.linear(tokens).tanh())


def test_no_bit_changes_at_any_size_and_the_cache_keeps_the_outcome(outcomes, capsys):
    model, x = Mixed().eval(), torch.randn(2, 16, 9, 9)
    options = {"dynamic_shapes": ({0: Dim("batch", min=2)},)}
    tuned = tallow.compile(model, (x,), tune=4, **options)
    [(tried, _, differing)] = outcomes()
    assert tried and not differing and not model.calls
    assert "Tuning: 100%" in capsys.readouterr().err
    plain = tallow.compile(model, (x,), **options)
    for other in x, torch.randn(5, 16, 9, 9):
        assert torch.equal(tuned(other), plain(other))
    assert torch.equal(tallow.compile(model, (x,), tune=4, **options)(x), plain(x))
    assert len(outcomes()) == 1


def bad_kernels(rows=96):
    """A matmul whose tile is one row by one vector, and so has a task for each such tile."""
    inputs = torch.randn(rows, 512), torch.randn(512, 384)
    program = Program(tallow.export_mlir(torch.mm, inputs).encode())
    program.run(TO_KERNELS)
    bad = 'config = {kind = "contraction", mr = 1, nr = 16, nc = 16}'
    text = program.text(locations=False)
    return re.sub(r'config = \{[^}]*"contraction"[^}]*\}', bad, text), inputs


def matmul_tasks(compiled, inputs):
    return max(x.tasks for x in compiled.profile(*inputs).kernels if x.kind == "contraction")


def test_the_saved_module_has_the_configs_that_won(outcomes, tmp_path):
    """The bad config all but always loses. That is up to the clock, so it is not required."""
    text, inputs = bad_kernels()
    plain = tallow.compile_mlir(text)
    tuned = tallow.compile_mlir(text, tune=3, example=inputs[:1])
    tuned.save(tmp_path / "python")
    assert matmul_tasks(tallow.load(tmp_path / "python"), inputs) == matmul_tasks(tuned, inputs)

    safetensors.torch.save_file({"1": inputs[1]}, example := tmp_path / "example.safetensors")
    command = [abi.BUILD / "bin" / "tallow-compile", "-", "-o", tmp_path / "tool", "--cpu=host"]
    command += ["--tune=3", f"--example={example}"]
    ran = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
    changes = {"python": outcomes()[0][1], "tool": int(re.search(r"changed (\d+)", ran.stderr)[1])}
    for name, changed in changes.items():
        loaded = tallow.load(tmp_path / name)
        assert changed or matmul_tasks(loaded, inputs) == matmul_tasks(plain, inputs)
        assert torch.equal(loaded(*inputs), plain(*inputs))


def test_a_generator_is_tuned(outcomes):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    model = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=99, num_hidden_layers=1, **sizes)).eval()
    generator = tallow.compile_generator(model, max_length=16, max_batch=2, tune=2)
    [(tried, _, differing)] = outcomes()
    assert tried and not differing
    prompt, options = torch.tensor([[5, 6, 7]]), {"max_new_tokens": 5, "do_sample": False}
    assert torch.equal(generator.generate(prompt, **options), model.generate(prompt, **options))


def test_torch_compile_tunes_each_graph_at_its_first_call(outcomes):
    model, x = nn.Linear(64, 96), torch.randn(40, 64)

    def results(**options):
        torch.compiler.reset()
        compiled = torch.compile(model, backend="tallow", options=options)
        gradients = torch.autograd.grad(compiled(x).square().sum(), model.weight)
        with torch.no_grad():
            return *gradients, compiled(x), compiled(x + 1)

    assert all(map(torch.equal, results(tune=0.5), results()))
    assert len(outcomes()) == 3  # forward, backward and inference


def test_an_exception_in_the_progress_stops_the_search():
    def interrupt(*_):
        raise KeyboardInterrupt

    program = Program(bad_kernels()[0].encode())
    with pytest.raises(KeyboardInterrupt):
        tuning.tune(program, [], pipeline_for("cpu"), HOST, tuning.Tuning(600, []), interrupt)


def test_what_cannot_be_tuned_is_refused():
    x = torch.randn(4, 4)
    for option in -1, float("nan"), "yes", None:
        with pytest.raises(tallow.ArgumentError, match="True, False or a number of seconds"):
            tallow.compile(torch.exp, (x,), tune=option)
    with pytest.raises(tallow.CompileError, match="cannot tune for neon"):
        tallow.compile(torch.exp, (x,), tune=True, cpu="neon")
    with pytest.raises(tallow.CompileError, match="a call of an example fails"):
        tallow.compile(lambda x, i: x[i], (x, torch.tensor([9])), tune=True)
    text = tallow.export_mlir(lambda x: x.exp(), (x,), dynamic_shapes=({0: Dim("n")},))
    with pytest.raises(tallow.CompileError, match="an example of the input 'x'"):
        tallow.compile_mlir(text, tune=True)
    with pytest.raises(tallow.CompileError, match="the example has '1'"):
        tallow.compile_mlir(text, tune=True, example=(x, x))
