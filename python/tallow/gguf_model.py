"""Makes an eager model of a GGUF file. Only its functions need the packages that read one."""

import copy
import os
from typing import Any

import torch

from tallow._quantize.layers import copy_sharing_tensors
from tallow.checkpoint import meta_parameters
from tallow.errors import ArgumentError, ModuleError


def load_gguf(
    path: str | os.PathLike[str],
    *,
    config: Any = None,
    dtype: torch.dtype | None = None,
    quantize_activations: bool = True,
) -> Any:
    """Gives the Transformers model in a GGUF file, with its weights still quantised.

    It runs in eager PyTorch, and every `compile*` takes it. `config` replaces the file's own
    settings. `dtype` is by default float32, unless the file's matrices are all F16 or all BF16.
    Like llama.cpp, a quantised linear layer rounds its input to int8 in blocks, unless
    `quantize_activations` is false.
    """
    from tallow._gguf.reader import GgufFile

    return _load(GgufFile(path), config, dtype, quantize_activations)


def is_gguf(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).lower().endswith(".gguf")


def model_and_tokenizer(
    path: str | os.PathLike[str], *, like: Any = None, dtype: torch.dtype | None = None
) -> tuple[Any, Any]:
    """The model is a copy of `like`, if that is given. The tokenizer may be None."""
    from tallow._gguf.config import check_architecture
    from tallow._gguf.filling import fill
    from tallow._gguf.reader import GgufFile

    file = GgufFile(path)
    if like is None:
        return _load(file, None, dtype, True), file.tokenizer
    check_architecture(file)
    fill(model := copy_sharing_tensors(like), file, rounds_activations=True)
    return model, file.tokenizer


def _load(file: Any, config: Any, dtype: torch.dtype | None, rounds_activations: bool) -> Any:
    import transformers as hf

    from tallow._gguf.config import check_architecture, end_tokens, read_config, usual_dtype
    from tallow._gguf.filling import fill

    if not isinstance(config, hf.PreTrainedConfig | None):
        raise ArgumentError(f"`config` must be one of Transformers', not {type(config).__name__}")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise ArgumentError(f"`dtype` must be torch.float32, float16 or bfloat16, not {dtype!r}")
    check_architecture(file)
    config = read_config(file) if config is None else copy.deepcopy(config)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    try:
        with meta_parameters():
            model = auto.from_config(config, dtype=dtype or usual_dtype(file))
    except Exception as error:  # A constructor raises all kinds.
        raise ModuleError(f"Transformers cannot make the model of {file.path}: {error}") from error
    fill(model, file, rounds_activations=rounds_activations)
    if tokens := end_tokens(file):
        model.generation_config.eos_token_id = tokens
    return model.eval()
