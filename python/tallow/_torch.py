"""Every private name of PyTorch's that Tallow uses, and every patch that it makes.

A new release of PyTorch may move any of these, so `scripts/check_private_names.py` allows them
nowhere else. The names come first, by subject. The patches follow: each changes what the tracing
thread alone sees, and lasts no longer than its `tracing_session`.
"""

import builtins
import contextlib
import functools
import importlib
import inspect
import logging
import math
import operator
import re
import sys
import threading
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import Tensor, _ops
from torch._decomp import decomposition_table, decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.exc import (
    RestartAnalysis,
    TensorifyScalarRestartAnalysis,
    UnspecializeRestartAnalysis,
    exceptions_allowed_to_be_fallback,
)
from torch._dynamo.trace_rules import is_callable_allowed
from torch._export import non_strict_utils
from torch._export.utils import _get_decomp_for_cia as composite_kernel
from torch._export.utils import _is_preservable_cia_op as is_preservable_composite
from torch._functorch import config as functorch_config
from torch._functorch._aot_autograd import runtime_wrappers
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SubclassGetAttrAOTInput
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext, detect_fake_mode
from torch._higher_order_ops import auto_functionalize
from torch._higher_order_ops.scan import scan
from torch._library.custom_ops import CustomOpDef
from torch._meta_registrations import meta_embedding_bag
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._prims_common import is_contiguous_or_false, is_non_overlapping_and_dense_or_false
from torch._subclasses import fake_impls, functional_tensor, meta_utils
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    FakeTensor,
    FakeTensorMode,
    is_fake,
    unset_fake_temporarily,
)
from torch._subclasses.functional_tensor import (
    FunctionalTensor,
    FunctionalTensorMode,
    dispatch_functionalize,
)
from torch._subclasses.meta_utils import disable_inference_mode_for_fake_prop
from torch.ao.quantization.fx import _decomposed  # It declares the ops of quantised programs.
from torch.autograd import forward_ad
from torch.export import ExportedProgram, _trace, exported_program
from torch.export.dynamic_shapes import _DimHint as DimHint
from torch.fx import GraphModule, _symbolic_trace
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.nn.modules.batchnorm import _BatchNorm as BatchNorm
from torch.nn.modules.batchnorm import _NormBase as NormBase
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes as disable_dispatch_modes
from torch.utils._python_dispatch import is_traceable_wrapper_subclass as is_wrapper_subclass
from torch.utils._sympy.functions import FloorDiv, Max, Min
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tallow._bindings import process

_C: Any = torch._C
_Key = _C.DispatchKey

# Tensors and modules. Each call of a compiled model uses some, so those add no Python frame.

impl_address = operator.attrgetter("_cdata")  # of the C++ object behind a tensor or a storage
view_base = operator.attrgetter("_base")  # None unless the tensor is a view
version_counter = operator.attrgetter("_version")
coo_indices = operator.methodcaller("_indices")  # These two take an uncoalesced tensor too.
coo_values = operator.methodcaller("_values")
# It costs a quarter of `torch.empty`, which reads keywords and goes through the dispatcher.
empty_strided_cpu = _C._dynamo.guards._empty_strided_cpu
dict_version = _C._dynamo.guards.dict_version

MODULE_MEMBERS = "_parameters", "_buffers", "_modules"
FORWARD_HOOKS = "_forward_hooks", "_forward_pre_hooks"
BACKWARD_HOOKS = "_backward_hooks", "_backward_pre_hooks"


def dispatches_to_python(tensor: Tensor) -> bool:
    return bool(_C._dispatch_keys(tensor).has(_Key.Python))


def change_class(module: torch.nn.Module, kind: type) -> None:
    module.__class__ = kind


class UncastModule(torch.nn.Module):
    """Its tensors follow `to` onto a device, but only its attribute `dtype` follows a cast."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        def move(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return moved if moved.dtype is tensor.dtype else tensor.to(moved.device)

        self.dtype = fn(torch.empty(0, dtype=self.dtype, device="cpu")).dtype
        return super()._apply(move, recurse)


class FixedModule(torch.nn.Module):
    """It has no tensors to move or to cast, so it is asked whether it would have to."""

    check_conversion: Callable[[Callable[[Tensor], Tensor]], None]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self.check_conversion(fn)
        return self


def is_static_input(value: Any) -> bool:
    """Whether TorchDynamo has found it to be a parameter, a buffer or a module's attribute."""
    return bool(getattr(value, "_dynamo_static_input_type", None))


# Operators and the dispatcher.

