"""A ShapeEnv that records what 0/1 specialization hides.

PyTorch takes every dynamic size to be at least 2, and records no guard for what follows from that.
It also guards much that only picks among an op's equivalent kernels. Here each query about sizes is
sorted by who asks it. `guards/small_sizes.py` then finds where the answers matter.
"""

import dis
import enum
import functools
import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv, StrictMinMaxConstraint

from tallow import _torch
from tallow._call.conditions import holds
from tallow._torch import Max, Min, ValueRanges
from tallow.importer.analysis.diagnostics import is_machinery

_TRIED = 16  # sizes just above the example's, and doublings of it
# Two tests of Transformers' are not worth a second program: whether a mask is as long as the
# tokens, and whether attention has one query, which only picks a kernel.
_MASKING = "/transformers/masking_utils.py"
_ATTENTION = "/transformers/integrations/sdpa_attention.py"


class _Asker(enum.Enum):
    OP = enum.auto()  # a rule for one op's shapes, or the tracer's bookkeeping
    MODEL = enum.auto()  # Python code that decides which ops there are
    DECOMPOSITION = enum.auto()  # the same, for one op


# Who asks is told by the innermost of these three frames on the stack.


def run_model(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return model(*args, **kwargs)


def run_decomposition(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def run_as_one_op(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _symbols_in(expr: sympy.Basic) -> frozenset[Any]:
    return frozenset(expr.free_symbols)


@functools.lru_cache
def _assertions_of_contiguity(code: CodeType) -> set[int]:
    """The offsets of the calls in `assert x.is_contiguous()`, which chooses no op at any size."""
    if "is_contiguous" not in code.co_names:
        return set()
    steps, offsets = list(dis.get_instructions(code)), set()
    for i in (i for i, step in enumerate(steps) if step.opname == "LOAD_ASSERTION_ERROR"):
        start = i - 2
        while steps[start].opname in ("PRECALL", "CALL", "TO_BOOL"):
            start -= 1
        if steps[start].argval == "is_contiguous" and steps[i - 1].opname.endswith("IF_TRUE"):
            offsets |= {step.offset for step in steps[start + 1 : i - 1]}
    return offsets


class RecordingShapeEnv(ShapeEnv):
    """Records the facts that PyTorch would assume without a guard, or would guard needlessly."""

    def __init__(self, clamps_slices: bool, **options: Any) -> None:
        super().__init__(**options)
        self.clamps_slices = clamps_slices
        # By the model, with the files whose code asked. It holds for sizes from 2 up.
        self.assumed: dict[sympy.Basic, set[str]] = {}
        self.unguarded: dict[sympy.Basic, None] = {}  # by ops. It holds from the example's up
        self.extra_guards: list[sympy.Basic] = []
        self.decomposes_by_size = False  # whether a user's decomposition added to `assumed`
        self.slice_lengths: set[sympy.Expr] = set()  # those that are constant at large sizes
        self.needs_constant_slice = False
        self.arguments: dict[tuple[int, int], sympy.Expr] = {}  # by leaf and dim, before any tie
        # The guards that the model's own Python caused, in order: by testing sizes, by turning
        # one into a number, and by checking them. `guards/conditions.py` follows the tests.
        self.decisions: dict[sympy.Basic, None] = {}
        self.readings: dict[sympy.Basic, None] = {}
        self.requirements: dict[sympy.Basic, None] = {}
        self.undecided_ranges: dict[sympy.Symbol, Any] = {}  # as they were at the first test
        self._is_asserting = False
        self._named: set[sympy.Expr] = set()  # the symbols of the user's `Dim`s that have names

    def note_arguments(self, leaves: Sequence[Any]) -> None:
        """Is called before the model runs."""
        tensors = ((leaf, x) for leaf, x in enumerate(leaves) if isinstance(x, torch.Tensor))
        sizes: Any = {(leaf, dim): n for leaf, x in tensors for dim, n in enumerate(x.shape)}
        symbolic = {key: x.node.expr for key, x in sizes.items() if isinstance(x, torch.SymInt)}
        self.arguments = symbolic | self.arguments

    def fixed_by_reading(self) -> list[tuple[int, int]]:
        """The arguments' sizes that became numbers because the model read them."""
        read = {x for fact in self.readings for x in fact.free_symbols}
        return [key for key, x in self.arguments.items() if x in read and self.replace(x).is_number]

    def create_symbol(self, *args: Any, **kwargs: Any) -> Any:
        def make_symbol(make: Any, *args: Any, positive: bool | None = None, **kwargs: Any) -> Any:
            # SymPy would fold `n == 0` and `max(n, 1)` for a positive symbol.
            return make(*args, nonnegative=positive, **kwargs)

        with _torch.patch_make_symbol(make_symbol):
            symbol = super().create_symbol(*args, **kwargs)
        if any(isinstance(x, StrictMinMaxConstraint) for x in (*args, *kwargs.values())):
            self._named.add(symbol)
        return symbol

    def _asker(self) -> tuple[_Asker, str]:
        """Also the innermost file of the user's own that is on the way, if any is."""
        frame: Any = sys._getframe(2)
        file = ""
        while frame:
            code = frame.f_code
            if not is_machinery(code.co_filename):
                if not file and frame.f_lasti in _assertions_of_contiguity(code):
                    break
                file = file or code.co_filename
            elif code is run_model.__code__:
                return _Asker.MODEL, file
            elif code is run_decomposition.__code__:
                return _Asker.DECOMPOSITION, file
            elif code is run_as_one_op.__code__ or _torch.is_dispatch_frame(code):
                break
            frame = frame.f_back
        return _Asker.OP, ""

    def is_about_sizes(self, expr: Any) -> bool:
        symbols = _symbols_in(expr) if isinstance(expr, sympy.Basic) else ()
        return bool(symbols) and all(
            symbol in self.backed_var_to_val and symbol.is_nonnegative for symbol in symbols
        )

    def evaluate_expr(self, orig_expr: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not self.is_about_sizes(orig_expr):
            return super().evaluate_expr(orig_expr, hint, *args, **kwargs)
        asker, users_file = self._asker()
        value = sympy.sympify(orig_expr.xreplace(self.backed_var_to_val) if hint is None else hint)
        is_test = value in (sympy.true, sympy.false) and not value.is_number
        fact = sympy.Eq(orig_expr, value) if not is_test else orig_expr if value else ~orig_expr
        if self.slice_lengths and isinstance(fact, sympy.Eq) and fact.has(*self.slice_lengths):
            self.needs_constant_slice |= any(side.is_number for side in fact.args)
        if _torch.evaluate_statically(self, orig_expr) is not None:
            if asker is _Asker.MODEL or users_file:
                self.assumed.setdefault(fact, set()).add(users_file)
                self.decomposes_by_size |= asker is _Asker.DECOMPOSITION
            elif asker is _Asker.DECOMPOSITION and not is_test:
                self.extra_guards.append(fact)
            return value
        is_free = asker is _Asker.DECOMPOSITION and not users_file and fact in self.unguarded
        if is_free or (asker is _Asker.OP and self._holds_from_the_example_up(fact)):
            self.unguarded[fact] = None
            return value
        if asker is _Asker.MODEL:
            self._note(fact, users_file, is_test=is_test)
        is_fork = (
            fact in self.decisions and not isinstance(fact, sympy.Eq) and not self._is_asserting
        )
        if is_fork and not self._named.isdisjoint(fact.free_symbols):
            # Export would refuse a guard that cuts into the range of a `Dim`.
            self.extra_guards.append(fact)
            return value
        return super().evaluate_expr(orig_expr, hint, *args, **kwargs)

    def _note(self, fact: sympy.Basic, file: str, *, is_test: bool) -> None:
        """Sorts a guard that the model's own Python causes."""
        if self._is_asserting or (file.endswith(_MASKING) and len(fact.free_symbols) > 1):
            self.requirements[fact] = None
        elif not is_test:
            self.readings[fact] = None
        elif not file.endswith(_ATTENTION):
            self.decisions[fact] = None
            self.undecided_ranges = self.undecided_ranges or dict(self.var_to_range)

    def guard_or_defer_runtime_assert(self, orig_expr: Any, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if not self.is_about_sizes(orig_expr):
            return super().guard_or_defer_runtime_assert(orig_expr, *args, **kwargs)
        self._is_asserting = True
        try:
            return bool(self.evaluate_expr(orig_expr))
        finally:
            self._is_asserting = False

    def _holds_from_the_example_up(self, fact: sympy.Basic) -> bool:
        """What cannot be proved, but seems so, is guarded there."""
        if fact in self.unguarded:
            return True
        hints = {x: int(self.backed_var_to_val[x]) for x in sorted(fact.free_symbols, key=str)}
        ranges = tuple((x, ValueRanges(n, self.var_to_range[x].upper)) for x, n in hints.items())
        if _torch.evaluate_statically(self, fact, var_to_range=ranges) == sympy.true:
            return True
        (symbol, hint), *others = hints.items()
        larger = (*range(hint + 1, hint + _TRIED), *(hint << i for i in range(1, _TRIED)))
        if others or not all(holds(fact, {symbol: n}) for n in larger):
            return False
        self.extra_guards.append(fact.xreplace({symbol: Max(symbol, hint)}))
        return True

    def least(self, size: sympy.Expr) -> Any:
        """A lower bound that holds at sizes 0 and 1 too."""
        ranges = {x: self.var_to_range[x] for x in size.free_symbols}
        honest = {x: ValueRanges(0, r.upper) if r.lower == 2 else r for x, r in ranges.items()}
        return _torch.bound_sympy(size, honest).lower


def _slice_length(
    env: RecordingShapeEnv, size: sympy.Expr, start: int, end: int | None
) -> sympy.Expr:
    """For a step of 1, with Python's clamping wherever the size could call for it."""

    def at_most(limit: int) -> sympy.Expr:
        return sympy.Integer(limit) if env.least(size) >= limit else Min(size, limit)

    def clamped(length: sympy.Expr) -> sympy.Expr:
        return length if env.least(length) >= 0 else Max(length, 0)

    if start >= 0:
        stop = size if end is None else size + end if end < 0 else at_most(end)
        return clamped(stop - start) if start or (end or 0) < 0 else stop
    if end is None or end < 0:
        return clamped(at_most(-start) + end) if end else at_most(-start)
    return clamped(at_most(end) - clamped(size + start))


def clamping_slice_rule(
    mode: Any, op: Any, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    """PyTorch's fake rule takes a slice with constant bounds to lie inside a dynamic size."""
    env, size = mode.shape_env, x.shape[dim] if x.dim() else None
    is_constant = all(isinstance(bound, int | None) for bound in (start, end, step))
    if not (
        is_constant
        and isinstance(env, RecordingShapeEnv)
        and isinstance(size, torch.SymInt)
        and step > 0
    ):
        return NotImplemented
    first, last = start or 0, None if end is None or end >= sys.maxsize else end
    is_bounded = (first < 0) == (last is None or last < 0)
    # A single row must keep a static size, for it may be broadcast.
    is_single = is_bounded and (last or 0) - first <= step
    if is_single or not env.clamps_slices or not env.is_about_sizes(size.node.expr):
        return NotImplemented
    length = sympy.sympify(_slice_length(env, size.node.expr, first, last))
    if is_bounded and not length.is_number:
        env.slice_lengths.add(length)
    if (hint := int(length.xreplace(env.backed_var_to_val))) < 2:
        return NotImplemented
    sizes, strides = list(x.shape), list(x.stride())
    skipped = first if first >= 0 else torch.sym_max(size + first, 0)
    offset = x.storage_offset() + skipped * strides[dim]
    sizes[dim] = (env.create_symintnode(length, hint=hint) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(sizes, strides, offset)
