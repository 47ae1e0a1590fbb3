"""Tiny Transformers models with random weights, and a check of a generator against them."""

import torch
import transformers as hf

VOCABULARY = 131
PAD, BOS, EOS = 0, 1, 2

# A config takes those of these that it has.
_SIZES = {
    "vocab_size": VOCABULARY,
    **dict.fromkeys("hidden_size n_embd d_model word_embed_proj_dim".split(), 48),
    **dict.fromkeys("intermediate_size n_inner ffn_dim d_ff ffn_hidden_size".split(), 72),
    **dict.fromkeys("encoder_ffn_dim decoder_ffn_dim intermediate_size_mlp".split(), 72),
    **dict.fromkeys("moe_intermediate_size shared_expert_intermediate_size".split(), 24),
    **dict.fromkeys("num_hidden_layers n_layer n_layers num_layers num_decoder_layers".split(), 2),
    **dict.fromkeys("encoder_layers decoder_layers num_key_value_heads".split(), 2),
    **dict.fromkeys("num_attention_heads n_head n_heads num_heads attention_heads".split(), 4),
    **dict.fromkeys("encoder_attention_heads decoder_attention_heads".split(), 4),
    **dict.fromkeys("num_experts num_local_experts n_routed_experts".split(), 4),
    **dict.fromkeys("max_position_embeddings n_positions max_seq_len".split(), 700),
    **{"head_dim": 12, "d_kv": 12, "num_experts_per_tok": 2, "rotary_dim": 4},
    **{"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS},
    "decoder_start_token_id": BOS,
}

# Arguments of `generate`.
MANY_ENDS = list(range(10, 40))
CONSTRAINTS = [
    {},
    {"max_length": 12},
    {"eos_token_id": MANY_ENDS, "pad_token_id": 7},
    {"eos_token_id": MANY_ENDS, "min_new_tokens": 6},
    {"eos_token_id": MANY_ENDS, "min_length": 14},
    {"eos_token_id": None, "max_new_tokens": 30, "repetition_penalty": 1.7},
    {"max_new_tokens": 60, "no_repeat_ngram_size": 2, "suppress_tokens": list(range(12, 131))},
    {"begin_suppress_tokens": list(range(100)), "forced_eos_token_id": 9, "max_new_tokens": 4},
    {"generation_config": hf.GenerationConfig(max_new_tokens=5, repetition_penalty=0.5)},
    {"attention_mask": None, "use_cache": False, "num_beams": 1},
    {"stopping_criteria": hf.StoppingCriteriaList([hf.MaxLengthCriteria(11)])},
]
SAMPLING = [
    {},
    {"temperature": 0.6, "top_k": 7},
    {"temperature": 1.5, "top_k": 0, "top_p": 0.8},
    {"top_k": None, "min_p": 0.1, "repetition_penalty": 1.5},
    {"temperature": 2.0, "top_k": 30, "top_p": 0.9, "min_p": 0.2, "suppress_tokens": [5, 6]},
    {"top_p": 0.0},
]


def tiny_model(kind, auto=hf.AutoModelForCausalLM, attention=None, **settings):
    """Its weights are large enough for each token to depend on all of its context."""
    config_class = hf.CONFIG_MAPPING[kind]
    known = config_class().to_dict()
    config = config_class(**{k: v for k, v in _SIZES.items() if k in known} | settings)
    torch.manual_seed(0)
    model = auto.from_config(config, attn_implementation=attention).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.normal_(0, 0.2)
    model.generation_config.update(pad_token_id=PAD, eos_token_id=EOS, bos_token_id=BOS)
    return model


def padded(*lengths, side="left", seed=0):
    """Random prompts, as a tokenizer gives them."""
    random = torch.Generator().manual_seed(seed)
    ids = torch.randint(3, VOCABULARY, (len(lengths), max(lengths)), generator=random)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask = mask.flip(1) if side == "left" else mask
    return {"input_ids": ids.where(mask, PAD), "attention_mask": mask.long()}


def with_logits(generating, **arguments):
    """The sequences, and the logits as [batch, step, token]."""
    result = generating.generate(**arguments, return_dict_in_generate=True, output_logits=True)
    return result.sequences, torch.stack(result.logits, 1)


def check_generation(generator, model, **arguments):
    """Greedy tokens are equal, and so are the logits of each sequence up to its end."""
    tokens, logits = with_logits(generator, **arguments)
    expected_tokens, expected = with_logits(model, **arguments)
    assert tokens.tolist() == expected_tokens.tolist()
    has_logits = logits.any(2)
    assert has_logits[:, 0].all()
    scale = float(expected.abs().max())
    torch.testing.assert_close(logits[has_logits], expected[has_logits], rtol=0, atol=1e-4 * scale)
