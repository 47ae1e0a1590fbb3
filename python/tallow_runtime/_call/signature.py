"""How a call's arguments and outputs correspond to a function's, as the manifest says.

This reads what `tallow._serialize.signature_json` wrote, but for what concerns only PyTorch.
"""

import math
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from tallow_runtime._bindings import runtime
from tallow_runtime._call import arrays
from tallow_runtime._call.nesting import Nesting, decode
from tallow_runtime._call.parameters import Constant, Parameter, Size, SparseMatrix, Storage
from tallow_runtime.errors import ModuleError


class Output(NamedTuple):
    """A leaf of the call itself, one of the function's outputs, or else a constant."""

    position: int | None = None
    is_scalar: bool = False
    leaf: int | None = None
    constant: Any = None


class Outputs(NamedTuple):
    nesting: Nesting
    leaves: list[Output]


class Signature(NamedTuple):
    """The leaves of a call are those of its arguments, and then the parts of those in `sparse`."""

    names: list[str]
    positional: int  # how many arguments may be given by position
    nestings: list[Nesting]
    parameters: dict[int, Parameter]  # by leaf, in the function's order
    returned: Outputs
    constants: Mapping[int, Constant] = MappingProxyType({})
    sparse: Mapping[int, SparseMatrix] = MappingProxyType({})
    sizes: Sequence[Size] = ()  # those that are plain symbols. The code checks the rest
    assignments: Sequence[tuple[int, Outputs]] = ()  # what is left in the arguments' containers
    # If the order of keys matters, the keywords that the model takes as a dict.
    ordered_keywords: list[str] | None = None
    defaults: Mapping[str, list[Any]] = MappingProxyType({})  # which mean the same as no argument
    positions: Sequence[str] = ()  # the parameters that have one, if more than `positional` do


def read(name: str, code: runtime.Signature, interface: dict[str, Any]) -> Signature:
    if "python" not in interface:
        return _of_ir(code)
    try:
        return _of_model(code, interface)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModuleError(
            f"the manifest's Python signature of '{name}' does not match its code: "
            f"{type(error).__name__}: {error}"
        ) from error


def _of_ir(code: runtime.Signature) -> Signature:
    """It takes arrays, or numbers for scalars, and gives one or a tuple."""
    names = [port.name for port in code.inputs]
    names = [x if x and names.count(x) == 1 else f"args[{i}]" for i, x in enumerate(names)]
    inputs = zip(names, code.inputs, code.is_written, strict=True)
    parameters = [
        Parameter(x._replace(name=name), x.dtype, writes, is_signless=x.dtype.name == "int8")
        for name, x, writes in inputs
    ]
    leaves = [Output(i, port.is_scalar) for i, port in enumerate(code.outputs)]
    leaf = Nesting()
    nesting = leaf if len(leaves) == 1 else Nesting("tuple", None, *[leaf] * len(leaves))
    returned = Outputs(nesting, leaves)
    return Signature(names, len(names), [leaf] * len(names), dict(enumerate(parameters)), returned)


def _of_model(code: runtime.Signature, interface: dict[str, Any]) -> Signature:
    call = interface["python"]
    positions = {x.get("result"): i for i, x in enumerate(interface["outputs"])}

    def output(fields: dict[str, Any]) -> Output:
        leaf, result = decode(fields["leaf"]), decode(fields["result"])
        position = None if leaf is not None or result is None else positions[result]
        return Output(position, fields["is_scalar"], leaf, decode(fields["constant"]))

    def outputs(nesting: Any, leaves: list[Any]) -> Outputs:
        return Outputs(decode(nesting), list(map(output, leaves)))

    inputs = zip(call["inputs"], code.inputs, code.is_written, strict=True)
    return Signature(
        names=call["names"],
        positional=call["positional"],
        nestings=list(map(decode, call["structures"])),
        parameters={leaf: _parameter(x, port, writes) for (leaf, x), port, writes in inputs},
        returned=outputs(call["output_structure"], call["outputs"]),
        constants={leaf: Constant(x["name"], decode(x["value"])) for leaf, x in call["baked"]},
        sparse={leaf: _sparse_matrix(x) for leaf, x in call.get("sparse", ())},
        sizes=_sizes(call["constraints"]) if call["constraints"] else [],
        assignments=[(int(x[0]), outputs(*x[1:])) for x in call.get("assignments", ())],
        ordered_keywords=call.get("ordered_keywords"),
        defaults={name: list(map(decode, x)) for name, x in call.get("defaults", {}).items()},
        positions=call.get("parameters", ()),
    )


def _torch_name(encoded: Any) -> str:
    return str(decode(encoded)).removeprefix("torch.")


def _parameter(fields: dict[str, Any], port: runtime.Port, is_written: bool) -> Parameter:
    if "kind" in fields:
        return Parameter(port._replace(name=fields["name"], is_scalar=True), port.dtype, is_written)
    dtype = arrays.DTYPES[_torch_name(fields["dtype"])]
    if dtype.bits != port.dtype.bits:
        raise TypeError(f"'{fields['name']}' is {dtype.name}, and not {port.dtype.name}")
    storage = None
    if place := fields["storage"]:
        layout = {key: decode(place.get(key)) for key in ("strides", "offset", "extent")}
        storage = Storage(**layout, order=decode(fields["order"]))
    own = runtime.Port(fields["name"], dtype, decode(fields["shape"]), is_scalar=False)
    return Parameter(own, port.dtype, is_written, storage)


def _sparse_matrix(fields: dict[str, Any]) -> SparseMatrix:
    layout, index_dtype = _torch_name(fields["layout"]), _torch_name(fields["index_dtype"])
    shape = decode(fields["shape"])
    return SparseMatrix(fields["name"], shape, layout.removeprefix("sparse_"), index_dtype)


def _sizes(constraints: dict[str, Any]) -> list[Size]:
    ranges = decode(constraints["ranges"])
    return [
        Size(x["name"], decode(x["leaf"]), decode(x["dim"]), name, *ranges.get(name, (0, math.inf)))
        for x in constraints["sizes"]
        if (name := decode(x["expr"]))
    ]
