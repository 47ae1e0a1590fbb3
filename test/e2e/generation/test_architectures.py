"""Generators of many architectures, saved and loaded, give Transformers' tokens and logits."""

import pytest
import torch
import transformers as hf

import tallow
from generating import check_generation, padded, tiny_model, with_logits

SEQ2SEQ = {"auto": hf.AutoModelForSeq2SeqLM}
WINDOW = {"sliding_window": 70}

DECODERS = {
    "llama": {},
    "qwen3": {},
    "gpt2": {},
    "bloom": {},
    "mistral": WINDOW,
    "gemma2": {"sliding_window": 5, "attention": "eager", "attn_logit_softcapping": 3.0},
    "mixtral": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 5},
}
GPUS = ["vulkan", "cuda"]
# Attention that is not fused, or positions that would count a batch's padding.
UNRAGGED = {"gpt_oss": WINDOW, "bart": {}}
MORE_DECODERS = {
    **{name: {} for name in "qwen3_moe gpt_neox opt falcon".split()},
    **{name: {} for name in "qwen2 phi phi3 gemma gptj mpt olmo2 stablelm starcoder2".split()},
    **{name: {} for name in "gpt_bigcode granite cohere qwen2_moe olmoe xglm smollm3".split()},
    "gemma3_text": {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]},
}
ENCODER_DECODERS = {"t5": SEQ2SEQ, "bart": SEQ2SEQ}
MORE_ENCODER_DECODERS = dict.fromkeys("mt5 marian mbart pegasus m2m_100".split(), SEQ2SEQ)


def cases(usual, more):
    return [*usual.items(), *(pytest.param(*x, marks=pytest.mark.sweep) for x in more.items())]


def saved_and_loaded(model, folder, max_length=400, target="cpu"):
    options = {"cpu": "host"} if target == "cpu" else {"target": target}
    tallow.compile_generator(model, max_length=max_length, max_batch=3, **options).save(folder)
    return tallow.load(folder)


def check_rows_alone(generator, inputs, others):
    """A row's logits are the same to the last bit without its neighbours, or their padding."""
    _, together = with_logits(generator, **inputs, **others)
    for row, kept in enumerate(inputs["attention_mask"].bool()):
        generator.reset()
        _, [alone] = with_logits(
            generator, input_ids=inputs["input_ids"][None, row, kept], **others
        )
        assert torch.equal(alone, together[row, : len(alone)])


@pytest.mark.parametrize(("kind", "settings"), cases(DECODERS, MORE_DECODERS))
def test_decoders(kind, settings, tmp_path):
    model = tiny_model(kind, **settings)
    generator = saved_and_loaded(model, tmp_path)
    assert generator._description["is_ragged"]
    for inputs in padded(9, 1, 4), padded(300, 40):
        check_generation(generator, model, **inputs, max_new_tokens=8)
        check_rows_alone(generator, inputs, {"max_new_tokens": 3})


@pytest.mark.parametrize(("kind", "settings"), UNRAGGED.items())
def test_decoders_whose_rows_cannot_share_padding(kind, settings, tmp_path):
    model = tiny_model(kind, **settings)
    generator = saved_and_loaded(model, tmp_path)
    assert not generator._description["is_ragged"]
    for inputs in padded(5, 5, 5), padded(300):
        check_generation(generator, model, **inputs, max_new_tokens=8)
    generator.reset()
    check_rows_alone(generator, padded(9, 1, 9, seed=1), {"max_new_tokens": 3})


