"""Keeps to the tracing thread the switches that PyTorch's tracers set for the whole process.

Left alone they change eager code on other threads, which then finds `is_compiling()` true, oneDNN
off and `max` replaced. They also make `torch.compile` and `torch.export` fail there.
"""

import contextlib
import inspect
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tallow._torch import (
    EXPORTING_FLAG,
    FX_PATCHER,
    ConvBackend,
    PreDispatchModes,
    Replacement,
    confined,
    is_fx_tracing,
    keeping_export_hierarchy,
    native_lstm_layer,
    new_fx_patcher,
    patch_conv_backend,
    patch_export_backend_switches,
    patch_export_builtins,
    patch_export_flags,
    patch_fx_trace,
    patch_lstm_layer,
    patch_max,
    patch_min,
    patch_module_attributes,
    patch_pow,
    patch_pre_dispatch_modes,
    patch_query,
    pytree,
    tensor_min_max,
)


@contextlib.contextmanager
def isolating_make_fx() -> Iterator[None]:
    modes = PreDispatchModes()
    with patch_pre_dispatch_modes(lambda _: modes), patch_fx_trace(_trace_in_isolation):
        yield


def _trace_in_isolation(_: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs a copy of `fx.Tracer.trace`, whose assignment to the flag in its module goes nowhere."""
    trace = inspect.unwrap(torch.fx.Tracer.trace)  # TorchDynamo wraps it.
    scope = trace.__globals__ | {FX_PATCHER: _confined_patcher}
    copy = types.FunctionType(trace.__code__, scope, None, trace.__defaults__, trace.__closure__)
    with patch_query(is_fx_tracing):
        return copy(*args, **kwargs)


@contextlib.contextmanager
def _confined_patcher() -> Iterator[Any]:
    """FX intercepts the calls and the attributes of every `nn.Module` through this."""
    patcher: Any
    # Leaving `patcher` empties it, so that TorchDynamo on another thread cannot apply it again.
    with contextlib.ExitStack() as stack, new_fx_patcher() as patcher, patcher:

        def patch_method(kind: type, name: str, method: Any, **options: Any) -> None:
            ours = confined(getattr(kind, name), lambda _, /, *args, **kw: method(*args, **kw))
            type(patcher).patch_method(patcher, kind, name, stack.enter_context(ours), **options)

        patcher.patch_method = patch_method
        yield patcher


@contextlib.contextmanager
def isolating_export() -> Iterator[None]:
    with (
        keeping_export_hierarchy(),
        patch_export_flags(_exporting),
        patch_export_builtins(_symbolic_builtins),
        # Composite ops read cuDNN's switch in C++, so with CUDA the switches must really be set.
        patch_export_backend_switches(
            lambda switch: switch() if torch.cuda.is_initialized() else contextlib.nullcontext()
        ),
        without_cpu_libraries(),
    ):
        yield


@contextlib.contextmanager
def _exporting(_: Any) -> Iterator[None]:
    with (
        keeping_export_hierarchy(),
        patch_query(torch.compiler.is_compiling),
        patch_query(torch.compiler.is_exporting),
        patch_module_attributes(torch.compiler, [EXPORTING_FLAG], lambda *_: True),
    ):
        yield


@contextlib.contextmanager
def _symbolic_builtins(_: Any) -> Iterator[None]:
    def extreme(of_tensors: Any) -> Replacement:
        return lambda builtin, *args, **kwargs: tensor_min_max(
            *args, real_callable=builtin, tensor_callable=of_tensors, **kwargs
        )

    with (
        patch_max(extreme(torch.maximum)),
        patch_min(extreme(torch.minimum)),
        patch_pow(lambda _, x, y: x**y),
    ):
        yield


@contextlib.contextmanager
def without_cpu_libraries() -> Iterator[None]:
    """Traces as if oneDNN and NNPACK were off. They bring opaque ops, and guards on sizes."""
    with patch_lstm_layer(lambda *_: native_lstm_layer), patch_conv_backend(_native_conv_backend):
        yield


def _native_conv_backend(select: Any, x: Tensor, weight: Tensor, **options: Any) -> Any:
    """On the meta device, `select` only checks the shapes."""
    if not x.is_cpu:
        return select(x, weight, **options)
    x, weight, options = pytree.tree_map_only(
        Tensor, lambda t: t.new_empty(t.shape, device="meta"), (x, weight, options)
    )
    if select(x, weight, **options) == ConvBackend.Empty:
        return ConvBackend.Empty
    return ConvBackend.Slow2d if weight.dim() <= 4 else ConvBackend.Slow3d
