"""Generators on GPUs: their tokens, their sampler, and what each token costs the host."""

import copy
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers as hf

import mock_cuda
import tallow
import tallow_native
from generating import (
    CONSTRAINTS,
    SAMPLING,
    check_generation,
    padded,
    tiny_model,
    with_logits,
)

GPUS = ["vulkan", "cuda"]
# The vocabulary needs two steps of reduction, and the layers are large enough for GEMVs.
SIZES = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 96, "vocab_size": 1100}
SCORED = {"return_dict_in_generate": True, "output_scores": True}
TOKEN_AND_STATUS_BYTES = 12


def endless(count):
    return {"max_new_tokens": count, "eos_token_id": None}


@pytest.fixture(scope="module")
def model():
    return tiny_model("mistral", sliding_window=70, **SIZES)


@pytest.fixture(scope="module")
def generators(model):
    class Compiled(dict):
        def __missing__(self, target):
            made = tallow.compile_generator(model, max_length=320, max_batch=4, target=target)
            return self.setdefault(target, made)

    return Compiled()


@pytest.fixture(params=["cuda", pytest.param("vulkan", marks=pytest.mark.sweep)])
def generator(generators, request):
    return generators[request.param]


def test_blocks_of_keys_that_a_row_does_not_see_change_nothing(generator, model):
    """The long row's window has left its first block, and the short row has only that."""
    check_generation(generator, model, **padded(140, 2), **endless(3))


@pytest.mark.sweep
def test_a_prompt_of_several_chunks(generator, model):
    check_generation(generator, model, **padded(300), **endless(2))


@pytest.mark.parametrize(
    "arguments",
    [
        {
            "repetition_penalty": 1.7,
            "min_new_tokens": 2,
            "forced_eos_token_id": 9,
            "max_new_tokens": 3,
        },
        *(pytest.param(x, marks=pytest.mark.sweep) for x in CONSTRAINTS),
    ],
)
def test_constraints_give_transformers_tokens(generator, model, arguments):
    check_generation(generator, model, **padded(9, 1) | arguments)


@pytest.mark.parametrize(
    "arguments", [pytest.param(x, marks=[pytest.mark.sweep] * (len(x) < 5)) for x in SAMPLING]
)
def test_it_draws_by_transformers_scores(generator, model, arguments):
    given = {**padded(3, 2), **arguments, "do_sample": True, "max_new_tokens": 1, **SCORED}
    ours, expected = generator.generate(**given), model.generate(**given)
    torch.testing.assert_close(ours.scores, expected.scores, rtol=0, atol=1e-4)
    assert ours.scores[0].gather(1, ours.sequences[:, -1:]).isfinite().all()


@pytest.mark.sweep
@pytest.mark.parametrize("arguments", SAMPLING)
def test_a_seed_draws_what_it_does_on_a_cpu(generator, generators, arguments):
    given = {**padded(3, 2), **arguments, "do_sample": True, "seed": 3, **endless(8)}
    assert generator.generate(**given).tolist() == generators["cpu"].generate(**given).tolist()


def test_it_refuses_to_draw_from_nothing(generator, model):
    with pytest.raises(tallow.ArgumentError, match="no token can be drawn"):
        generator.generate(**padded(2), do_sample=True, suppress_tokens=list(range(1100)))
    check_generation(generator, model, **padded(2), **endless(2))


def count_on_cuda(generator, tokens, **arguments):
    """How much the mock's counters grow for so many more tokens, once the graphs are built."""
    growths = []
    for count in (3, 3, 3, 3 + tokens):
        with mock_cuda.counting() as counts:
            generator.generate(**padded(1), **endless(count), **arguments)
        growths.append(counts)
    return {name: growths[-1][name] - growths[-2][name] for name in counts}


def assert_one_graph_per_token(generator, **arguments):
    counts = count_on_cuda(generator, 2, **arguments)
    assert (counts["graph_launches"], counts["launches"], counts["graphs_built"]) == (2, 0, 0)
    assert counts["host_copy_bytes"] <= 2 * 160


@pytest.mark.usefixtures("mock_driver")
@pytest.mark.parametrize("do_sample", [False, True])
def test_a_token_is_one_graph_launch(generators, do_sample):
    assert_one_graph_per_token(generators["cuda"], do_sample=do_sample)


