"""A compiled model of Transformers is used as the model is."""

import copy
import subprocess
import sys

import pytest
import torch
import transformers as hf

import tallow
from architectures import build
from harness import assert_agrees
from tallow.testing import difference


def with_cache(name):
    model, inputs = build(name)
    for config in {
        id(x.config): x.config for x in model.modules() if hasattr(x, "config")
    }.values():
        config.use_cache = True
    return model, inputs


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    model, inputs = build("bert")
    example = hf.BatchEncoding({name: x[1:].numpy() for name, x in inputs().items()})
    compiled = tallow.compile(model, kwargs=example, dynamic_shapes=True, cpu="host")
    compiled.save(folder := tmp_path_factory.mktemp("bert"))
    return model, inputs, [compiled, tallow.load(folder)]


def test_keywords_may_repeat_the_config(bert):
    model, inputs, forms = bert
    ids, mask = inputs(3, 5).values()
    idle = {"return_dict": True, "output_attentions": None, "output_hidden_states": False}
    for compiled in forms:
        assert_agrees(compiled, model, ids, mask, token_type_ids=None, **idle)
        for name in idle:
            with pytest.raises(tallow.ArgumentError, match=f"no argument '{name}'"):
                compiled(ids, mask, **{name: not idle[name]})


def test_it_has_the_models_attributes(bert):
    model, _, forms = bert
    assert forms[0].config is model.config
    for compiled in [*forms, copy.deepcopy(forms[1])]:
        assert isinstance(compiled, tallow.CompiledModel)
        assert compiled.config.to_dict() == model.config.to_dict()
        assert compiled.eval().to("cpu") is compiled
        assert (compiled.device, compiled.dtype) == (model.device, model.dtype)
        with pytest.raises(tallow.ArgumentError, match="stays on cpu in torch.float32"):
            compiled.to(torch.float16)
        with pytest.raises(tallow.ArgumentError, match="stays on cpu in torch.float32"):
            compiled.half()
        with pytest.raises(tallow.ArgumentError, match=r"compiled in eval\(\) mode"):
            compiled.train()


@pytest.mark.parametrize(
    "name",
    ["bart", *(pytest.param(x, marks=pytest.mark.sweep) for x in ("t5", "whisper", "mamba"))],
)
def test_any_cache_is_returned(name):
    model, inputs = with_cache(name)
    example = inputs()
    compiled = tallow.compile(model, kwargs=example)
    assert_agrees(compiled, model, **example, use_cache=True)
    assert any(isinstance(x, hf.Cache) for x in compiled(**example).values())


def test_a_sliding_cache_remembers_how_far_it_has_moved():
    model, inputs = with_cache("mistral")
    ids = inputs()["input_ids"]
    with torch.no_grad():
        theirs = model(ids).past_key_values
        ours = tallow.compile(model, (ids,))(ids).past_key_values
        assert ours.get_seq_length() == 9
        step = tallow.compile(model, (ids[:, :1],), {"past_key_values": ours})
        actual, expected = (
            step(ids[:, :1], past_key_values=ours),
            model(ids[:, :1], None, None, theirs),
        )
    assert ours.get_seq_length() == 10
    assert difference((actual, ours), (expected, theirs)) is None


@pytest.mark.sweep
def test_a_saved_decoder_gives_its_cache_in_a_new_process(tmp_path):
    model, inputs = with_cache("llama")
    ids = inputs()["input_ids"][:1]
    tallow.compile(model, (ids,), dynamic_shapes=True, cpu="host").save(tmp_path)
    call = f"tallow.load({str(tmp_path)!r})(torch.ones(3, 5).long())"
    code = f"import torch, tallow; assert {call}.past_key_values.get_seq_length() == 5"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_one_step_serves_a_growing_cache(name):
    model, inputs = with_cache(name)
    ids = inputs()["input_ids"]
    with torch.no_grad():
        ours, theirs = (model(ids[:, :6]).past_key_values for _ in range(2))
        example = {"input_ids": ids[:, :1], "past_key_values": ours}
        step = tallow.compile(model, kwargs=example, dynamic_shapes=True)
        for token in ids[:, 6:].split(1, 1):
            actual = step(token, past_key_values=ours).logits
            assert difference(actual, model(token, past_key_values=theirs).logits) is None


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:the compiled model will refuse")
@pytest.mark.parametrize("side", [32, 48])
def test_dinov2_takes_its_native_size_and_others(side):
    model, _ = build("dinov2")
    compiled = tallow.compile(model, (torch.randn(1, 3, side, side),), dynamic_shapes=True)
    for batch, height, width in [(1, 32, 32), (2, 39, 39), (1, 32, 35), (1, 16, 64), (3, 48, 40)]:
        assert_agrees(compiled, model, torch.randn(batch, 3, height, width))
