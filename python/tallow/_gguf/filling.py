"""Gives a Transformers model the tensors of a GGUF file, under its own names and in its own order.

The gguf package knows the names. Transformers knows how llama.cpp rearranges each architecture's
tensors, but only on floats. So it is shown the numbers of a tensor's rows in place of its values,
and the quantised rows are then moved as their numbers were.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor, nn
from transformers import modeling_gguf_pytorch_utils as hf_gguf

from tallow._gguf import formats
from tallow._gguf.reader import GgufFile, Stored
from tallow._quantize import layers
from tallow._quantize.weights import QuantizedWeight
from tallow._serialize.filling import refuse_faults
from tallow.errors import ModuleError

_ROPE_FACTORS = "rope_freqs.weight"

Value = Tensor | QuantizedWeight


class _MisfitError(Exception):
    pass


def fill(model: Any, file: GgufFile, *, rounds_activations: bool) -> None:
    """Replaces all of the model's parameters. Their old values are not read."""
    config = model.config
    aliases = {name: getattr(config, name) for name in config.attribute_map}
    processor = hf_gguf.TENSOR_PROCESSORS.get(file.architecture, hf_gguf.TensorProcessor)
    converter = _Converter(model, file, processor(config.to_dict() | aliases))
    old = model.state_dict(keep_vars=True)
    faults, values = [], {}
    for name, sources in converter.sources.items():
        try:
            values[name] = converter.value(name, old[name]), file.tensors[sources[0]].kind
        except _MisfitError as error:
            faults.append(str(error))

    tied = {id(old[name]): name for name in converter.sources}
    parameters = dict(model.named_parameters(remove_duplicate=False))
    faults += [f"nothing in it gives '{k}'" for k, x in parameters.items() if id(x) not in tied]
    unused = file.tensors.keys() - {_ROPE_FACTORS}.union(*converter.sources.values())
    faults += [f"the model has no place for '{name}'" for name in sorted(unused)]
    faults += _scale_frequencies(model, file.tensors.get(_ROPE_FACTORS))
    refuse_faults(str(file.path), faults)

    for name, tensor in old.items():
        if id(tensor) not in tied:
            continue
        value, kind = values.get(name) or values[tied[id(tensor)]]
        path, _, leaf = name.rpartition(".")
        if isinstance(value, Tensor):
            setattr(model.get_submodule(path), leaf, value)
        else:
            rounds = rounds_activations and kind in formats.QUANTIZED
            block = formats.block_length(kind) if rounds else None
            layers.set_weight(model.get_submodule(path), leaf, value, block)


