"""Whole architectures agree with eager. `--sweep` runs them all."""

import pytest
import torch
from torch.export import Dim

from architectures import ARCHITECTURES, build
from harness import OnTargets, assert_agrees, check

ON_EVERY_TARGET = "bert llama bloom vit resnet".split()
REPRESENTATIVE = """
    deberta-v2 mpnet gpt2 gpt_neox opt mistral gemma2 falcon bart whisper
    swin convnext mobilenet_v2 clip wav2vec2
""".split()


def marks_of(name):
    if name in ON_EVERY_TARGET:
        return pytest.mark.every_target
    return () if name in REPRESENTATIVE else pytest.mark.sweep


@pytest.mark.parametrize("name", [pytest.param(x, marks=marks_of(x)) for x in ARCHITECTURES])
def test_architecture(name):
    model, inputs = build(name)
    compiled = check(model, **inputs())
    assert_agrees(compiled, model, **inputs())


@pytest.mark.every_target
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_llama_in_half_precision(dtype):
    model, inputs = build("llama", dtype=dtype)
    check(model, **inputs())


def test_bloom_classifies_the_last_token_before_the_padding():
    model, inputs = build("bloom", "AutoModelForSequenceClassification")
    ids = inputs(length=128)["input_ids"]
    check(model, ids, also=[(ids.flip(0),)])


@pytest.mark.parametrize(
    "name", ["bert", "llama", "resnet", pytest.param("t5", marks=pytest.mark.sweep)]
)
def test_one_compile_serves_every_size(name):
    model, inputs = build(name)
    example = inputs(3)
    is_text = "input_ids" in example
    dims = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} if is_text else {0: Dim.DYNAMIC}
    compiled = OnTargets(model, (), example, dynamic_shapes=dict.fromkeys(example, dims))
    for sizes in [(1, 1), (1, 17), (5, 2), (2, 40)]:
        assert_agrees(compiled, model, **inputs(*sizes[: 2 if is_text else 1]))


def test_a_decoder_returns_its_cache():
    model, inputs = build("gpt2")
    compiled = check(model, **inputs(), use_cache=True)
    assert compiled(**inputs(length=9), use_cache=True).past_key_values.get_seq_length() == 9