schema_of = operator.attrgetter("_schema")
is_composite = OpOverload._can_decompose  # whether it has a CompositeImplicitAutograd kernel
disable_function_modes = _C.DisableTorchFunction
custom_op_overload = operator.attrgetter("_opoverload")


def has_kernel(op: OpOverload, key: str) -> bool:
    """Whether the C++ dispatcher has one for that dispatch key."""
    name = op.name()
    return bool(
        _C._dispatch_has_kernel(name) and _C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


def call_composite_kernel(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def onednn_supports(dtype: torch.dtype) -> bool:
    name = "bf16" if dtype is torch.bfloat16 else "fp16"
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


# Autograd and function transforms.

are_transforms_active = _C._are_functorch_transforms_active
is_transform_wrapper = _C._functorch.is_functorch_wrapped_tensor
is_jit_tracing = _C._is_tracing
autograd_profiler_is_on = _C._autograd._profiler_enabled
recording_function = _C._profiler._RecordFunctionFast  # It costs little while that is off.


def is_recording_ops() -> bool:
    """Whether `torch.func`, forward-mode AD or `torch.jit.trace` is following this thread's ops."""
    return bool(are_transforms_active() or forward_ad._current_level >= 0 or is_jit_tracing())


def tensors_like(examples: Iterable[torch.Tensor]) -> Callable[..., bool]:
    """Tests its arguments for these types, dtypes, devices, sizes, strides and dispatch keys."""
    guards: Any = _C._dynamo.guards.TensorGuards
    check: Callable[..., bool] = guards(
        *examples, dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    return check


def is_tracing_below_autograd() -> bool:
    """Whether the ops within a composite op would be recorded, as by `make_fx`."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.PROXY) is not None


def is_below_autograd() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_Key.AutogradFunctionality))


def is_in_backward() -> bool:
    return bool(_C._current_graph_task_id() >= 0)


# What the tracers leave in graphs, besides ops.

set_grad_enabled_target = _C._set_grad_enabled
ENTER_AUTOCAST, ADD_BATCH_DIM, MAKE_DUAL = "_enter_autocast", "_add_batch_dim", "_make_dual"
ENTER_TRANSFORM = "_grad_increment_nesting", "_vmap_increment_nesting", "_enter_dual_level"
# Functionalization wraps a custom op that mutates in one of these. Each maps to its meaning.
AUTO_FUNCTIONALIZED: dict[Any, Callable[..., Any]] = {
    auto_functionalize.auto_functionalized: auto_functionalize.auto_functionalized_dense,
    auto_functionalize.auto_functionalized_v2: auto_functionalize.auto_functionalized_v2_dense,
}
ALL_BASES, VIEW_OFFSET_SUFFIX = "_all_bases", "_storage_offset"  # among a wrapper's keywords

# Fake tensors and symbolic sizes.

masked_select_fake_rule = fake_impls.masked_select
evaluate_statically = symbolic_shapes.ShapeEnv._maybe_evaluate_static
trace_with_constants = functools.partial(proxy_tensor.make_fx, _allow_non_fake_inputs=True)


def memoized_fake(tensor: Tensor) -> Tensor | None:
    """The fake tensor that the active mode has made for a real one, if any."""
    mode = _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE)
    return mode.fake_tensor_converter._get_memo(tensor)  # type: ignore[no-any-return]


def dispatch_uncached(mode: FakeTensorMode, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return mode._dispatch_impl(op, (), args, kwargs)


def is_dispatch_frame(code: types.CodeType) -> bool:
    """Whether the code records, functionalizes or infers the shapes of one op."""
    is_functionalizing = code.co_filename == functional_tensor.__file__
    return is_functionalizing or code.co_name in ("proxy_call", "_dispatch_impl")


# Exported programs.

update_program = ExportedProgram._update


def set_weights(program: ExportedProgram, state_dict: Any, constants: Any) -> None:
    program._state_dict, program._constants = state_dict, constants


def updating_signature(program: ExportedProgram) -> AbstractContextManager[Any]:
    """While it lasts, the graph signature follows each replacement of a node."""
    module: GraphModule = program.graph_module
    return module._set_replace_hook(program.graph_signature.get_replace_hook())


# How patches are made.

Replacement = Callable[..., Any]  # takes the original function, and then that function's arguments

_ABSENT = object()
_lock = threading.RLock()
_sessions: list[ExitStack] = []  # The thread that holds the lock has one here.


@contextlib.contextmanager
def tracing_session() -> Iterator[ExitStack]:
    """Waits until no other thread is in one. The stack unwinds when the outermost session ends.

    PyTorch's tracers keep state in globals, and swap a model's weights for fake tensors.
    """
    with process.compiling(), ExitStack() as stack:
        if compile_lock._is_owned():  # type: ignore[attr-defined]
            # This is a torch.compile backend, and the other thread needs TorchDynamo for a `cond`.
            while not _lock.acquire(blocking=False):
                threading.Condition(compile_lock).wait(0.01)
            stack.callback(_lock.release)
        with _lock, ExitStack() as session:
            if not _sessions:
                session.callback(_sessions.clear)
                _sessions.append(session)
            yield _sessions[0]


@contextlib.contextmanager
def _swapped(owner: Any, name: Any, value: Any) -> Iterator[None]:
    """Sets an attribute, or an item of a dict, for all threads."""
    is_table = isinstance(owner, dict)
    entries = owner if is_table else vars(owner) if isinstance(owner, type) else None
    store: Any = operator.setitem if is_table else setattr
    remove: Any = operator.delitem if is_table else delattr

    def read() -> Any:
        return getattr(owner, name) if entries is None else entries.get(name, _ABSENT)

    def restore() -> None:
        if read() is value:
            remove(owner, name) if before is _ABSENT else store(owner, name, before)

    before = read()
    _sessions[0].callback(restore)  # An interrupt can skip the clause below.
    try:
        store(owner, name, value)
        yield
    finally:
        restore()


@contextlib.contextmanager
def _this_thread() -> Iterator[Callable[[], bool]]:
    """Gives a test for this thread. It fails after the block, for whoever has kept a patch."""
    thread: int | None = threading.get_ident()

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def is_ours() -> bool:
        return threading.get_ident() == thread

    try:
        yield is_ours
    finally:
        thread = None


@contextlib.contextmanager
def confined(original: Callable[..., Any], replacement: Replacement) -> Iterator[Any]:
    """Gives a function that is the replacement on this thread, and the original on all others."""
    with _this_thread() as is_ours:

        def switch(*args: Any, **kwargs: Any) -> Any:
            if is_ours():
                return replacement(original, *args, **kwargs)
            return original(*args, **kwargs)

        yield switch


@contextlib.contextmanager
def _patch(owner: Any, name: str, replacement: Replacement) -> Iterator[None]:
    with confined(getattr(owner, name), replacement) as switch, _swapped(owner, name, switch):
        yield


@contextlib.contextmanager
def _patch_lookups(
    module: types.ModuleType, names: Iterable[str], look_up: Callable[[str, Any], Any]
) -> Iterator[None]:
    """Changes what `module.name` gives, and leaves the module's namespace as it is."""

    def attribute(name: str) -> property:
        return property(
            lambda _: look_up(name, vars(module)[name]),
            lambda _, value: vars(module).update({name: value}),
        )

    kind = type(module)
    spying = type(kind.__name__, (kind,), {name: attribute(name) for name in names})
    with _swapped(module, "__class__", spying):
        yield


def _site(owner: Any, name: str) -> Callable[[Replacement], AbstractContextManager[None]]:
    return functools.partial(_patch, owner, name)


# What is patched. Each of these is a context manager that takes a `Replacement`.

patch_export_make_fx = _site(_trace, "make_fx")
patch_export_shape_env = _site(non_strict_utils, "ShapeEnv")
patch_export_assignment_check = _site(_trace, "_detect_attribute_assignment")
patch_export_function_rewrites = _site(non_strict_utils._NonStrictTorchFunctionHandler, "_override")
patch_preserved_composite_kernel = _site(exported_program, "autograd_not_implemented")
patch_pre_dispatch_function = _site(proxy_tensor.PreDispatchTorchFunctionMode, "__torch_function__")
patch_functional_dispatch = _site(FunctionalTensorMode, "__torch_dispatch__")
patch_fake_dispatch = _site(FakeTensorMode, "dispatch")
patch_uncached_fake_dispatch = _site(FakeTensorMode, "_dispatch_impl")
patch_extract_val = _site(proxy_tensor, "extract_val")
patch_proxy_call = _site(proxy_tensor, "proxy_call")
patch_proxy_table = _site(proxy_tensor, "WeakTensorKeyDictionary")
patch_fake_table = _site(meta_utils, "WeakIdKeyDictionary")
patch_make_symbol = _site(symbolic_shapes, "make_symbol")
patch_create_node = _site(torch.fx.proxy.TracerBase, "create_node")
patch_tensor_metadata = _site(proxy_tensor, "_extract_tensor_metadata")
patch_attribute_codegen = _site(torch.fx.graph, "_format_target")
patch_overlapping_inputs = _site(runtime_wrappers, "compute_overlapping_inputs")
patch_generic_scan = _site(
    importlib.import_module("torch._higher_order_ops.associative_scan"), "generic_associative_scan"
)


# The operations on sizes whose results follow from their operands alone. `mod` reads their ranges.
_PURE_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "int_floordiv",
    "sym_max",
    "eq",
    "ne",
    "ge",
    "gt",
    "le",
    "lt",
)


@contextlib.contextmanager
def caching_size_arithmetic() -> Iterator[None]:
    """Each tensor's strides and contiguity ask SymPy the same few questions again."""
    results: dict[Any, Any] = {}

    def describe(x: Any) -> tuple[Any, ...]:
        env = x.shape_env
        return env, env and env._replacements_version_counter, x._expr, x._optimized_summation

    def combine(compute: Any, x: Any, y: Any) -> Any:
        is_plain = type(y) is SymNode and type(x._hint) is type(y._hint) is int
        if not is_plain or proxy_tensor.get_proxy_mode():
            return compute(x, y)
        key = compute, describe(x), x._hint, describe(y), y._hint
        if (fields := results.get(key)) is None:
            fields = results[key] = vars(compute(x, y))
        result = object.__new__(SymNode)  # The tracer tells sizes apart by identity.
        vars(result).update(fields)
        return result

    def as_int(compute: Any, x: Any) -> Any:
        if type(x._hint) is not int:
            return compute(x)
        if (value := results.get(key := describe(x), _ABSENT)) is _ABSENT:
            value = results[key] = compute(x)
        return value

    with ExitStack() as stack:
        stack.enter_context(_patch(SymNode, "maybe_as_int", as_int))
        for name in _PURE_ARITHMETIC:
            stack.enter_context(_patch(SymNode, f"_{name}", combine))
        yield


@contextlib.contextmanager
def patch_kernel(op: OpOverload, replacement: Replacement) -> Iterator[None]:
    """Replaces the op's kernel at autograd's level in the Python dispatcher, which tracers use."""
    keys = [_Key.Autograd] if _Key.Autograd in op.py_kernels or not is_composite(op) else []
    with ExitStack() as stack:
        stack.callback(op._dispatch_cache.clear)
        for key in keys + [_Key.CompositeImplicitAutograd] * is_composite(op):
            original = op.py_kernels.get(key) or functools.partial(op._op_dk, key)
            switch = stack.enter_context(confined(original, replacement))
            stack.enter_context(_swapped(op.py_kernels, key, switch))
        op._dispatch_cache.clear()
        yield


@contextlib.contextmanager
def patch_module_attributes(
    module: types.ModuleType, names: Iterable[str], replace: Callable[[str, Any, str], Any]
) -> Iterator[None]:
    """`replace` takes the name, its value and the file that reads it, and gives what is read."""

    def look_up(name: str, value: Any) -> Any:
        return replace(name, value, sys._getframe(2).f_code.co_filename) if is_ours() else value

    with _this_thread() as is_ours, _patch_lookups(module, names, look_up):
        yield


@contextlib.contextmanager
def patch_default_generator(
    observe: Callable[[str, types.CodeType | None], None],
) -> Iterator[None]:
    """Reports each method of it that a function of `torch.random` takes, with that one's caller.

    The caller is None on other threads.
    """
    generator, name = torch.default_generator, "default_generator"

    class Generator:
        def __getattr__(self, method: str) -> Any:
            observe(method, sys._getframe(2).f_code if is_ours() else None)
            return getattr(generator, method)

    with (
        _this_thread() as is_ours,
        _swapped(vars(torch.random), name, Generator()),
        _patch_lookups(torch.random, [name], lambda *_: generator),
    ):
        yield


@contextlib.contextmanager
def patch_getattribute(kind: type, observe: Callable[[Any, str], None]) -> Iterator[None]:
    """Reports each read of an attribute of the class's instances. Raises TypeError for a C type."""
    original = inspect.getattr_static(kind, "__getattribute__")

    def observed(instance: Any, name: str) -> Any:
        if not torch.compiler.is_dynamo_compiling() and is_ours():
            observe(instance, name)
        return original(instance, name)

    class Disguise:
        """TorchDynamo takes this for the built-in method, and so treats the class as before."""

        __call__ = staticmethod(observed)

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            return (observed if is_ours() else original).__get__(instance, owner)

        def __eq__(self, other: Any) -> bool:
            return bool(original == other)

    method = observed if isinstance(original, types.FunctionType) else Disguise()
    with _this_thread() as is_ours, _swapped(kind, "__getattribute__", method):
        yield


@contextlib.contextmanager
def ignoring_warning(pattern: str) -> Iterator[None]:
    """`warnings.catch_warnings` would act on all threads, and undo the filters they add."""
    filters: Any = warnings.filters
    with _this_thread() as is_ours:
        matcher = types.SimpleNamespace(match=lambda text: is_ours() and re.match(pattern, text))
        filters.insert(0, entry := ("ignore", matcher, Warning, None, 0))
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # Someone has reset the filters.
                filters.remove(entry)


@contextlib.contextmanager
def muting_failed_rules() -> Iterator[None]:
    """A shape rule that raises also logs its traceback, even for a trace that is only a try."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    with _this_thread() as is_ours:

        def is_shown(record: logging.LogRecord) -> bool:
            return not (record.exc_info and is_ours())

        logger.addFilter(is_shown)
        try:
            yield
        finally:
            logger.removeFilter(is_shown)


# The switches that PyTorch's tracers themselves set for the whole process, and what reads them.

patch_fx_trace = _site(proxy_tensor.PythonKeyTracer, "trace")
patch_pre_dispatch_modes = _site(_ops, "mode_stack_state_for_pre_dispatch")
patch_export_flags = _site(_trace, "_compiling_state_context")
patch_export_builtins = _site(_trace, "_override_builtin_ops")
patch_export_backend_switches = _site(_trace, "_ignore_backend_decomps")
patch_max, patch_min, patch_pow = _site(builtins, "max"), _site(builtins, "min"), _site(math, "pow")
patch_conv_backend = _site(_C, "_select_conv_backend")
patch_lstm_layer = _site(decompositions, "select_one_layer_lstm_function")

PreDispatchModes, ConvBackend = _ops._ModeStackStateForPreDispatch, _C._ConvBackend
FX_PATCHER, new_fx_patcher = "_new_patcher", _symbolic_trace._new_patcher
EXPORTING_FLAG, is_fx_tracing = "_is_exporting_flag", _symbolic_trace.is_fx_tracing
tensor_min_max, native_lstm_layer = non_strict_utils._tensor_min_max, decompositions.one_layer_lstm


@contextlib.contextmanager
def patch_query(query: Any) -> Iterator[None]:
    """Makes a function without arguments give True, under whichever name it was imported."""
    original = types.FunctionType(query.__code__, query.__globals__, None, query.__defaults__)
    with (
        confined(original, lambda _: True) as switch,
        _swapped(query, "__defaults__", (switch,)),
        _swapped(query, "__code__", (lambda switch: switch()).__code__),
    ):
        yield


@contextlib.contextmanager
def keeping_export_hierarchy() -> Iterator[None]:
    """An export clears this global when it ends, and another that is under way would then fail."""
    before = _trace._EXPORT_MODULE_HIERARCHY
    try:
        yield
    finally:
        _trace._EXPORT_MODULE_HIERARCHY = _trace._EXPORT_MODULE_HIERARCHY or before


def declare_op(name: str, arguments: str, infer: Callable[..., torch.Tensor]) -> Any:
    """Adds an op to the namespace `tallow`, with a rule for its result's type but no kernel."""
    torch.library.define(f"tallow::{name}", f"({arguments}) -> Tensor")
    torch.library.register_fake(f"tallow::{name}", infer)
    return getattr(torch.ops.tallow, name).default


def declare_pytree_node(kind: type, split: Callable[..., Any], join: Callable[..., Any]) -> None:
    """For a class of Tallow's own. `split` gives the children by name, and the context."""

    def with_keys(value: Any) -> tuple[list[Any], Any]:
        children, context = split(value)
        return [(pytree.GetAttrKey(name), child) for name, child in children.items()], context

    def flatten(value: Any) -> tuple[list[Any], Any]:
        children, context = split(value)
        return list(children.values()), context

    pytree.register_pytree_node(kind, flatten, join, flatten_with_keys_fn=with_keys)


def declare_twin(op: OpOverload, rule: Callable[..., Any]) -> Any:
    """The same for a composite op's name and schema. No tracer can decompose the twin."""
    name, parenthesis, signature = str(schema_of(op)).partition("::")[2].partition("(")
    name = name.replace(".", "_")
    torch.library.define(f"tallow::{name}", parenthesis + signature)
    torch.library.register_fake(f"tallow::{name}", functools.partial(rule, op))
    return getattr(torch.ops.tallow, name).default
