"""Writes tiny GGUF files, with the names, the order and the settings that llama.cpp's have."""

import gguf
import numpy as np
import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

Type = gguf.GGMLQuantizationType

# Where a block keeps its f16 scales, and a size for them that gives weights of about 0.1.
_SCALES = {
    "Q8_0": {0: 1e-3},
    "Q4_0": {0: 2e-2},
    "Q5_0": {0: 1e-2},
    "Q4_K": {0: 3e-4, 2: 2e-3},
    "Q5_K": {0: 1.5e-4, 2: 2e-3},
    "Q6_K": {208: 1e-4},
}
QUANTIZED = list(_SCALES)
SPECIAL = ["<pad>", "<s>", "</s>", "<turn>"]
TOKENS = [*SPECIAL, *bytes_to_unicode().values(), "ab"]
TEMPLATE = "{% for m in messages %}<s>{{ m.content }}<turn>\n{% endfor %}"


def random_blocks(kind, shape, seed=0):
    """Every bit of the codes is random. The gguf package cannot quantise to the K types."""
    random, (length, size) = np.random.default_rng(seed), gguf.GGML_QUANT_SIZES[Type[kind]]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // length, size), np.uint8)
    for place, scale in _SCALES[kind].items():
        scales = random.uniform(scale / 2, scale, (*blocks.shape[:-1], 1)).astype(np.float16)
        blocks[..., place : place + 2] = scales.view(np.uint8)
    return blocks.reshape(*shape[:-1], -1)


def tensors_of(model, architecture):
    """The model's weights as llama.cpp's converter leaves them."""
    config = model.config
    kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    table = gguf.get_tensor_name_map(kinds[architecture], config.num_hidden_layers)
    tensors = {}
    for name, x in model.named_parameters():
        layer = "".join(f"blk.{part}." for part in name.split(".") if part.isdigit())
        if name.endswith("experts.gate_up_proj"):
            halves = f"{layer}ffn_gate_exps.weight", f"{layer}ffn_up_exps.weight"
            tensors |= zip(halves, x.chunk(2, 1), strict=True)
            continue
        name += ".weight" * name.endswith("experts.down_proj")
        spellings = name, name.removeprefix("transformer.")
        key = next(filter(None, (table.get_name(x, (".weight", ".bias")) for x in spellings)))
        if architecture == "llama" and key.endswith(("attn_q.weight", "attn_k.weight")):
            x = x.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if architecture == "bloom" and "attn_qkv" in key:
            x = x.unflatten(0, (config.n_head, 3, -1)).transpose(0, 1).flatten(0, 2)
        if architecture == "gpt2" and layer and x.dim() == 2:
            x = x.T
        tensors[key] = x + 1 if "gemma" in architecture and "norm" in key else x.squeeze(0)
    return {key: x.detach().contiguous().numpy() for key, x in tensors.items()}


def settings_of(config):
    settings = {
        "context_length": getattr(config, "max_position_embeddings", 2048),
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "attention.head_count": config.num_attention_heads,
    }
    names = {
        "intermediate_size": "feed_forward_length",
        "n_inner": "feed_forward_length",
        "moe_intermediate_size": "expert_feed_forward_length",
        "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
        "num_experts": "expert_count",
        "num_experts_per_tok": "expert_used_count",
        "num_key_value_heads": "attention.head_count_kv",
        "head_dim": "attention.key_length",
        "rms_norm_eps": "attention.layer_norm_rms_epsilon",
        "layer_norm_epsilon": "attention.layer_norm_epsilon",
        "sliding_window": "attention.sliding_window",
        "final_logit_softcapping": "final_logit_softcapping",
    }
    settings |= {key: x for name, key in names.items() if (x := getattr(config, name, None))}
    rope = getattr(config, "rope_parameters", None) or {}
    if theta := rope.get("full_attention", rope).get("rope_theta"):
        settings["rope.freq_base"] = float(theta)
    return settings


def write(path, architecture, settings, tensors, kinds=lambda name: "F32", **options):
    """`kinds` gives the type of each matrix. Those of a K type get random values."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in settings.items():
        add = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
        add[type(value)](f"{architecture}.{key}", value)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([3 if token in SPECIAL else 1 for token in TOKENS])
    writer.add_token_merges(["a b"])
    writer.add_pad_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)
    for seed, (name, x) in enumerate(tensors.items()):
        kind = kinds(name) if x.ndim > 1 and "gate_inp" not in name else "F32"
        data = random_blocks(kind, x.shape, seed) if "K" in kind else gguf.quantize(x, Type[kind])
        writer.add_tensor(name, data, raw_dtype=Type[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def dequantized(path):
    """The file's tensors, by the gguf package."""
    tensors = gguf.GGUFReader(path).tensors
    return {x.name: torch.tensor(gguf.dequantize(x.data, x.tensor_type)) for x in tensors}