@pytest.mark.parametrize(("kind", "settings"), cases(ENCODER_DECODERS, MORE_ENCODER_DECODERS))
def test_encoder_decoders(kind, settings, tmp_path):
    model = tiny_model(kind, **settings)
    generator = saved_and_loaded(model, tmp_path)
    for side in ("right", "left"):
        check_generation(generator, model, **padded(70, 1, 4, side=side), max_new_tokens=8)
    starts = torch.tensor([[5, 6], [7, 8]])
    check_generation(generator, model, **padded(3, 3), decoder_input_ids=starts, max_length=9)
    check_rows_alone(generator, padded(300, 40, side="right"), {"max_new_tokens": 3})
    with pytest.raises(tallow.ArgumentError, match="source has 401 tokens.*max_length=400"):
        generator.generate(**padded(401))


@pytest.mark.sweep
@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize(("kind", "settings"), (DECODERS | UNRAGGED).items())
def test_decoders_on_gpus(kind, settings, target, tmp_path):
    model = tiny_model(kind, **settings)
    generator = saved_and_loaded(model, tmp_path, 80, target)
    lengths = (66, 3) if generator._description["is_ragged"] else (5, 5)
    check_generation(generator, model, **padded(*lengths), max_new_tokens=3)


@pytest.mark.parametrize(
    "target", ["cpu", *(pytest.param(x, marks=pytest.mark.sweep) for x in GPUS)]
)
def test_speech(tmp_path, target):
    sizes = {"max_source_positions": 20, "num_mel_bins": 8, "max_target_positions": 40}
    tokens = {"begin_suppress_tokens": [2, 9], "suppress_tokens": [129, 130]}
    model = tiny_model("whisper", hf.AutoModelForSpeechSeq2Seq, **sizes, **tokens)
    own = {
        "lang_to_id": {"<|en|>": 120, "<|de|>": 121, "<|fr|>": 122},
        "task_to_id": {"transcribe": 123, "translate": 124},
        "no_timestamps_token_id": 128,
        "is_multilingual": True,
        "_from_model_config": False,
    }
    vars(model.generation_config).update(own)
    generator = saved_and_loaded(model, tmp_path, 40, target)
    features = torch.randn(3, 8, 40)
    check_generation(generator, model, input_features=features, max_new_tokens=6)
    for arguments in (
        {},
        {"language": "German", "max_length": 9},
        {"language": ["en", "<|fr|>", "de"], "task": "translate", "eos_token_id": list(range(40))},
        {"task": "transcribe", "prompt_ids": torch.tensor([7, 8]), "max_new_tokens": 5},
    ):
        expected = model.generate(features, **arguments)
        assert generator.generate(features, **arguments).tolist() == expected.tolist()
    for arguments, message in [
        ({"inputs": features, "language": "Klingon"}, "`language` 'Klingon'"),
        ({"inputs": features, "return_timestamps": True}, "`return_timestamps`"),
        ({"inputs": torch.randn(1, 8, 41)}, "41 frames"),
        ({"inputs": torch.randn(1, 7, 40)}, r"must be floats of \['batch', 8, 40\]"),
    ]:
        with pytest.raises(tallow.ArgumentError, match=message):
            generator.generate(**arguments)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_as_near_to_float32_as_eager(dtype):
    model, inputs = tiny_model("llama").to(dtype), {**padded(300, 40), "max_new_tokens": 1}
    generator = tallow.compile_generator(model, max_length=400, max_batch=2)
    (_, ours), (_, eager) = with_logits(generator, **inputs), with_logits(model, **inputs)
    check_rows_alone(generator, padded(300, 40), {"max_new_tokens": 3})
    _, exact = with_logits(model.float(), **inputs)
    assert (ours - exact).norm() <= (eager - exact).norm()


def test_models_that_are_refused():
    with pytest.raises(tallow.ArgumentError, match="can generate"):
        tallow.compile_generator(tiny_model("llama").model, max_length=8)
    with pytest.raises(tallow.CompileError, match="only the keys and values|no cache of keys"):
        tallow.compile_generator(tiny_model("mamba"), max_length=8)
    with pytest.raises(tallow.ArgumentError, match="`max_batch` must be an integer"):
        tallow.compile_generator(tiny_model("llama"), max_length=8, max_batch=0)
