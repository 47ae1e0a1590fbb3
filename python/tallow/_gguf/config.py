"""Makes a Transformers config of a GGUF file's metadata, and leaves no setting of it out."""

from typing import Any

import gguf
import numpy as np
import torch
import transformers as hf
from transformers import modeling_gguf_pytorch_utils as hf_gguf

from tallow._bindings import lifetimes
from tallow._gguf.formats import FLOATS
from tallow._gguf.reader import GgufFile
from tallow.errors import CompileError, ModuleError

_ADVICE = "Pass the original model's config to tallow.load_gguf"

# GGUF's standard keys that Transformers reads for some architectures or none, with the names that
# configs have for each. Those with no name show in the shapes of the tensors, which are checked.
_SETTINGS = {
    "context_length": ("max_position_embeddings",),
    "feed_forward_length": ("intermediate_size", "n_inner", "ffn_hidden_size"),
    "expert_feed_forward_length": ("moe_intermediate_size",),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
    "use_parallel_residual": ("use_parallel_residual",),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
    "attention.key_length": ("head_dim",),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon", "layer_norm_eps", "norm_eps"),
    "attention.sliding_window": ("sliding_window",),
    "vocab_size": (),
    "attention.head_count_kv": (),
    "attention.value_length": (),
    "tensor_data_layout": (),
}
_ROPE = {"rope.freq_base": "rope_theta", "rope.freq_base_swa": "rope_local_base_freq"}
_ROPE_SCALING = {
    "rope.scaling.type": "rope_type",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
_ROPE_OTHERS = "rope.dimension_count", "rope.scaling.finetuned"


def check_architecture(file: GgufFile) -> None:
    """llama.cpp rearranges the tensors of some, and Transformers must know how."""
    known = set(hf_gguf.GGUF_SUPPORTED_ARCHITECTURES) - {"general", "tokenizer"}
    if _letters(file.architecture) not in map(_letters, known):
        raise CompileError(
            f"{file.path} has the architecture '{file.architecture}', and Transformers reads only "
            f"{', '.join(sorted(known))}"
        )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name))


def read_config(file: GgufFile) -> Any:
    prefix = f"{file.architecture}."
    stated = {k.removeprefix(prefix): v for k, v in file.metadata.items() if k.startswith(prefix)}
    mapped = {_letters(name): keys for name, keys in hf_gguf.GGUF_CONFIG_MAPPING.items()}
    read = [key for key, name in mapped[_letters(file.architecture)].items() if name]
    if unread := stated.keys() - {*read, *_SETTINGS, *_ROPE, *_ROPE_SCALING, *_ROPE_OTHERS}:
        names = ", ".join(prefix + key for key in sorted(unread))
        raise CompileError(f"{file.path} has settings that nothing reads: {names}. {_ADVICE}")
    if stated.get("block_count") not in range(1, len(file.tensors)):
        raise ModuleError(f"{file.path} is damaged: its count of layers is missing or wrong")
    try:
        settings = _settings_by_transformers(file)
        config = hf.AutoConfig.for_model(**settings)
        settings |= _other_settings(config, stated)
        config = hf.AutoConfig.for_model(**settings)
        config = hf.AutoConfig.for_model(**settings | _rope_settings(config, stated))
    except Exception as error:  # A config's checks raise all kinds.
        raise ModuleError(f"Transformers cannot make a config of {file.path}: {error}") from error
    if config.is_encoder_decoder:
        raise CompileError(f"{file.path} does not say which activation its model has. {_ADVICE}")
    return config


def _settings_by_transformers(file: GgufFile) -> dict[str, Any]:
    """It reads an outline, since it takes seconds over a vocabulary and sees only one part."""
    with lifetimes.temporary_folder() as folder:
        writer = gguf.GGUFWriter(folder / "outline.gguf", file.architecture)
        for key, value in file.metadata.items():
            if key.startswith(f"{file.architecture}.") or key.endswith(
                ("_token_id", "general.name")
            ):
                is_float = isinstance(value, float)
                kind = (
                    gguf.GGUFValueType.FLOAT64 if is_float else gguf.GGUFValueType.get_type(value)
                )
                writer.add_key_value(key, value, kind)
        writer.add_token_list(["a", "b"])
        for name in file.tensors:
            writer.add_tensor(name, np.zeros(1, np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        settings: dict[str, Any] = hf_gguf.load_gguf_checkpoint(writer.path)["config"]
    return settings | {"vocab_size": file.tensors["token_embd.weight"].shape[0]}


def _other_settings(config: Any, stated: dict[str, Any]) -> dict[str, Any]:
    settings = {
        name: stated[key] or None if name == "sliding_window" else stated[key]
        for key in stated.keys() & _SETTINGS
        for name in _SETTINGS[key]
        if hasattr(config, name)
    }
    if hasattr(config, "num_key_value_heads") and "attention.head_count_kv" not in stated:
        settings["num_key_value_heads"] = config.num_attention_heads
    return settings


def _rope_settings(config: Any, stated: dict[str, Any]) -> dict[str, Any]:
    """Under their older names, which each config class assigns to its own kinds of layer."""
    settings = {name: stated[key] for key, name in _ROPE.items() if key in stated}
    if "rope.dimension_count" in stated:
        width = getattr(config, "head_dim", None)
        width = width or config.hidden_size // config.num_attention_heads
        settings["partial_rotary_factor"] = stated["rope.dimension_count"] / width
    scaling = {name: stated[key] for key, name in _ROPE_SCALING.items() if key in stated}
    if scaling.get("rope_type") != "none" and scaling.get("factor"):
        settings["rope_scaling"] = {"rope_type": "linear"} | scaling
    return settings


def usual_dtype(file: GgufFile) -> torch.dtype:
    """That of its matrices, if they are all floats of one type."""
    kinds = {x.kind for x in file.tensors.values() if len(x.shape) > 1}
    return FLOATS.get(kinds.pop(), torch.float32) if len(kinds) == 1 else torch.float32


def end_tokens(file: GgufFile) -> list[int]:
    """Those that the file names, and the one with which its chat template ends an answer."""
    keys = (f"tokenizer.ggml.{name}_token_id" for name in ("eos", "eot", "eom"))
    tokens = [file.metadata[key] for key in keys if key in file.metadata]
    if file.tokenizer is not None and file.tokenizer.chat_template:
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "<answer>"}]
        try:
            text = file.tokenizer.apply_chat_template(chat, tokenize=False)
        except Exception:  # A template is a program, which may want another kind of chat.
            text = ""
        ending = file.tokenizer.encode(text.partition("<answer>")[2], add_special_tokens=False)
        added = file.tokenizer.added_tokens_decoder
        tokens += [token for token in ending if token in added and added[token].content.strip()][:1]
    return list(dict.fromkeys(tokens))
