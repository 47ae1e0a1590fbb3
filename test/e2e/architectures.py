"""Tiny configurations of mainstream Transformers architectures, with random weights."""

import torch
import transformers as hf

# A configuration takes those of these that it has.
TINY = {
    **dict.fromkeys(["hidden_size", "d_model", "embedding_size", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["intermediate_size", "d_ff", "ffn_dim", "hidden_dim", "n_inner"], 48),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"], 48),
    **dict.fromkeys(["num_hidden_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "encoder_attention_heads"], 4),
    **dict.fromkeys(["head_dim", "d_kv"], 8),
    "decoder_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "vocab_size": 99,
    "pad_token_id": 1,
    "bos_token_id": 2,
    "eos_token_id": 3,
    "decoder_start_token_id": 2,
    "image_size": 32,
    "patch_size": 8,
    "use_cache": False,
}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 2]}
SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "patch_size": 2, "window_size": 4}
SPEECH = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}


def text(batch=2, length=9):
    ids = torch.randint(4, 99, (batch, length))
    ids[0, length - length // 3 :] = TINY["pad_token_id"]
    return {"input_ids": ids, "attention_mask": (ids != TINY["pad_token_id"]).long()}


def translation(batch=2, length=9):
    return text(batch, length) | {"decoder_input_ids": torch.randint(4, 99, (batch, length + 2))}


def image(batch=2):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def waveform():
    return {"input_values": torch.randn(2, 400)}


def spectrogram():
    return {"input_features": torch.randn(2, 80, 20), "decoder_input_ids": text()["input_ids"]}


def _rows(head, inputs, names, **special):
    settings = dict.fromkeys(names.split(), {}) | special  # noqa: RUF024
    return {name.replace("__", "-"): (head, inputs, own) for name, own in settings.items()}


# The model class, its inputs and the settings of its own, by model type.
ARCHITECTURES = {
    **_rows(
        "AutoModelForMaskedLM",
        text,
        "bert roberta xlm-roberta distilbert albert electra mpnet convbert roformer",
        deberta={"relative_attention": True, "pos_att_type": ["c2p", "p2c"]},
        deberta__v2={"relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p"]},
        mobilebert={"intra_bottleneck_size": 16},
        modernbert={"local_attention": 4, "cls_token_id": 2, "sep_token_id": 3},
    ),
    **_rows(
        "AutoModelForCausalLM",
        text,
        "gpt2 gpt_neox gpt_bigcode opt llama qwen2 qwen3 gemma gemma2 gemma3_text phi phi3 falcon "
        "bloom olmo olmo2 stablelm starcoder2 granite cohere mpt",
        mixtral={},
        qwen3_moe={"experts_implementation": "batched_mm", "num_experts": 8},
        gpt_neo={"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 4},
        gptj={"rotary_dim": 4},
        mistral={"sliding_window": 4},
        mamba={"state_size": 4},
    ),
    **_rows("AutoModelForSeq2SeqLM", translation, "t5 mt5 bart mbart pegasus marian"),
    **_rows(
        "AutoModelForImageClassification",
        image,
        "vit dinov2 mobilenet_v1",
        beit={"use_relative_position_bias": True},
        swin=SWIN,
        swinv2=SWIN | {"pretrained_window_sizes": [0, 0]},
        convnext=STAGES | {"num_stages": 2, "patch_size": 4},
        convnextv2=STAGES | {"num_stages": 2, "patch_size": 4},
        resnet=STAGES,
        regnet=STAGES | {"groups_width": 4},
        mobilenet_v2={"depth_multiplier": 0.25},
        mobilevit={"hidden_sizes": [8, 8, 8], "patch_size": 2},
        efficientnet={"width_coefficient": 0.1, "depth_coefficient": 0.3, "hidden_dim": 128},
        segformer={"num_attention_heads": [1, 2, 5, 8], "depths": [1, 1, 1, 1]},
        poolformer={"depths": [1, 1, 1, 1], "hidden_sizes": [8, 8, 16, 16]},
    ),
    **_rows("AutoModel", image, "deit"),
    **_rows("AutoModel", lambda: text() | image(), "clip siglip"),
    **_rows("AutoModelForCTC", waveform, "", wav2vec2=SPEECH, hubert=SPEECH),
    **_rows("AutoModelForSpeechSeq2Seq", spectrogram, "", whisper={"max_source_positions": 10}),
}


def tiny_config(kind, **settings):
    default = kind()
    names = {kind.attribute_map.get(name, name): value for name, value in TINY.items()}
    shared = {name: value for name, value in names.items() if name in vars(default)}
    parts = {
        name: tiny_config(type(part)).to_dict()
        for name in kind.sub_configs
        if name in ("text_config", "vision_config") and (part := getattr(default, name))
    }
    return kind(**shared | parts | settings)


def build(name, head=None, dtype=torch.float32):
    """The model, and a function that makes keyword arguments for it."""
    usual_head, inputs, settings = ARCHITECTURES[name]
    config = tiny_config(hf.CONFIG_MAPPING[name], **settings)
    model = getattr(hf, head or usual_head).from_config(config, dtype=dtype)
    # Fresh biases are zeros and fresh norms are identities, which would hide a missing one.
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
        for key, buffer in model.named_buffers():
            if "running_" in key:
                buffer.add_(torch.rand_like(buffer))
    return model.eval(), inputs