class _Converter:
    def __init__(self, model: Any, file: GgufFile, processor: Any) -> None:
        self._file, self._processor = file, processor
        self._names = dict(_names(model, file.architecture, processor))
        self.sources: dict[str, list[str]] = defaultdict(list)  # by the model's name
        for key in file.tensors:
            if name := self._names.get(key) or self._names.get(key.removesuffix(".weight")):
                self.sources[name].append(key)

    def value(self, name: str, like: Tensor) -> Value:
        stored = {key: self._file.tensors[key] for key in self.sources[name]}
        keys = " and ".join(f"'{key}'" for key in stored)
        kind, *others = {x.kind for x in stored.values()}
        if others or len({x.shape for x in stored.values()}) > 1:
            raise _MisfitError(f"{keys} make '{name}', but differ in their types or shapes")
        value: Value
        if kind in formats.FLOATS:
            value = self._floats(name, stored, formats.FLOATS[kind], like)
        else:
            value = self._codes(name, stored, kind)
        if tuple(value.shape) != like.shape:
            shapes = f"{list(value.shape)}, but '{name}' is {list(like.shape)}"
            raise _MisfitError(f"{keys} gives {shapes}")
        parts = [value] if isinstance(value, Tensor) else value.buffers()
        if not all(x.isfinite().all() for x in parts if x.is_floating_point()):
            raise ModuleError(f"{self._file.path} is damaged: {keys} has a NaN or an infinity")
        return value

    def _floats(
        self, name: str, stored: dict[str, Stored], dtype: torch.dtype, like: Tensor
    ) -> Value:
        arrays = {key: x.data.view(dtype).float().numpy() for key, x in stored.items()}
        values = self._rearranged(name, arrays)
        is_narrow = values.dim() > 1 and dtype.itemsize < like.dtype.itemsize
        values = values.to(
            dtype if is_narrow else like.dtype, memory_format=torch.contiguous_format, copy=True
        ).contiguous()
        if not isinstance(like, nn.Parameter):
            return values.to(like.dtype)
        return formats.HalfWeight(values) if is_narrow else nn.Parameter(values, False)

    def _codes(self, name: str, stored: dict[str, Stored], kind: str) -> QuantizedWeight:
        rows = torch.cat([x.data.reshape(-1, x.data.shape[-1]) for x in stored.values()])
        shape = next(iter(stored.values())).shape
        numbers = np.arange(len(rows), dtype=np.int32).reshape(len(stored), *shape[:-1], 1)
        probes = {key: np.broadcast_to(x, shape) for key, x in zip(stored, numbers, strict=True)}
        moved = self._rearranged(name, probes)
        is_transposed = moved.dim() > 1 and not torch.equal(moved[..., 0], moved[..., -1])
        order = moved[..., 0, :] if is_transposed else moved[..., 0]
        if order.flatten().sort().values.tolist() != list(range(len(rows))):
            raise _MisfitError(f"'{name}' must be computed from its {kind} tensor, or lacks a part")
        return formats.unpack(kind, rows[order.long()], transposed=is_transposed)

    def _rearranged(self, name: str, arrays: dict[str, Any]) -> Tensor:
        made: dict[str, Any] = {}
        context = {"tensor_key_mapping": self._names, "parsed_parameters": {"tensors": made}}
        for key, array in arrays.items():
            try:
                result = self._processor.process(weights=array, name=key, **context)
            except (ValueError, LookupError, RuntimeError) as error:
                raise _MisfitError(
                    f"'{key}' of {list(array.shape)} does not divide: {error}"
                ) from error
            if result.name is not None:
                made[name] = result.weights
        if isinstance(array := made[name], Tensor):
            return array
        array = array.view()
        array.flags.writeable = True  # PyTorch has no read-only tensors, and none is written.
        return torch.from_numpy(array)


def _names(model: Any, architecture: str, processor: Any) -> Iterator[tuple[str, str]]:
    """Pairs of the file's name for a tensor and the model's."""
    [kind] = (kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    config = model.config
    count = max(config.num_hidden_layers, getattr(config, "num_decoder_layers", None) or 0)
    table = gguf.get_tensor_name_map(kind, count)
    for name in model.state_dict():
        spelled = processor.preprocess_name(name)
        spellings = spelled, spelled.removeprefix(f"{model.base_model_prefix}.")
        keys = (table.get_name(x, (".weight", ".bias")) for x in spellings)
        if key := next(filter(None, keys), None):
            yield key, name
        # The file may also hold it in pieces.
        pieces: dict[str, str] = {}
        processor.perform_fallback_tensor_mapping(pieces, "", "", spelled)
        yield from pieces.items()


def _scale_frequencies(model: Any, factors: Stored | None) -> list[str]:
    """llama.cpp divides each rotary frequency by a factor, where a config would have a formula."""
    owners = [x for x in model.modules() if isinstance(getattr(x, "inv_freq", None), Tensor)]
    if factors is None:
        return []
    if factors.kind != "F32" or {tuple(x.inv_freq.shape) for x in owners} != {factors.shape}:
        return [f"the model has no rotary frequencies for '{_ROPE_FACTORS}'"]
    if not (factors.data.view(torch.float32) > 0).all():
        return [f"'{_ROPE_FACTORS}' has a factor that is not positive"]
    for owner in owners:
        if owner.rope_type == "default":
            owner.inv_freq = owner.inv_freq / factors.data.view(torch.float32)
    return []
