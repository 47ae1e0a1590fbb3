"""`save` and `tallow.load`: a model is called after a load as before it, and keeps its state."""

import collections
import copy
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import tallow
from commands import outputs, run, write_manifest
from harness import assert_agrees
from tallow.__main__ import main
from tallow._bindings import runtime
from tallow._serialize.json_codec import decode, encode

Pair = collections.namedtuple("Pair", "low high")


def reloaded(compiled, folder):
    compiled.save(folder)
    return tallow.load(folder)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 5)
        self.register_buffer("table", torch.arange(200, 207, dtype=torch.uint8))
        self.register_buffer("phases", torch.randn(3, dtype=torch.complex128))

    def forward(self, parts, total, mode, *, scale):
        x, pair = parts["x"], parts[7]
        total += x.sum()
        return {
            "y": [self.linear(x) * scale, None, mode, -math.inf],
            "pair": Pair(self.table[pair.low], pair.high + 100),
            "best": x.max(0),
            "output": hf.modeling_outputs.CausalLMOutput(logits=x * self.phases),
            "same": (total, x),
            "found": x.sum(1).gt(0).nonzero(),
        }


def arguments():
    pair = Pair(torch.tensor([6, 0]), torch.tensor([50, 200], dtype=torch.uint8))
    return {"x": torch.randn(3, 4).T, 7: pair}, torch.zeros(()), "fast"


def test_a_loaded_model_is_called_as_the_compiled_one(tmp_path):
    model, args = Everything(), arguments()
    first = reloaded(tallow.compile(model, args, {"scale": 0.5}), tmp_path / "first")
    loaded = reloaded(first, tmp_path / "second")
    assert_agrees(loaded, model, *arguments(), scale=0.5)
    total, x = loaded(*args, scale=0.5)["same"]
    assert total is args[1] and x is args[0]["x"]
    with pytest.raises(tallow.ArgumentError, match="'mode' is 'slow', but 'fast' was expected"):
        loaded(*args[:2], "slow", scale=0.5)
    with pytest.raises(tallow.ExecutionError, match="out of"):
        loaded(args[0] | {7: args[0][7]._replace(low=torch.tensor([7, 0]))}, *args[1:], scale=0.5)

    parts, total, mode = arguments()
    inputs = [parts["x"], *parts[7], total.clone()]
    with torch.no_grad():
        leaves = torch.utils._pytree.tree_leaves(model(parts, total, mode, scale=0.5))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    assert run(tmp_path / "second", inputs, expected=[*tensors, total]).count("matches") == 10

    manifest = tmp_path / "second" / "manifest.json"
    edited = manifest.read_text().replace('"uint8"', '"int64"')
    write_manifest(manifest.parent, json.loads(edited))
    with pytest.raises(tallow.ModuleError, match="Python signature of 'main' does not match"):
        tallow.load(manifest.parent)


def test_values_survive_json():
    local = collections.namedtuple("Local", "a b")
    values = [2**70, -0.0, math.nan, 1 - 2j, b"\0", "\0", (True, torch.bfloat16), {1: int}]
    values += [torch.device("cpu"), torch.Size([2]), torch.channels_last, Pair]
    assert repr(decode(json.loads(json.dumps(encode(values))))) == repr(values)
    assert decode(encode(local))(1, 2).b == 2
    with pytest.raises(tallow.Error, match="cannot save .* hold a range"):
        encode(range(3))


def test_shape_constraints_hold_after_a_load(tmp_path):
    def f(x, y):
        return x.view(2, -1).sum(0) + y[1:]

    half = Dim("half", min=2, max=9)
    shapes = {0: 2 * half}, {0: half + 1}
    loaded = reloaded(
        tallow.compile(f, (torch.ones(6), torch.ones(4)), dynamic_shapes=shapes), tmp_path
    )
    assert_agrees(loaded, f, torch.randn(10), torch.randn(6))
    for sizes, message in {(20, 11): "at most 18", (7, 4): r"2\*n", (6, 5): "= 4"}.items():
        with pytest.raises(tallow.ArgumentError, match=message):
            loaded(*map(torch.ones, sizes))
        assert "must" in run(tmp_path, list(map(torch.ones, sizes)), status=1)


def test_the_tracers_guards_hold_in_python_and_in_c(tmp_path):
    def f(x):
        assert x.shape[0] % 3 == 1
        return x + 1

    compiled = tallow.compile(f, (torch.ones(4),), dynamic_shapes=[{0: Dim.DYNAMIC}])
    loaded = reloaded(compiled, tmp_path)
    assert_agrees(loaded, f, torch.ones(7))
    run(tmp_path, [torch.ones(7)], expected=[f(torch.ones(7))])
    with pytest.raises(tallow.ArgumentError, match="traced assuming"):
        loaded(torch.ones(6))
    assert "traced assuming" in run(tmp_path, [torch.ones(6)], status=1)


def test_seeds_work_after_a_load(tmp_path):
    x = torch.zeros(8)
    compiled = tallow.compile(torch.rand_like, (x,))
    draws = []
    for function in (compiled, reloaded(compiled, tmp_path)):
        torch.manual_seed(3)
        draws.append([function(x).tolist(), function(x).tolist()])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]
    one, again, two = (run(tmp_path, [x], f"--seed={seed}") for seed in (1, 1, 2))
    assert one == again != two


