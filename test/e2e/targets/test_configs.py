"""A kernel's config, edited in the IR, gives eager's answer or a diagnostic."""

import random
import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tallow
from harness import assert_agrees
from tallow._bindings.abi import BUILD

KERNELS = {
    "cpu": ["--tallow-cpu-kernels-pipeline"],
    "vulkan": ["--tallow-gpu-kernels-pipeline", "--tallow-configure-kernels=target=vulkan"],
    "cuda": ["--tallow-gpu-kernels-pipeline", "--tallow-configure-kernels=target=cuda"],
}
CONFIG = re.compile(r"tallow\.config = \{(.*?)\}")
NAMES = {
    "group_order": ["adjacent", "interleaved"],
    "instruction": ["fma", "mma"],
    "m_tiling": ["flat", "lines"],
    "stage_storage": ["recomputed", "shared"],
}


def opt(text, *flags):
    command = [BUILD / "bin" / "tallow-opt", *flags]
    return subprocess.run(command, input=text, text=True, capture_output=True, timeout=60)


def kernels_of(model, args, target):
    text = tallow.export_mlir(model, args, "linalg", embed_weights=False, locations=False)
    return opt(text, *KERNELS[target]).stdout


def edit_one_key(text, draw):
    """The other sizes of that kernel go back to their defaults, or stay."""
    config = draw.choice(list(CONFIG.finditer(text)))
    keys = dict(re.findall(r'(\w+) = ("\w+"|\d+)', config[1]))
    key = draw.choice([*keys, "lanes"])
    if key == "kind":
        keys = {"kind": '"reduction"'}
    elif key in NAMES:
        keys = {key: f'"{draw.choice(NAMES[key])}"'}
    else:
        old = int(keys.get(key, 8))
        keys = keys if draw.random() < 0.5 else {}
        keys[key] = draw.choice([1, 3, max(old // 2, 1), old * 2, old * 3 // 2, old + 16])
    edited = ", ".join(f"{name} = {value}" for name, value in keys.items())
    return text[: config.start(1)] + edited + text[config.end(1) :]


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(16, 40, 3)
        self.linear = nn.Linear(440, 77)

    def forward(self, image, x):
        y = self.linear(x)
        return self.convolution(image).relu(), y.softmax(-1), y.t() * 2, x.sum(0), x.view(-1).amax()


class Half(nn.Module):
    def forward(self, q, k, x):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True), x @ x.t()


PROGRAMS = {
    "dense": lambda: (Dense(), (torch.randn(1, 16, 11, 14), torch.randn(45, 440))),
    "half": lambda: (Half(), (*torch.randn(2, 2, 70, 24).half(), torch.randn(90, 136).half())),
}


@pytest.mark.every_target
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.sweep) for x in range(1, 8))]
)
@pytest.mark.parametrize("name", ["dense", "half"])
def test_random_edits_keep_the_answer_or_are_refused(name, seed, each_target):
    model, args = PROGRAMS[name]()
    target = each_target
    text, draw, accepted = kernels_of(model, args, target), random.Random(seed), 0
    for _ in range(30):
        checked = opt(
            edit_one_key(text, draw), *KERNELS[target][1:] or ["--tallow-configure-kernels"]
        )
        assert checked.returncode == 0 or "config" in checked.stderr, checked.stderr
        accepted += checked.returncode == 0 and checked.stdout != text
        text = checked.stdout or text
    assert accepted
    try:
        compiled = tallow.compile_mlir(text, weights=model.state_dict(), target=target)
    except tallow.CompileError as error:
        assert "bytes of shared memory" in str(error)
    else:
        assert_agrees(compiled, model, *args)


def test_an_spmm_takes_another_tile():
    matrix, x = torch.randn(136, 24).relu(), torch.randn(50, 24)
    sparse = matrix.to_sparse_bsr((4, 2))
    text = kernels_of(lambda x, w: F.linear(x, w).tanh(), (x, sparse), "cpu")
    text, count = re.subn(r'kind = "sparse"[^}]*', 'kind = "sparse", mr = 1, mc = 16', text)
    assert count == 1
    parts = sparse.crow_indices(), sparse.col_indices(), sparse.values()
    torch.testing.assert_close(tallow.compile_mlir(text)(x, *parts), F.linear(x, matrix).tanh())


def test_a_saved_module_keeps_edits_for_their_own_target(tmp_path):
    """A tile of 24 registers suits AVX-512 alone, so the other build gets its defaults."""
    model, x = nn.Linear(20, 128), torch.randn(12, 20)
    text = opt(
        tallow.export_mlir(model, (x,), "linalg"), f"{KERNELS['cpu'][0]}=target=avx512"
    ).stdout
    text, count = re.subn(r"kc = [^}]*", "mr = 12, nr = 32", text)
    assert count == 1
    compiled = tallow.compile_mlir(text, weights=model.state_dict(), cpu=["avx512", "avx2"])
    compiled.save(tmp_path)
    assert_agrees(compiled, model, x)
    assert_agrees(tallow.load(tmp_path), model, x)
