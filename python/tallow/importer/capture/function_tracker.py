"""Watches the PyTorch functions that a model calls, for what an exported graph would not show."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tallow._torch import (
    is_fake,
    is_wrapper_subclass,
    patch_default_generator,
    patch_module_attributes,
    pytree,
)
from tallow.importer.analysis.aliasing import is_plain_dense, storage_id
from tallow.importer.analysis.diagnostics import is_machinery
from tallow.importer.analysis.nodes import aten, node_of, op_name
from tallow.importer.analysis.subclasses import inner_tensors
from tallow.importer.tracing.quantized import StandIns
from tallow.importer.tracing.shape_env import run_as_one_op
from tallow.importer.tracing.sparse import support_sparse

_GET_DATA, _SET_DATA = Tensor.data.__get__, Tensor.data.__set__  # type: ignore[attr-defined]
# A model can be traced again with the other answer to these.
_YES_OR_NO = {
    Tensor.is_contiguous: "is_contiguous",
    Tensor.requires_grad.__get__: "requires_grad",  # type: ignore[attr-defined]
}
# No `TorchFunctionMode` is told of these functions of `torch`.
_SETTINGS = (
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "is_autocast_enabled",
    "get_autocast_dtype",
    "get_default_dtype",
)
_AUGMENTED = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ifloordiv__")
_OTHER_QUERIES: dict[Any, str] = {
    **dict.fromkeys((Tensor.stride, Tensor.storage_offset, Tensor.dim_order), "strides"),
    **dict.fromkeys((Tensor.is_conj, Tensor.is_neg, torch.is_conj, torch.is_neg), "is_conj"),
    **dict.fromkeys((Tensor.resolve_conj, torch.resolve_conj), "resolves"),
    **dict.fromkeys((Tensor.resolve_neg, torch.resolve_neg), "resolves"),
}


class Refusal(BaseException):
    """Ends a trace. It passes the model's own handlers, and the tracer's."""

    def __init__(self, message: str, *, is_located: bool = True) -> None:
        frames = [x for x in traceback.extract_stack() if not is_machinery(x.filename)]
        line = "".join(traceback.format_list(frames[-1:])) if is_located else ""
        super().__init__(f"{message}\n{line}".rstrip())


def _seeding() -> Refusal:
    return Refusal(
        "compiled code cannot seed or rewind PyTorch's generator: do that before calling the model"
    )


def _is_asked_by_model() -> bool:
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name in ("__torch_function__", "_call", "_call_on_fakes"):
        frame = frame.f_back
    return not is_machinery(frame.f_code.co_filename)


def _is_real(tensor: Tensor) -> bool:
    return not is_fake(tensor) and is_plain_dense(tensor)


def _record_inner_tensors(tensor: Tensor) -> None:
    """The tracer misses a subclass's own reads of them, which matters if an op has made it."""
    if is_wrapper_subclass(tensor) and (node := node_of(tensor)) and node.op != "placeholder":
        inner_tensors(tensor)


def _is_in_place(func: Any) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    return name in _AUGMENTED or (name.endswith("_") and not name.endswith("__"))


