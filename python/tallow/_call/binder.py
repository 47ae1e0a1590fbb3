"""Matches a call's arguments to the example's, and finds their leaves."""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from tallow._call.conversions import as_nested, node_types
from tallow._call.signature import Signature, TensorInput, is_among
from tallow._torch import pytree
from tallow.errors import ArgumentError


class Binder:
    """Finds the leaves of a call, which `Signature` describes.

    A call that is written as the example was takes the shortest way through each step.
    """

    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._flat = all(structure.is_leaf() for structure in signature.structures)
        tensors = (x.name for x in signature.inputs.values() if isinstance(x, TensorInput))
        self._optional = signature.defaults.keys() - tensors

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Sequence[Any]]:
        """Gives the arguments in their order, and the leaves."""
        signature = self._signature
        values: Sequence[Any] = args
        if kwargs or not len(args) == signature.positional == len(signature.names):
            values = self._in_order(args, kwargs)
        leaves = values if self._flat else self._flatten(values)
        if signature.state:
            leaves = [*leaves, *(state.get() for state in signature.state)]
        for leaf, matrix in signature.sparse.items():
            leaves = [*leaves, *matrix.split(leaves[leaf])]
        return values, leaves

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = self._signature.names[len(args) :]
        if len(args) > self._signature.positional or set(kwargs) != set(rest):
            values = self._with_defaults(args, kwargs)
        else:
            values = [*args, *(kwargs[name] for name in rest)]
        ordered = self._signature.ordered_keywords
        if ordered and (given := [name for name in kwargs if name in ordered]) != ordered:
            raise ArgumentError(
                f"the keywords are in the order {given}, but the model iterates over them, so "
                f"the example's order {ordered} was expected"
            )
        return values

    def _with_defaults(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """For a call that the model itself could not tell from one like the example."""
        signature = self._signature
        names, defaults = signature.names, signature.defaults
        parameters = signature.parameters or names[: signature.positional]
        given = dict(zip(parameters, args, strict=False)) | dict(kwargs)
        if len(given) != len(args) + len(kwargs):
            raise self._miscount(args, kwargs)
        for name, value in given.items():
            if name not in names and name not in defaults:
                raise self._miscount(args, kwargs)
            if name not in names and not is_among(value, defaults[name]):
                raise ArgumentError(
                    f"the example had no argument '{name}', so a call may only repeat its default, "
                    f"{defaults[name][0]!r}: compile the model with an example that has it"
                )
        if any(name not in given and name not in self._optional for name in names):
            raise self._miscount(args, kwargs)
        return [given[name] if name in given else defaults[name][0] for name in names]

    def _miscount(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> ArgumentError:
        names, positional = self._signature.names, self._signature.positional
        expected = [*names[:positional], *(f"{name}=..." for name in names[positional:])]
        keywords = f" and the keywords {list(kwargs)}" if kwargs else ""
        return ArgumentError(
            f"expected {len(names)} argument(s) ({', '.join(expected)}), "
            f"but got {len(args)}{keywords}"
        )

    def _flatten(self, args: Sequence[Any]) -> list[Any]:
        leaves = []
        signature = self._signature
        for name, structure, value in zip(signature.names, signature.structures, args, strict=True):
            try:
                leaves += structure.flatten_up_to(value)
            except (ValueError, TypeError, RuntimeError):
                value = self._converted(name, structure, value)
                leaves += structure.flatten_up_to(value)
            if signature.ordered_keywords is not None:
                _check_order(name, structure, value)
        return leaves

    def _converted(self, name: str, structure: pytree.TreeSpec, value: Any) -> Any:
        """An argument with other mappings than dicts, or with caches, as it was traced."""
        signature = self._signature
        is_changed = any(x.target == signature.names.index(name) for x in signature.assignments)
        if is_changed and isinstance(value, Mapping) and not isinstance(value, MutableMapping):
            raise ArgumentError(f"the model changes argument '{name}', but it is read-only")
        try:
            structure.flatten_up_to(converted := as_nested(value, node_types(structure)))
        except (ValueError, TypeError, RuntimeError) as error:
            message = f"argument '{name}' is not nested as the example was: {error}"
            raise ArgumentError(message) from None
        return converted


def _check_order(name: str, structure: pytree.TreeSpec, value: Any) -> None:
    if structure.is_leaf():
        return
    if isinstance(value, dict):
        keys = list(structure.unflatten([None] * structure.num_leaves))
        if list(value) != keys:
            raise ArgumentError(
                f"argument '{name}' has keys in the order {list(value)}, but the model iterates "
                f"over them, so the example's order {keys} was expected"
            )
    children = pytree.tree_leaves(value, lambda x: x is not value)
    for child, item in zip(structure.children(), children, strict=True):
        _check_order(name, child, item)
