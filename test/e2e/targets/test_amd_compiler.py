"""Matmul and attention kernels at models' sizes keep to the registers of AMD's GPUs."""

import re

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import commands
import tallow
from vulkan_drivers import compile_for_amd

# M, K and N. Among them they get every default block, and a GEMV.
MATMULS = (2048, 1024, 2048), (512, 768, 256), (128, 384, 384), (8, 512, 2048), (1, 1024, 1024)


def program(matmuls, images, filters, heads):
    attention = functional.scaled_dot_product_attention
    return (
        [functional.gelu(functional.linear(x, w, bias)) for x, w, bias in matmuls],
        functional.conv2d(images, filters, padding=1).relu(),
        [attention(q, k, v, is_causal=True) for q, k, v in heads],
        [attention(q[:, :, :1], k, v) for q, k, v in heads[:1]],
    )


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    def empty(*shapes):
        return [torch.empty(shape, dtype=request.param) for shape in shapes]

    matmuls = [empty((m, k), (n, k), n) for m, k, n in MATMULS]
    heads = [empty(*[(1, 8, 500, size)] * 3) for size in (64, 128, 256)]
    args = matmuls, *empty((8, 64, 56, 56), (128, 64, 3, 3)), heads
    folder = tmp_path_factory.mktemp("kernels")
    tallow.compile(program, args, target="vulkan").save(folder)
    return folder


@pytest.mark.parametrize("folder", [torch.float32, torch.float16], indirect=True, ids=str)
def test_nothing_spills_on_rdna2(folder):
    names = " ".join(compile_for_amd(folder))
    assert (
        len(re.findall(r"\bcontraction", names)) >= 5
        and len(re.findall(r"\battention", names)) >= 3
    )


@pytest.mark.parametrize("folder", [torch.float16], indirect=True, ids=str)
def test_cooperative_matrices_become_wmma_and_do_not_spill_on_rdna3(folder):
    listings = compile_for_amd(folder, "navi31")
    kinds = [name.partition("_")[0] for name, text in listings.items() if "v_wmma_f32" in text]
    assert kinds.count("contraction") >= 4 and kinds.count("attention") == 2


@pytest.mark.parametrize(
    ("dtype", "family"),
    [(torch.float16, "navi31"), pytest.param(torch.float32, "navi21", marks=pytest.mark.sweep)],
    ids=str,
)
def test_nothing_spills_with_dynamic_sizes(dtype, family, tmp_path):
    def program(x, y, images, filters, q, k, mask):
        convolved = functional.conv2d(images, filters, stride=2, padding=3)
        return x @ y, convolved, functional.scaled_dot_product_attention(q, k, k, mask)

    shapes = (3, 9, 11), (3, 11, 13), (2, 3, 40, 50), (64, 3, 7, 7)
    shapes += (2, 8, 9, 128), (2, 8, 11, 128), (2, 1, 9, 11)
    dims = (0, 1, 2), (0, 1, 2), (0, 2, 3), (), (0, 2), (0, 2), (0, 2, 3)
    args = tuple(torch.empty(shape, dtype=dtype) for shape in shapes)
    dynamic = [dict.fromkeys(own, Dim.AUTO) for own in dims]
    tallow.compile(program, args, dynamic_shapes=dynamic, target="vulkan").save(tmp_path)
    assert len(compile_for_amd(tmp_path, family)) >= 3


@pytest.mark.sweep
@pytest.mark.parametrize("scheme", ["int4", "int8"])
def test_nothing_spills_with_quantised_weights(scheme, tmp_path):
    model, rows = tallow.quantize(torch.nn.Linear(1024, 1024), scheme), [{0: Dim.AUTO}]
    compiled = tallow.compile(model, (torch.ones(9, 1024),), dynamic_shapes=rows, target="vulkan")
    compiled.save(tmp_path)
    assert any(name.endswith("gemv") for name in compile_for_amd(tmp_path))


@pytest.mark.sweep
def test_a_spill_is_noticed(tmp_path):
    x = torch.empty(256, 256)
    kernels = commands.tool(
        "tallow-opt",
        "--convert-torch-to-upstream",
        "--tallow-gpu-kernels-pipeline",
        input=tallow.export_mlir(torch.mm, (x, x.clone())).encode(),
    )
    config = "tallow.config = {mc = 128, nc = 128, mr = 16, nr = 16, kc = 8}, tallow.kernel"
    commands.compile_text(kernels.replace("tallow.kernel", config), tmp_path, "--target=vulkan")
    with pytest.raises(AssertionError, match="Spilled VGPRs"):
        compile_for_amd(tmp_path)