class FunctionTracker(TorchFunctionMode):
    """It negates the answers to the query `flipped`, and fakes the storages in `mutable`."""

    def __init__(self, flipped: str | None = None, mutable: frozenset[int] = frozenset()) -> None:
        super().__init__()
        self.used: dict[int, Tensor] = {}  # every tensor that a function was given, by its id
        self.queries: set[str] = set()  # that the model itself asked, of a tensor or of PyTorch
        self.sets_generator: str | None = None  # the refusal, if the model draws random numbers
        self._flipped, self._mutable = flipped, mutable
        self._quantized = StandIns()

    @contextlib.contextmanager
    def tracking(self) -> Iterator[None]:
        """Enters the mode, and also watches PyTorch's settings and its default generator."""
        self._seed: int | None = torch.initial_seed()
        with (
            self,
            patch_default_generator(self._use_generator),
            patch_module_attributes(torch, _SETTINGS, self._read_setting),
        ):
            yield
        if self._seed not in (None, torch.initial_seed()):
            self.sets_generator = str(_seeding())

    def _read_setting(self, name: str, query: Any, file: str) -> Any:
        if is_machinery(file):
            return query
        self.queries.add(name)
        return (lambda: not query()) if name == self._flipped else query

    def _use_generator(self, method: str, caller: CodeType | None) -> None:
        if caller is None:  # Once another thread has set it, its seed says nothing of the model.
            self._seed = None if method in ("manual_seed", "seed", "set_state") else self._seed
        elif method in ("manual_seed", "seed"):
            raise _seeding()
        elif method == "set_state" and (
            caller.co_name == "fork_rng" or not is_machinery(caller.co_filename)
        ):
            self.sets_generator = str(_seeding())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        support_sparse(leaves := pytree.tree_leaves((args, kwargs)), [func])
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                self.used[id(leaf)] = leaf
                _record_inner_tensors(leaf)
            elif isinstance(leaf, torch.Generator) and leaf is not torch.default_generator:
                raise Refusal(
                    "compiled code cannot draw from a torch.Generator of its own: leave out "
                    "`generator`, and call torch.manual_seed before the model"
                )
        if kwargs.get("generator") is torch.default_generator:
            kwargs = kwargs | {"generator": None}
        if self._quantized.is_question(func, args) and _is_asked_by_model():
            return self._quantized.answer(func, args)
        is_writing = _is_in_place(func) or "out" in kwargs
        if (is_writing or self._mutable) and op_name(func) not in ("__get__", "__set__"):
            result = self._call_on_fakes(func, args, kwargs, is_writing=is_writing)
        else:
            result = self._call(func, args, kwargs)
        self._quantized.record(func, args, kwargs, result)
        return result

    def _call_on_fakes(self, func: Any, args: Any, kwargs: Any, *, is_writing: bool) -> Any:
        """The tracer really runs some ops whose operands are all real, even those that write."""
        originals: dict[int, tuple[Tensor, Tensor]] = {}

        def fake(x: Tensor) -> Tensor:
            if not _is_real(x) or not (is_writing or storage_id(x) in self._mutable):
                return x
            alias: Tensor = aten.alias.default(x)
            originals[id(alias)] = alias, x
            return alias

        result = self._call(func, *pytree.tree_map_only(Tensor, fake, (args, kwargs)))
        return originals[id(result)][1] if id(result) in originals else result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        # The tracer loses sight of `.data`, and fails on a constant's `detach` that is not used.
        if func == _GET_DATA or (func in (Tensor.detach, torch.detach) and _is_real(args[0])):
            return aten.alias.default(args[0].detach())
        if func == _SET_DATA:
            return _assign_data(*args)
        if func is Tensor.contiguous and args[0].layout is torch.strided:
            # Left alone it is not traced where it does nothing, as for another layout it would.
            return aten.contiguous.default(aten.alias.default(args[0]), **kwargs)
        if func is Tensor.__getitem__ or func is Tensor.__setitem__:
            return run_as_one_op(func, *args)  # What it asks about sizes only picks among equals.
        result = func(*args, **kwargs)
        query = _YES_OR_NO.get(func) or _OTHER_QUERIES.get(func)
        if query and _is_asked_by_model():
            self.queries.add(query)
            return not result if query == self._flipped else result
        return result


def _assign_data(tensor: Tensor, data: Tensor) -> None:
    def memory(x: Tensor) -> Any:
        x = aten.alias.default(x)  # A constant is real until an op is applied to it.
        return storage_id(x), x.dtype, str((x.shape, x.stride(), x.storage_offset()))

    if memory(tensor) != memory(data):
        raise Refusal(
            "compiled code cannot give a tensor other memory, as `x.data = y` does: write "
            "`x.copy_(y)`, or assign to the attribute itself"
        )
