"""Runs a Transformers LLaMA in llama.cpp, through the C functions of llama-cpp-python."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import torch

_BATCH = 512

# The library keeps only the address.
_IGNORE_LOG = llama_cpp.llama_log_callback(lambda *_: None)


def write_gguf(model: Any, path: Path) -> None:
    """In f16, and without a tokenizer."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    for name, value in {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "rope_dimension_count": config.head_dim,
        "rope_freq_base": config.rope_parameters["rope_theta"],
        "layer_norm_rms_eps": config.rms_norm_eps,
    }.items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        stored = weight.detach().half() if weight.dim() > 1 else weight.detach().float()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # Its rotary pairs are neighbours.
            stored = (
                stored.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(str(names.get_name(name, [".weight"])), stored.numpy())
    for write in (writer.write_header_to_file, writer.write_kv_data_to_file):
        write()
    writer.write_tensors_to_file()
    writer.close()


def quantize_gguf(source: Path, path: Path, kind: str) -> None:
    """As llama-quantize does, to a type of file such as Q4_K_M."""
    llama_cpp.llama_log_set(_IGNORE_LOG, None)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot write {kind}")


class LlamaCpp:
    """One sequence, which lasts as long as the process."""

    def __init__(self, path: Path, length: int, threads: int, *, flash_attention: bool) -> None:
        llama_cpp.llama_log_set(_IGNORE_LOG, None)
        llama_cpp.llama_backend_init()
        loading = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(bytes(path), loading)
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_ubatch = length, _BATCH, _BATCH
        options.n_threads = options.n_threads_batch = threads
        options.flash_attn_type = int(flash_attention)
        self._context = model and llama_cpp.llama_init_from_model(model, options)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        self._vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def rewind(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)

    def append(self, tokens: Sequence[int]) -> None:
        for start in range(0, len(tokens), _BATCH):
            part = tokens[start : start + _BATCH]
            ids = (llama_cpp.llama_token * len(part))(*part)
            if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(ids, len(part))):
                raise RuntimeError("llama_decode failed")

    def logits(self) -> torch.Tensor:
        copy = torch.empty(self._vocabulary)
        ctypes.memmove(
            copy.data_ptr(), llama_cpp.llama_get_logits_ith(self._context, -1), copy.nbytes
        )
        return copy
