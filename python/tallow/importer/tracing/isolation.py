"""Keeps to the tracing thread the switches that PyTorch's tracers set for the whole process.

Left alone they change eager code on other threads, which then finds `is_compiling()` true, oneDNN
off and `max` replaced. They also make `torch.compile` and `torch.export` fail there.
"""

import contextlib
import inspect
import types
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from tallow import _torch
from tallow._torch import pytree


@contextlib.contextmanager
def isolating_make_fx() -> Iterator[None]:
    modes = _torch.PreDispatchModes()
    with (
        _torch.patch_pre_dispatch_modes(lambda _: modes),
        _torch.patch_fx_trace(_trace_in_isolation),
    ):
        yield


def _trace_in_isolation(_: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs a copy of `fx.Tracer.trace`, whose assignment to the flag in its module goes nowhere."""
    trace = inspect.unwrap(torch.fx.Tracer.trace)  # TorchDynamo wraps it.
    scope = trace.__globals__ | {_torch.FX_PATCHER: _confined_patcher}
    copy = types.FunctionType(trace.__code__, scope, None, trace.__defaults__, trace.__closure__)
    with _torch.patch_query(_torch.is_fx_tracing):
        return copy(*args, **kwargs)


@contextlib.contextmanager
def _confined_patcher() -> Iterator[Any]:
    """FX intercepts the calls and the attributes of every `nn.Module` through this."""
    patcher: Any
    # Leaving `patcher` empties it, so that TorchDynamo on another thread cannot apply it again.
    with contextlib.ExitStack() as stack, _torch.new_fx_patcher() as patcher, patcher:

        def patch_method(kind: type, name: str, method: Any, **options: Any) -> None:
            ours = _torch.confined(
                getattr(kind, name), lambda _, /, *args, **kw: method(*args, **kw)
            )
            type(patcher).patch_method(patcher, kind, name, stack.enter_context(ours), **options)

        patcher.patch_method = patch_method
        yield patcher


@contextlib.contextmanager
def forgetting_real_tensors() -> Iterator[None]:
    """The tracers' tables outlive a trace, and `swap_tensors` refuses a tensor that is in one."""
    tables: list[weakref.ref[Any]] = []

    def record(make: Any, *args: Any, **kwargs: Any) -> Any:
        tables.append(weakref.ref(table := make(*args, **kwargs)))
        return table

    try:
        with _torch.patch_fake_table(record), _torch.patch_proxy_table(record):
            yield
    finally:
        for table in (reference() or {} for reference in tables):
            for key in list(table):
                if isinstance(key, Tensor) and not _torch.is_fake(key):
                    del table[key]


@contextlib.contextmanager
def isolating_export() -> Iterator[None]:
    with (
        _torch.keeping_export_hierarchy(),
        _torch.patch_export_flags(_exporting),
        _torch.patch_export_builtins(_symbolic_builtins),
        # Composite ops read cuDNN's switch in C++, so with CUDA the switches must really be set.
        _torch.patch_export_backend_switches(
            lambda switch: switch() if torch.cuda.is_initialized() else contextlib.nullcontext()
        ),
        without_cpu_libraries(),
    ):
        yield


@contextlib.contextmanager
def _exporting(_: Any) -> Iterator[None]:
    with (
        _torch.keeping_export_hierarchy(),
        _torch.patch_query(torch.compiler.is_compiling),
        _torch.patch_query(torch.compiler.is_exporting),
        _torch.patch_module_attributes(torch.compiler, [_torch.EXPORTING_FLAG], lambda *_: True),
    ):
        yield


@contextlib.contextmanager
def _symbolic_builtins(_: Any) -> Iterator[None]:
    def extreme(of_tensors: Any) -> _torch.Replacement:
        return lambda builtin, *args, **kwargs: _torch.tensor_min_max(
            *args, real_callable=builtin, tensor_callable=of_tensors, **kwargs
        )

    with (
        _torch.patch_max(extreme(torch.maximum)),
        _torch.patch_min(extreme(torch.minimum)),
        _torch.patch_pow(lambda _, x, y: x**y),
    ):
        yield


@contextlib.contextmanager
def without_cpu_libraries() -> Iterator[None]:
    """Traces as if oneDNN and NNPACK were off. They bring opaque ops, and guards on sizes."""
    with (
        _torch.patch_lstm_layer(lambda *_: _torch.native_lstm_layer),
        _torch.patch_conv_backend(_native_conv_backend),
    ):
        yield


def _native_conv_backend(select: Any, x: Tensor, weight: Tensor, *args: Any, **options: Any) -> Any:
    """On the meta device, `select` only checks the shapes."""
    if not x.is_cpu:
        return select(x, weight, *args, **options)
    x, weight, args, options = pytree.tree_map_only(
        Tensor, lambda t: t.new_empty(t.shape, device="meta"), (x, weight, args, options)
    )
    if select(x, weight, *args, **options) == _torch.ConvBackend.Empty:
        return _torch.ConvBackend.Empty
    return _torch.ConvBackend.Slow2d if weight.dim() <= 4 else _torch.ConvBackend.Slow3d
