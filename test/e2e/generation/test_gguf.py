"""GGUF files: their types, their architectures, their generators, and what is refused."""

import struct

import gguf
import numpy as np
import pytest
import torch
import transformers as hf

import tallow
from generating import check_generation, padded, tiny_model, with_logits
from gguf_files import (
    QUANTIZED,
    TOKENS,
    Type,
    dequantized,
    random_blocks,
    settings_of,
    tensors_of,
    write,
)
from tallow.__main__ import main
from tallow._gguf.formats import unpack

IDS = padded(24)["input_ids"]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def tiny(kind, width=64, **settings):
    sizes = {"hidden_size": width, "vocab_size": len(TOKENS), "num_hidden_layers": 2}
    known = hf.CONFIG_MAPPING[kind]().to_dict()
    widths = "intermediate_size n_inner moe_intermediate_size shared_expert_intermediate_size"
    sizes |= {name: 2 * width for name in widths.split() if name in known}
    sizes |= {"head_dim": 32} if "head_dim" in known else {}
    model = tiny_model(kind, **sizes | settings)
    for weight in model.parameters():  # Norms and biases must matter too.
        weight += torch.randn_like(weight) / 10 * (weight.dim() == 1)
    return model


def write_model(path, model, architecture, kinds=lambda name: "F32", settings=(), **options):
    stated = settings_of(model.config) | dict(settings)
    return write(path, architecture, stated, tensors_of(model, architecture), kinds, **options)


@pytest.fixture(scope="module")
def llama():
    return tiny("llama", rope_parameters={"rope_type": "default", "rope_theta": 50.0})


@pytest.mark.parametrize("kind", QUANTIZED)
def test_each_type_has_the_values_that_gguf_gives_it_in_the_same_bytes(kind):
    data = random_blocks(kind, (3, 8, 512))
    expected = torch.from_numpy(gguf.dequantize(data, Type[kind]))
    weight = unpack(kind, torch.from_numpy(data))
    assert torch.equal(weight(), expected)
    assert sum(x.nbytes for x in weight.buffers()) == data.nbytes
    assert torch.equal(unpack(kind, torch.from_numpy(data), transposed=True)(), expected.mT)


SCALED = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 70.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
}
ARCHITECTURES = {
    "llama": ("llama", {"tie_word_embeddings": True}, {}),
    "qwen2": (
        "qwen2",
        {"rope_parameters": YARN | {"rope_theta": 50.0}},
        SCALED | {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 16},
    ),
    "qwen3": ("qwen3", {}, {}),
    "qwen2moe": ("qwen2_moe", {}, {}),
    "qwen3moe": ("qwen3_moe", {"norm_topk_prob": True}, {}),
    "gemma2": ("gemma2", {"sliding_window": 5, "final_logit_softcapping": 3.0}, {}),
    "gemma3": ("gemma3_text", {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE}, SCALED),
    "phi3": (
        "phi3",
        {"sliding_window": 5, "partial_rotary_factor": 0.5},
        {"rope.dimension_count": 8},
    ),
    "stablelm": ("stablelm", {"partial_rotary_factor": 0.5}, {"rope.dimension_count": 8}),
    "gpt2": ("gpt2", {}, {}),
    "bloom": ("bloom", {}, {}),
}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_file_gives_the_model_that_it_was_written_from(architecture, tmp_path):
    kind, options, settings = ARCHITECTURES[architecture]
    model = tiny(kind, **options)
    path = write_model(tmp_path / "F32.gguf", model, architecture, settings=settings)
    torch.testing.assert_close(tallow.load_gguf(path)(IDS).logits, model(IDS).logits)

    path = write_model(tmp_path / "Q4_0.gguf", model, architecture, lambda _: "Q4_0", settings)
    stated = settings_of(model.config) | settings
    floats = {name: x.numpy() for name, x in dequantized(path).items()}
    expected = tallow.load_gguf(write(tmp_path / "floats.gguf", architecture, stated, floats))
    actual = tallow.load_gguf(path, quantize_activations=False)
    torch.testing.assert_close(actual(IDS).logits, expected(IDS).logits)
    assert sum(x.nbytes for x in (*actual.parameters(), *actual.buffers())) < path.stat().st_size


