"""Checks a call's arguments, runs the compiled function, and nests its results."""

import itertools
import random
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

from tallow_runtime._bindings import runtime
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._call import arrays, signature
from tallow_runtime._call.nesting import Record
from tallow_runtime._call.parameters import OMITTED, Size
from tallow_runtime.errors import ArgumentError


class Function:
    """One function of a module. It has no state of its own, so it serves every context."""

    def __init__(self, module: runtime.Module, name: str) -> None:
        self._name, self._position = name, module.names.index(name)
        self._code = module.signature(self._position)
        self._signature = own = signature.read(name, self._code, module.interfaces.get(name, {}))
        ends = [0, *itertools.accumulate(x.leaf_count for x in own.nestings)]
        leaves = itertools.starmap(range, itertools.pairwise(ends))
        self._needed = {
            name
            for name, its in zip(own.names, leaves, strict=True)
            if not its or any(leaf not in own.constants for leaf in its)
        }

    def __str__(self) -> str:
        ports = (x.port for x in self._signature.parameters.values())
        inputs = ", ".join(f"{port.name}: {arrays.spell(port)}" for port in ports)
        return f"{self._name}({inputs}) -> ({', '.join(map(arrays.spell, self._code.outputs))})"

    def call(
        self, context: runtime.Context, threads: int, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        own = self._signature
        values = self._in_order(args, kwargs)
        leaves = self._flatten(values)
        for leaf, constant in own.constants.items():
            constant.check(leaves[leaf])
        given = {leaf: parameter.array(leaves[leaf]) for leaf, parameter in own.parameters.items()}
        known: dict[str, tuple[Size, int]] = {}
        for size in own.sizes:
            size.check(given.get(size.leaf, leaves[size.leaf]), known)
        inputs = [own.parameters[leaf].describe(array) for leaf, array in given.items()]
        seed = random.getrandbits(63) if self._code.is_seeded else 0

        results = context.invoke(self._position, inputs, len(self._code.outputs), threads, seed)

        for target, outputs in own.assignments:
            _overwrite(values[target], _nest(outputs, given, results))
        return _nest(own.returned, given, results)

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """An argument that holds only constants may be left out."""
        names, positional = self._signature.names, self._signature.positional
        if not kwargs and len(args) == positional == len(names):
            return args
        args, kwargs = self._as_example(args, kwargs)
        rest = names[len(args) :]
        needed = self._needed.intersection(rest)
        if len(args) > positional or not needed <= set(kwargs) <= set(rest):
            expected = [*names[:positional], *(f"{name}=..." for name in names[positional:])]
            keywords = f" and the keywords {list(kwargs)}" if kwargs else ""
            raise ArgumentError(
                f"{self._name} takes ({', '.join(expected)}), but got {len(args)} argument(s)"
                f"{keywords}"
            )
        ordered = [x for x in self._signature.ordered_keywords or () if x in kwargs]
        if [name for name in kwargs if name in ordered] != ordered:
            raise ArgumentError(
                f"the model iterates over its keywords, so they must be in the order {ordered}"
            )
        return [*args, *(kwargs.get(name, OMITTED) for name in rest)]

    def _as_example(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """With names where the example had them, and without further arguments at defaults."""
        own = self._signature
        named = dict(zip(own.positions[own.positional :], args[own.positional :], strict=False))
        if len(args) == own.positional + len(named) and named.keys().isdisjoint(kwargs):
            args, kwargs = args[: own.positional], named | dict(kwargs)
        extra = kwargs.keys() - own.names
        idle = {x for x in extra if repr(kwargs[x]) in map(repr, own.defaults.get(x, ()))}
        return args, {name: value for name, value in kwargs.items() if name not in idle}

    def _flatten(self, values: Sequence[Any]) -> list[Any]:
        own, leaves = self._signature, []
        for name, nesting, value in zip(own.names, own.nestings, values, strict=True):
            if value is OMITTED:
                leaves += [OMITTED] * nesting.leaf_count
            else:
                leaves += nesting.flatten(name, value, is_ordered=own.ordered_keywords is not None)
        for leaf, matrix in own.sparse.items():
            leaves += matrix.split(leaves[leaf])
        return leaves


def _nest(outputs: signature.Outputs, given: Mapping[int, Array], results: list[Array]) -> Any:
    def value(output: signature.Output) -> Any:
        if output.leaf is None and output.position is None:
            return output.constant
        array = given[output.leaf] if output.leaf is not None else results[output.position or 0]
        return array.item() if output.is_scalar else array

    return outputs.nesting.unflatten(map(value, outputs.leaves))


def _overwrite(container: Any, new: Any) -> Any:
    """Leaves in an argument what the model left in it, at every depth. Returns what to keep."""
    if container is new:
        return new
    if isinstance(new, dict) and isinstance(container, MutableMapping):
        items = {key: _overwrite(container.get(key), value) for key, value in new.items()}
        container.clear()
        container.update(items)
    elif isinstance(new, Record) and hasattr(container, "__dict__"):
        _overwrite(vars(container), vars(container) | new)
    elif isinstance(new, list | tuple) and isinstance(container, Sequence):
        kept = [*map(_overwrite, container, new), *new[len(container) :]]
        if not isinstance(container, MutableSequence):
            return container if list(map(id, kept)) == list(map(id, container)) else new
        container.clear()
        container.extend(kept)
    else:
        return new
    return container