WITHOUT_PYTORCH = """
import sys, tallow_runtime
generator = tallow_runtime.load(sys.argv[1])
for do_sample in False, True:
    generator.generate([[5]], max_new_tokens=2, eos_token_id=None, do_sample=do_sample)
    print("start", flush=True)
    generator.generate([[5]], max_new_tokens=6, eos_token_id=None, do_sample=do_sample)
    print("end", flush=True)
"""


def assert_one_submission_per_token(folder):
    layer = {
        "VK_LAYER_PATH": str(tallow_native.PREFIX / "test" / "counting_layer"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_TALLOW_counting",
        "TALLOW_VULKAN_VALIDATE": "0",
    }
    command = [sys.executable, "-c", WITHOUT_PYTORCH, folder]
    output = subprocess.check_output(command, env=os.environ | layer, text=True)
    _, greedy, sampled = output.split("start\n")
    for part in greedy, sampled:
        submissions = [line.split() for line in part.partition("end")[0].splitlines()]
        assert [(x[0], int(x[2])) for x in submissions] == [
            ("replayed", TOKEN_AND_STATUS_BYTES)
        ] * 6


@pytest.mark.sweep
def test_a_token_is_one_submission(generators, tmp_path):
    generators["vulkan"].save(tmp_path)
    assert_one_submission_per_token(tmp_path)


@pytest.mark.sweep
def test_a_module_without_a_sampler_samples_on_the_host(monkeypatch):
    monkeypatch.setattr("tallow.importer.generation.sampling.FUNCTIONS", {})
    model = tiny_model("gpt2", n_layer=1)
    generator = tallow.compile_generator(model, max_length=8, target="cuda")
    check_generation(generator, model, **padded(4), **endless(3))


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
def test_nan_logits_are_refused_even_where_they_are_ruled_out(target):
    model = tiny_model("gpt2", n_layer=1, tie_word_embeddings=False)
    model.lm_head.weight[7] = torch.nan
    generator = tallow.compile_generator(model, max_length=8, target=target)
    for do_sample in False, True:
        with pytest.raises(tallow.ExecutionError, match="logits are NaN"):
            generator.generate(**padded(2), suppress_tokens=[7], do_sample=do_sample, **endless(2))


@pytest.mark.parametrize("target", ["vulkan", pytest.param("cuda", marks=pytest.mark.sweep)])
def test_a_mixture_of_experts_is_routed_on_the_device(target, tmp_path):
    """The long prompt has too many rows for that."""
    model = tiny_model("mixtral", num_hidden_layers=1, hidden_size=64, vocab_size=131)
    generator = tallow.compile_generator(model, max_length=20, max_batch=2, target=target)
    check_generation(generator, model, **padded(9, 2), max_new_tokens=3)
    if target == "cuda":
        assert_one_graph_per_token(generator)
    else:
        generator.save(tmp_path)
        assert_one_submission_per_token(tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
def test_an_encoder_decoder(target):
    model = tiny_model("t5", hf.AutoModelForSeq2SeqLM, num_layers=1, num_decoder_layers=1)
    generator = tallow.compile_generator(model, max_length=80, max_batch=2, target=target)
    check_generation(generator, model, **padded(70, 3, side="right"), max_new_tokens=4)


def assert_as_near_as_eager(generator, narrow, model):
    """The second call finds all but the last token in the cache, and so runs the GEMVs."""
    arguments = padded(12) | endless(1)
    (_, exact), (_, eager) = with_logits(model, **arguments), with_logits(narrow, **arguments)
    for _ in range(2):
        assert (with_logits(generator, **arguments)[1] - exact).norm() <= 1.5 * (
            eager - exact
        ).norm()


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("recipe", ["float16", "int8", "int4"])
def test_narrow_weights_are_as_near_to_float32_as_eager(model, target, recipe):
    narrow = copy.deepcopy(model).half() if recipe == "float16" else tallow.quantize(model, recipe)
    generator = tallow.compile_generator(narrow, max_length=20, target=target)
    assert_as_near_as_eager(generator, narrow, model)
    if target == "cuda":
        assert_one_graph_per_token(generator)


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
def test_quantised_experts_from_a_checkpoint(target, tmp_path):
    model = tiny_model("mixtral", num_hidden_layers=1, hidden_size=64, intermediate_size=64)
    safetensors.torch.save_model(model, tmp_path / "model.safetensors")
    with tallow.meta_parameters():
        empty = tallow.quantize(type(model)(model.config).eval(), "int4")
    generator = tallow.compile_generator(empty, max_length=20, target=target, checkpoint=tmp_path)
    assert_as_near_as_eager(generator, tallow.quantize(model, "int4"), model)