def test_rotary_factors_count_once(tmp_path):
    model = tiny("llama", rope_parameters=LLAMA3 | {"rope_theta": 50.0})
    factors = 50 ** -(torch.arange(16) / 16) / model.model.rotary_emb.inv_freq
    tensors = tensors_of(model, "llama") | {"rope_freqs.weight": factors.numpy()}
    path = write(tmp_path / "model.gguf", "llama", settings_of(model.config), tensors)
    for config in (None, model.config):
        logits = tallow.load_gguf(path, config=config)(IDS).logits
        torch.testing.assert_close(logits, model(IDS).logits, rtol=0, atol=1e-4)


def test_an_encoder_decoder_needs_its_config(tmp_path):
    model = tiny_model("t5", hf.AutoModelForSeq2SeqLM, vocab_size=len(TOKENS))
    path = write_model(tmp_path / "model.gguf", model, "t5")
    with pytest.raises(tallow.CompileError, match="Pass the original model's config"):
        tallow.load_gguf(path)
    loaded, inputs = tallow.load_gguf(path, config=model.config), {"decoder_input_ids": IDS}
    torch.testing.assert_close(loaded(IDS, **inputs).logits, model(IDS, **inputs).logits)


@pytest.mark.parametrize("kind, dtype", [("F16", torch.float16), ("BF16", torch.bfloat16)])
def test_half_precision_stays_half(kind, dtype, llama, tmp_path):
    path = write_model(tmp_path / "model.gguf", llama, "llama", lambda _: kind)
    assert torch.equal(tallow.load_gguf(path).lm_head.weight, llama.lm_head.weight.to(dtype))
    head = tallow.load_gguf(path, dtype=torch.float32).lm_head
    assert torch.equal(head.weight, llama.lm_head.weight.to(dtype).float())
    assert [x.dtype for x in head.state_dict().values()] == [dtype]


def test_a_split_model_is_read_from_its_first_part(llama, tmp_path):
    write_model(tmp_path / "model.gguf", llama, "llama", split_max_tensors=8)
    first, second, third = sorted(tmp_path.iterdir())
    torch.testing.assert_close(tallow.load_gguf(first)(IDS).logits, llama(IDS).logits)
    with pytest.raises(tallow.ModuleError, match="first part"):
        tallow.load_gguf(second)
    third.unlink()
    with pytest.raises(tallow.FileError, match="00003-of-00003.gguf: No such file"):
        tallow.load_gguf(first)
    with pytest.raises(tallow.ModuleError, match="first of 3 parts"):
        tallow.load_gguf(first.rename(tmp_path / "model.gguf"))


