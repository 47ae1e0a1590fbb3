"""Finds what a trace is specialized on besides sizes: grad mode, layouts, the order of keys.

It mostly traces again with that one thing changed, and only if the model asked about the thing. It
also refuses a model whose Python would do something else at its next call.
"""

import contextlib
import dataclasses
import inspect
import pickle
import random
import sys
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch

from tallow._torch import patch_module_attributes, pytree
from tallow.errors import CompileError, ExportError
from tallow.importer.analysis.aliasing import written_in
from tallow.importer.analysis.diagnostics import is_machinery
from tallow.importer.analysis.nodes import graphs_in, is_random, nodes_in
from tallow.importer.analysis.value_numbering import ValueNumbering
from tallow.importer.capture.calls import Call, Trace, export_call, is_orderless
from tallow.importer.capture.dtype_settings import settings_that_matter
from tallow.importer.capture.object_tracker import state_of
from tallow.importer.capture.side_effects import ADVICE, Address, Change
from tallow.importer.capture.sources import Sources

_MOST_NAMES = 4  # in a message
_GRAD_MODES = {"grad": "is_grad_enabled", "inference": "is_inference_mode_enabled"}
_REORDERINGS = (lambda keys: keys[::-1], lambda keys: keys[1:] + keys[:1])


@dataclass
class Assumptions:
    """What a call must have in common with the example, besides its tensors' types."""

    settings: dict[str, Any] = field(default_factory=dict)
    ordered_keywords: list[str] | None = None
    takes_conjugates: bool = True
    takes_gradients: bool = True
    needs_layouts: bool = False  # whether the model looks at strides

    def add(self, other: "Assumptions") -> None:
        self.settings |= other.settings
        if other.ordered_keywords is not None:
            self.ordered_keywords = other.ordered_keywords
        self.takes_conjugates &= other.takes_conjugates
        self.takes_gradients &= other.takes_gradients
        self.needs_layouts |= other.needs_layouts


def fingerprint(
    trace: Trace, sources: Sources, numbering: ValueNumbering, *, lasting: bool = False
) -> Hashable:
    """With `lasting` it leaves out the assignments that only a first call need make."""
    keys = sources.input_keys(trace.program)
    varying: list[Hashable] = [key for key in keys if isinstance(key, int)]
    varying += [("held", x) for x in sources.replaced]
    results, *rest = numbering.of(trace.program.graph, keys, varying=varying).fingerprint
    groups = [
        (group.key, tuple(results[i] for i in group.positions))
        for group in trace.groups
        if not (lasting and isinstance(group.target, Change) and not group.target.replaces_state)
    ]
    return frozenset(groups), *rest


def _lasting_changes(trace: Trace) -> list[Change]:
    """Those after which the model differs by more than the values of its tensors."""
    return [change for change in trace.changes if not change.swaps_tensors()]


def _names(changes: list[Change]) -> str:
    names = list(dict.fromkeys(repr(change.name) for change in changes))
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def reads_assigned(trace: Trace) -> set[Address]:
    """The places that the call read, among those where other methods make lasting changes."""
    changes = (x for other in trace.call.others.values() for x in _lasting_changes(other))
    return {x.address for x in changes if trace.objects.has_read(x.address)}


