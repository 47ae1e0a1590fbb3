"""Finds the sizes that a compiled model will refuse although the model takes them."""

import sympy
from torch.fx import Graph

from tallow._call.conditions import holds, in_words
from tallow._call.signature import Signature
from tallow.importer.analysis.sizes import Axis, argument_nodes, shape_env_of, sizes_by_axis
from tallow.importer.capture.program import Captured
from tallow.importer.guards.forks import BY_NUMBER
from tallow.importer.guards.runtime_asserts import names_of_symbols
from tallow.importer.guards.specialize import SizeRules

_LISTED = 8  # conditions in a warning


def misfits(captured: Captured, graph: Graph, rules: SizeRules | None) -> set[Axis]:
    """The axes for which the example itself is refused, if the trace was made at other sizes."""
    if not captured.call or not captured.call.moved or not rules:
        return set()
    hints = shape_env_of(captured.program).backed_var_to_val
    sizes = sizes_by_axis(argument_nodes(captured.program, graph))
    given = {axis: x.xreplace(hints) for axis, x in sizes.items()} | dict(captured.call.moved)
    values = {x: hints[x] for x in rules.ranges}
    values |= {x: given[axis] for axis, x in sizes.items() if x.is_Symbol}
    conditions = [*rules.guards, *(sympy.Eq(x, given[axis]) for axis, x in sizes.items())]
    wrong = {x for each in conditions if holds(each, values) is False for x in each.free_symbols}
    wrong |= {x for x, (low, high) in rules.ranges.items() if not low <= values[x] <= high}
    return {axis for axis, size in sizes.items() if size.free_symbols & wrong}


def describe_left_out(
    method: str, captured: Captured, rules: SizeRules | None, signature: Signature
) -> str | None:
    specs = ((signature.tensor_input(leaf), dim) for leaf, dim in captured.fixed_axes)
    cases = [f"{x.name}.shape[{dim}] is not {x.shape[dim]}: {BY_NUMBER}" for x, dim in specs]
    if rules and signature.constraints:
        names = names_of_symbols(signature.constraints.sizes)
        cases += [f"{in_words(x, names)}: {reason}" for x, reason in rules.left_out.items()]
    if not (cases := list(dict.fromkeys(cases))):
        return None
    rest = [f"and {len(cases) - _LISTED} more cases"] * (len(cases) > _LISTED)
    subject = f"method '{method}'" if method else "model"
    heading = f"the compiled {subject} will refuse some sizes, which need a compile of their own:"
    return "\n  ".join([heading, *cases[:_LISTED], *rest])
