"""Makes a copy of a model whose weights are integers."""

from typing import Any, Literal, TypeVar

import torch
from torch import nn

from tallow._quantize import layers, pending
from tallow._quantize.driver import BITS, quantize_in_place
from tallow._quantize.running import read_samples
from tallow._quantize.sites import find_sites
from tallow.errors import ArgumentError

_LISTED = 8  # parameters in a message

Model = TypeVar("Model", bound=nn.Module)


def quantize(model: Model, dtype: Literal["int8", "int4"], *, calibration: Any = None) -> Model:
    """Gives a copy of the model with quantised weights, which runs in eager PyTorch and compiles.

    The copy's `quantization_report` says what was quantised, and what was left.

    `calibration` is a list of the model's inputs, each a tensor, a tuple of arguments or a dict of
    keywords. It makes linear layers more accurate, and gives convolutions 8-bit activations.

    A model on the meta device is quantised later, a layer at a time, when `compile_checkpoint` or
    `compile_generator` reads its checkpoint.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(f"`model` must be a module, not {type(model).__name__}")
    if not isinstance(dtype, str) or dtype not in BITS:
        raise ArgumentError(f"`dtype` must be 'int8' or 'int4', not {dtype!r}")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ArgumentError("the model has lazy layers: call it once, so that they have shapes")
    if any(pending.is_pending(x) or layers.is_quantized(x) for x in model.modules()):
        raise ArgumentError("the model is quantised already: pass the one that it was made from")
    samples = None if calibration is None else read_samples(calibration)
    with torch.inference_mode(False):
        sites, left = find_sites(model)
        if not sites:
            reasons = "".join(f"\n  '{x.name}': {why}" for x, why in left[:_LISTED])
            raise ArgumentError(f"the model has no weight that can be quantised{reasons}")
        copy: Any = layers.copy_sharing_tensors(model, [x.parameter for x in sites])
        if any(x.is_meta for x in copy.parameters()):
            pending.put_off(copy, dtype, samples)
        else:
            copy.quantization_report = quantize_in_place(copy, dtype, samples)
    result: Model = copy
    return result
