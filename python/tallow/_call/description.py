"""Spells what a compiled function takes and gives, and what its module holds."""

import math
from collections.abc import Iterable, Iterator, Sequence

import sympy
import torch
from tqdm import tqdm

from tallow._bindings import abi, runtime
from tallow._call.caches import Fields
from tallow._call.conditions import in_words, spell
from tallow._call.constraints import Constraints
from tallow._call.signature import Output, ScalarInput, Signature
from tallow._torch import pytree

_LISTED = 3  # conditions on sizes


def type_text(dtype: torch.dtype, sizes: Iterable[object]) -> str:
    """Such as "float32[?, 64]"."""
    spelled = ("?" if size == abi.DYNAMIC else str(size) for size in sizes)
    return f"{str(dtype).removeprefix('torch.')}[{', '.join(spelled)}]"


def describe_function(function: runtime.Function, signature: Signature | None) -> list[str]:
    """A line for each argument, for each assumption about their sizes, and for each output."""
    if signature is None:
        inputs = enumerate(function.inputs)
        return [
            *(f"{x.name or f'args[{i}]'}: {type_text(x.dtype, x.shape)}" for i, x in inputs),
            *(f"-> {type_text(x.dtype, x.shape)}" for x in function.results),
        ]
    sizes, assumptions = _sizes(signature.constraints) if signature.constraints else ({}, [])
    arguments = {leaf: f"{x.name} = {x.value!r}" for leaf, x in signature.baked.items()}
    arguments |= {leaf: f"{x.name}: sparse" for leaf, x in signature.sparse.items()}
    for leaf, spec in signature.inputs.items():
        if isinstance(spec, ScalarInput):
            arguments[leaf] = f"{spec.name}: {spec.kind.__name__} {sizes.get((leaf, None), '')}"
        elif leaf >= 0 and leaf not in signature.state_leaves:
            shape = (sizes.get((leaf, dim), size) for dim, size in enumerate(spec.shape))
            arguments[leaf] = f"{spec.name}: {type_text(spec.dtype, shape)}"
    lines = [arguments[leaf].rstrip() for leaf in sorted(arguments)]
    return [*lines, *assumptions, *_outputs(signature, function.results)]


def _sizes(constraints: Constraints) -> tuple[dict[tuple[int, int | None], str], list[str]]:
    """The first size with each symbol has its range, and the others are spelled in its terms."""
    names: dict[sympy.Expr, sympy.Expr] = {}
    spelled = {}
    for size in constraints.sizes:
        if unknown := size.expr.free_symbols - names.keys():
            symbol = unknown.pop()
            scale, shift = size.expr.coeff(symbol), size.expr.subs(symbol, 0)
            names[symbol] = (sympy.Symbol(str(size)) - shift.xreplace(names)) / scale
            lowest, highest = constraints.ranges.get(symbol, (0, math.inf))
            text = f"{spell(scale * lowest + shift, names)}.."
            text += spell(scale * highest + shift, names) if highest < math.inf else ""
            text += f" by {scale}" if scale != 1 else ""
        else:
            text = spell(size.expr, names)
        spelled[size.leaf, size.dim] = text
    shortest = sorted(constraints.guards, key=lambda guard: len(str(guard)))
    lines = [f"assuming that {in_words(guard, names)}" for guard in shortest[:_LISTED]]
    rest = len(shortest) - _LISTED
    return spelled, [*dict.fromkeys(lines), *[f"and {rest} more conditions"] * (rest > 0)]


def _outputs(signature: Signature, results: Sequence[runtime.TensorInfo]) -> Iterator[str]:
    def kind(output: Output) -> str:
        if output.result is not None:
            return type_text(results[output.result].dtype, results[output.result].shape)
        return repr(output.constant) if output.leaf is None else "an argument"

    for path, output in zip(_paths(signature.output_structure), signature.outputs, strict=True):
        yield f"-> {path.removeprefix('.')}: {kind(output)}" if path else f"-> {kind(output)}"


def _paths(structure: pytree.TreeSpec) -> Iterator[str]:
    if structure.is_leaf():
        yield ""
    keys, children = structure.context, structure.children()
    keys = list(Fields.join(children, keys).values) if structure.type is Fields else keys
    has_keys = isinstance(keys, list) and len(keys) == len(children)
    for i, child in enumerate(children):
        step = f".{keys[i]}" if has_keys else f"[{i}]"
        yield from (step + rest for rest in _paths(child))


def describe_module(module: runtime.Module) -> str:
    """Such as "for cpu (avx2), with 90.3MB of weights"."""
    target = f"cpu ({module.instruction_set()})" if module.target == "cpu" else module.target
    return f"for {target}, with {bytes_text(weight_bytes(module))} of weights"


def weight_bytes(module: runtime.Module) -> int:
    """As they are stored: packed for a CPU, and as they came for a GPU."""
    prepare = module.functions[0].prepare
    stored = (
        prepare.results[: prepare.result_count]
        if module.target == "cpu"
        else prepare.inputs[: prepare.input_count]
    )
    return sum(math.prod(x.shape) * x.dtype.bits // 8 for x in map(runtime.Port.read, stored))


def bytes_text(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B"))