class Retracer:
    """Traces a call again with one thing changed, and compares the result with its first trace."""

    def __init__(self, trace: Trace, sources: Sources) -> None:
        self._call, self._trace, self._sources = trace.call, trace, sources

    def _equivalent(self, **changed: Any) -> Trace | None:
        """The trace with those fields of the call changed, if it computes the same."""
        try:
            other = export_call(dataclasses.replace(self._call, **changed))
        except ExportError:
            return None
        numbering, lasting = ValueNumbering(), changed.get("is_second", False)
        ours = fingerprint(self._trace, self._sources, numbering, lasting=lasting)
        theirs = fingerprint(other, Sources.of_trace(other), numbering, lasting=lasting)
        return other if ours == theirs else None

    def _differs(self, **changed: Any) -> bool:
        return not self._equivalent(**changed)

    def check_after_others(self) -> list[Change]:
        """Refuses a method that would do something else once other methods have been called.

        Gives the assignments that its own trace hid, since they store what was there already.
        """
        read, others = reads_assigned(self._trace), self._call.others
        suspects = [
            name
            for name, other in others.items()
            if any(x.address in read or x in other.replayed for x in _lasting_changes(other))
        ]
        own = {change.address for change in self._trace.changes}
        rewritten = {change.address for change in self._trace.changes if change.has_symbols}
        hidden: dict[Address, Change] = {}
        for names in [[x] for x in suspects] + ([suspects] if len(suspects) > 1 else []):
            changes = [x for name in names for x in _lasting_changes(others[name])]
            # They are called with their examples, which stand for no other size or value.
            varying = [x for x in changes if x.address in read - rewritten and x.has_symbols]
            after = tuple(others[name].call for name in names)
            later = None if varying else self._equivalent(is_second=True, after=after)
            new = [x for x in later.replayed if x.address not in own] if later else []
            if not later or not all(x.is_constant for x in new):
                causes = varying or [x for x in changes if x.address in read] or changes
                raise CompileError(
                    f"it depends on {_names(causes)}, "
                    f"which calling {' and '.join(map(repr, names))} changes. {ADVICE}"
                )
            hidden |= {change.address: change for change in new}
        return list(hidden.values())

    def check_repeatable(self, draws: "Draws") -> None:
        """Refuses a model whose next call, with the same tensors, could do something else."""
        trace = self._trace
        nodes = nodes_in(trace.program.graph_module)
        if trace.functions.sets_generator and any(map(is_random, nodes)):
            raise CompileError(trace.functions.sets_generator)
        own = [
            place.name
            for place, x, state in trace.objects.generators
            if not state or state_of(x) != state
        ]
        if own or (draws.were_made() and self._differs(around=_hiding_draws)):
            source = repr(own[0]) if own else "the generator of Python or NumPy"
            raise CompileError(
                f"the model draws from {source}, so one draw would be part of the compiled code: "
                "use torch.rand, or pass the number in"
            )
        if arrays := trace.objects.written_arrays:
            raise CompileError(f"the model writes to the NumPy array '{arrays[0]}'. {ADVICE}")
        changed = _lasting_changes(trace)
        unseen = sorted(trace.objects.unseen)
        if (changed or unseen) and self._differs(is_second=True):
            cause = f"changes {_names(changed)}" if changed else f"uses {', '.join(unseen)}"
            raise CompileError(
                f"the model {cause}, and then its second call differs from its first. {ADVICE}"
            )

    def assumptions(self) -> Assumptions:
        trace = self._trace
        unseen, queries = trace.objects.builtins, trace.functions.queries
        found = Assumptions(settings_that_matter(trace.program, queries | unseen))
        for name, query in _GRAD_MODES.items():
            if query in unseen or (query in queries and self._differs(flipped=query)):
                found.settings[name] = getattr(torch, query)()
        if "requires_grad" in queries:
            found.takes_gradients = not self._differs(flipped="requires_grad")
        has_writes = any(map(written_in, graphs_in(trace.program.graph_module)))
        found.takes_conjugates = not (
            "is_conj" in queries or ("resolves" in queries and has_writes)
        )
        found.needs_layouts = "strides" in queries or (
            "is_contiguous" in queries and self._differs(flipped="is_contiguous")
        )
        keywords = _unnamed_keywords(self._call)
        longest = max(len(keywords), _longest_dict([*self._call.args, *self._call.kwargs.values()]))
        if any(self._differs(reorder=order) for order in _REORDERINGS[: max(longest - 1, 0)]):
            found.ordered_keywords = keywords
        return found


def _unnamed_keywords(call: Call) -> list[str]:
    """Those that the model takes as `**kwargs`."""
    try:
        named = inspect.signature(getattr(call.model, "forward", call.model)).parameters
    except (TypeError, ValueError):  # It is a builtin.
        return []
    return [x for x in call.kwargs if x not in named or named[x].kind is named[x].VAR_KEYWORD]


def _longest_dict(values: list[Any]) -> int:
    dicts = filter(is_orderless, pytree.tree_leaves(values, is_orderless))
    return max((max(len(x), _longest_dict(list(x.values()))) for x in dicts), default=0)


def _random_modules() -> list[Any]:
    return [random, *filter(None, [sys.modules.get("numpy.random")])]


class Draws:
    """Notices draws from the generators that Python and NumPy keep for the whole process."""

    def __init__(self) -> None:
        self._states = self._read()

    def _read(self) -> list[bytes]:
        return [
            pickle.dumps((getattr(x, "getstate", None) or x.get_state)()) for x in _random_modules()
        ]

    def were_made(self) -> bool:
        return self._read() != self._states


class _Unknown:
    """A draw that may be passed around, but not looked at."""

    def refuse(self, *_: Any) -> NoReturn:
        raise TypeError("the draw is used")

    __bool__ = __eq__ = __hash__ = __repr__ = refuse

    def _compare(self, _: Any) -> "_Unknown":
        return self

    __lt__ = __le__ = __gt__ = __ge__ = _compare


@contextlib.contextmanager
def _hiding_draws() -> Iterator[None]:
    """Layer drop draws a number even in eval mode, and then ignores it."""

    def hide(name: str, draw: Any, file: str) -> Any:
        if is_machinery(file):
            return draw
        return _Unknown().refuse if name == "shuffle" else lambda *args, **kwargs: _Unknown()

    with contextlib.ExitStack() as stack:
        for module in _random_modules():
            names = (x for x in module.__all__ if x.islower() and "state" not in x)
            stack.enter_context(patch_module_attributes(module, names, hide))
        yield