MIXTURE = {
    "token_embd": "Q5_K",  # It takes the most ops to decode, and must not be saved decoded.
    "attn_q": "Q4_K",
    "attn_k": "Q6_K",
    "attn_v": "Q5_0",
    "attn_output": "Q8_0",
    "ffn_gate": "Q4_0",
    "ffn_up": "F16",
    "ffn_down": "Q6_K",
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """One layer, which has every type, and a tied head."""
    model = tiny("llama", 256, num_hidden_layers=1, tie_word_embeddings=True, head_dim=64)
    path = tmp_path_factory.mktemp("gguf") / "Mixed é.GGUF"
    return write_model(path, model, "llama", lambda name: MIXTURE[name.split(".")[-2]])


def test_a_generator_gives_eagers_logits_and_is_as_small_as_its_file(mixed, tmp_path, capsys):
    generator = tallow.compile_generator(mixed, max_length=64, cpu="host")
    assert generator.generation_config["eos_token_id"] == [2, 3]
    inputs = generator.tokenizer("abc, ab", return_tensors="pt")
    assert inputs.input_ids[0, 0] == TOKENS.index("ab")
    ours, eager, unrounded = (
        with_logits(x, **inputs, max_new_tokens=1)[1]
        for x in (generator, *(tallow.load_gguf(mixed, quantize_activations=y) for y in (1, 0)))
    )
    # A code that rounds the other way moves the logits, but by less than all the rounding does.
    assert (ours - eager).norm() < (unrounded - eager).norm() / 2 < 0.03 * eager.norm()

    generator.save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size < 1.1 * mixed.stat().st_size
    assert main(["generate", str(tmp_path), "--raw", "--max-new-tokens=5", "abc, ab"]) == 0
    [tokens] = generator.generate(**inputs, max_new_tokens=5)[:, inputs.input_ids.shape[1] :]
    assert capsys.readouterr().out == generator.tokenizer.decode(tokens, True) + "\n"


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_a_generator_for_a_gpu_keeps_the_weights_packed(mixed, target, tmp_path):
    """The second call finds all but the last token in the cache, and so runs the GEMVs."""
    model = tallow.load_gguf(mixed, quantize_activations=False)
    generator = tallow.compile_generator(model, max_length=64, target=target)
    for _ in range(2):
        check_generation(generator, model, input_ids=IDS[:, :10] % len(TOKENS), max_new_tokens=1)
    generator.save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size < 1.1 * mixed.stat().st_size


@pytest.mark.sweep
def test_the_command_and_a_meta_model_take_a_file(mixed, capsys):
    with torch.device("meta"):
        model = hf.AutoModelForCausalLM.from_config(tallow.load_gguf(mixed).config).eval()
    generator = tallow.compile_generator(model, max_length=64, checkpoint=mixed)
    inputs = generator.tokenizer("<s>ab<turn>\n", return_tensors="pt")
    [tokens] = generator.generate(**inputs, max_new_tokens=5)[:, inputs.input_ids.shape[1] :]
    assert main(["generate", str(mixed), "ab", "--max-new-tokens=5", "--max-length=64"]) == 0
    assert capsys.readouterr().out == generator.tokenizer.decode(tokens, True) + "\n"
    assert all(x.is_meta for x in model.parameters())


def test_what_cannot_be_read_is_refused_by_name(llama, tmp_path):
    path, settings = tmp_path / "model.gguf", settings_of(llama.config)
    tensors = tensors_of(llama, "llama")

    def refused(message, *arguments):
        with pytest.raises(tallow.CompileError, match=message):
            tallow.compile_generator(write(path, *arguments), max_length=8)

    refused(r"type Q4_1 \('.*'\). Tallow takes F32", "llama", settings, tensors, lambda _: "Q4_1")
    refused("architecture 'granite'", "granite", settings, tensors)
    refused("nothing reads: llama.logit_scale", "llama", settings | {"logit_scale": 2.0}, tensors)
    refused("no place for 'blk.1.attn_k.weight'", "llama", settings | {"block_count": 1}, tensors)
    refused("gives 'model.layers.2.self_attn", "llama", settings | {"block_count": 3}, tensors)
    narrow = settings | {"feed_forward_length": 96}
    refused(r"'blk.0.ffn_up.weight' gives \[128, 64\], but .* is \[96", "llama", narrow, tensors)
    with pytest.raises(tallow.CompileError, match="does not fit the model"):
        tallow.compile_generator(tiny("gpt2"), max_length=8, checkpoint=path)
    with pytest.raises(tallow.ArgumentError, match="`dtype` must be"):
        tallow.load_gguf(path, dtype=torch.int8)


def test_a_damaged_file_is_refused(llama, tmp_path, capsys):
    path = write_model(tmp_path / "model.gguf", llama, "llama", lambda _: "Q8_0")
    whole, reader = path.read_bytes(), gguf.GGUFReader(path)
    first, types = reader.tensors[0], reader.fields["tokenizer.ggml.token_type"]

    def changed(place, layout, value):
        return whole[:place] + struct.pack(layout, value) + whole[place + struct.calcsize(layout) :]

    def place_of(field, part):
        return field.offset + sum(x.nbytes for x in field.parts[:part])

    damaged = [
        *((whole[:size], "is not a GGUF file") for size in (0, 3)),
        *((whole[:size], "truncated") for size in (4, 30, 2000, reader.data_offset, -40)),
        (changed(4, "<I", 9), "v9"),
        (changed(8, "<Q", 2**60), "damaged"),
        (changed(place_of(types, 4), "<Q", 2**60), "damaged"),
        (changed(place_of(first.field, 4), "<I", 999), "999"),
        (changed(place_of(first.field, 5), "<Q", 32), "out of place"),
        (changed(place_of(reader.fields["llama.block_count"], 3), "<I", 2**31), "count of layers"),
        (changed(first.data_offset, "<e", np.nan), f"'{first.name}' has a NaN"),
    ]
    for contents, message in damaged:
        (path := tmp_path / "damaged.gguf").write_bytes(contents)
        with pytest.raises(tallow.ModuleError, match=f"damaged.gguf.*{message}"):
            tallow.load_gguf(path)
    assert main(["generate", str(tmp_path / "absent.gguf"), "ab"]) == 1
    assert "absent.gguf: No such file" in capsys.readouterr().err