class Counter(nn.Module):
    """Its buffers are replaced by swapping, by a copy of an output, and by a transposing copy."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4, dtype=torch.uint8))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("grid", torch.arange(6.0).view(2, 3).T)

    def forward(self, at):
        self.seen[at] += 50
        self.calls += 1
        self.grid *= -1
        return self.seen + 1, self.calls, self.grid[0] + 0


def test_state_lives_in_a_loaded_module(tmp_path):
    model, at = Counter(), torch.tensor([2])
    reference, compiled = copy.deepcopy(model), tallow.compile(model, (at,))
    assert_agrees(compiled, reference, at)
    loaded = reloaded(compiled, tmp_path / "1")
    assert_agrees(loaded, reference, torch.tensor([0]))
    with pytest.raises(tallow.ExecutionError):
        loaded(torch.tensor([4]))
    assert_agrees(loaded, reference, at)
    assert model.calls == 1

    loaded.save(tmp_path / "2")
    steps = torch.tensor([[3], [1], [3]])
    expected = [copy.deepcopy(reference(step)) for step in steps][-1]
    run(tmp_path / "2", steps, "--calls=3", f"--save={tmp_path / '2'}", expected=expected)
    loaded = tallow.load(tmp_path / "2")
    assert_agrees(loaded, reference, at)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: int(loaded(at)[1]), range(200))) == list(range(8, 208))


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.watched = nn.Buffer(torch.zeros(3, 2)), nn.Buffer(torch.zeros(3, 2))

    def forward(self, at, row):
        self.rows.index_copy_(0, at, row)
        updated = self.watched.index_add(0, at, row)
        change = updated - self.watched
        self.watched.copy_(updated)
        return self.rows.sum(0), change


def test_state_is_updated_in_place_unless_its_old_value_is_still_read(tmp_path):
    model = Ring()
    loaded = reloaded(tallow.compile(model, (torch.tensor([0]), torch.ones(1, 2))), tmp_path)
    for at in torch.tensor([[0], [2], [0], [1]]):
        assert_agrees(loaded, model, at, torch.randn(1, 2))
    module = runtime.Module.from_folder(tmp_path)
    code = module.functions[0].main
    assert [port.overwrites for port in code.results[: code.result_count]] == [0, -1, -1, -1]


def test_a_pt2_file_compiles_from_the_command_line(tmp_path, capsys):
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    path, folder = tmp_path / "linear.pt2", tmp_path / "module"
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[{0: Dim("n")}]), path)
    assert main([str(path), "-o", str(folder)]) == 0
    assert_agrees(tallow.load(folder), model, torch.randn(5, 4))
    run(folder, [x], expected=[model(x).detach()])
    path.write_bytes(path.read_bytes()[:500])
    assert main([str(path), "-o", str(folder)]) == 1
    assert "linear.pt2: it is truncated" in capsys.readouterr().err


def tiny_llama(**changes):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = hf.LlamaConfig(**sizes | heads | changes, initializer_range=0.3)
    return hf.LlamaForCausalLM(config).eval()


def test_a_meta_model_compiles_against_shards(tmp_path):
    options = {"tie_word_embeddings": True, "use_cache": False}
    real, ids = tiny_llama(**options), torch.randint(99, (1, 5))
    real.save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    with tallow.meta_parameters():
        model = tiny_llama(**options)
    progress = []
    loaded = tallow.compile_checkpoint(
        model, (ids,), tmp_path, tmp_path / "module", progress=lambda *x: progress.append(x)
    )
    assert_agrees(loaded, real, ids)
    assert all(weight.is_meta for weight in model.parameters())
    written, totals = zip(*progress, strict=True)
    assert len(written) > 10 and list(written) == sorted(written) and {written[-1]} == set(totals)

    with torch.device("meta"):
        model = tiny_llama(**options, intermediate_size=50)
    with pytest.raises(tallow.CompileError, match=r"float32\[48, 32\], but the model's is .*\[50"):
        tallow.compile_checkpoint(model, (ids,), tmp_path, tmp_path / "module")
    with pytest.raises(tallow.CompileError, match="inv_freq' is missing.*meta_parameters"):
        tallow.compile_checkpoint(model, (ids,), tmp_path, tmp_path / "module")


def test_state_starts_from_the_checkpoint(tmp_path):
    real, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    real(x)
    path = tmp_path / "norm.safetensors"
    safetensors.torch.save_file(real.state_dict(), path)
    wrapped = nn.Sequential(nn.BatchNorm1d(3, device="meta"))
    wrapped.register_forward_hook(lambda self, _, y: y + self[0].running_mean)
    tallow.compile_checkpoint(wrapped, (x,), path, tmp_path / "module", prefix="0.")
    (actual,) = outputs(tmp_path / "module", [x], "--calls=2")
    real(x)
    torch.testing.assert_close(torch.from_numpy(actual), real(x) + real.running_mean)
