"""The signature JSON: writes and reads a function's entry in a manifest's "interfaces"."""

import dataclasses
from itertools import zip_longest
from typing import Any

from tallow._bindings import runtime
from tallow._call.constraints import Constraints, Size
from tallow._call.settings import SETTINGS
from tallow._call.signature import (
    SCALAR_DTYPES,
    Assignment,
    BakedInput,
    Output,
    ScalarInput,
    Signature,
    Storage,
    TensorInput,
)
from tallow._call.sparse import SparseInput
from tallow._call.views import View
from tallow._serialize.json_codec import decode, encode
from tallow._serialize.origin_json import describe_origin, read_origin
from tallow.errors import ModuleError


def describe(signature: Signature) -> dict[str, Any]:
    """The runtime reads "inputs" and "outputs". The rest is for `read_signature`."""
    state = signature.state_leaves
    parameters = {leaf: position for position, leaf in enumerate(signature.inputs)}
    inputs = []
    for leaf, spec in signature.inputs.items():
        binding = {
            "state": spec.name if leaf in state else None,
            "update": _updates(signature).get(leaf),
            "order": getattr(spec, "order", None),
            "layout": None if leaf in state else _layout(getattr(spec, "storage", None)),
        }
        inputs.append({key: value for key, value in binding.items() if value is not None})
    returned = [_once_loaded(x, signature) for x in signature.outputs]
    left = (
        _once_loaded(x, signature)
        for item in _argument_assignments(signature)
        for x in item.outputs
    )
    new = [x for x in left if x.result is not None and x.result not in {y.result for y in returned}]
    outputs = []
    for output in returned + new:
        if output.leaf is not None and output.leaf not in signature.writes:
            outputs.append({"input": parameters[output.leaf]})
        elif output.leaf is not None:
            outputs.append({"result": signature.writes[output.leaf]})
        elif output.result is not None:
            outputs.append({"result": output.result})
    return {"inputs": inputs, "outputs": outputs, "python": _describe_call(signature)}


def _updates(signature: Signature) -> dict[int, int]:
    return signature.writes | signature.replaced


def _argument_assignments(signature: Signature) -> list[Assignment]:
    """A loaded module has no variables but its state."""
    return [x for x in signature.assignments if isinstance(x.target, int)]


def _once_loaded(output: Output, signature: Signature) -> Output:
    """The module then keeps the state and the weights, so no result can be a part of them."""
    state = signature.state_leaves
    if output.leaf in state:
        return Output(output.result)
    view, updates = output.view, {x for leaf, x in _updates(signature).items() if leaf in state}
    while view and not view.weight and view.leaf not in state and view.result not in updates:
        view = view.otherwise
    return dataclasses.replace(output, view=None) if view else output


def _layout(storage: Storage | None) -> dict[str, Any] | None:
    """Without strides, the argument must be dense in its binding's order."""
    if storage is None:
        return None
    if storage.extent is not None:
        return {"whole_storage": True}
    layout = {"strides": storage.strides, "offset": storage.offset}
    return {key: value for key, value in layout.items() if value is not None}


_PARTS = {"storage": Storage, "view": View, "otherwise": View}
# The fields of a signature that JSON holds as they are. Older modules lack some of them.
_OPTIONAL = "ordered_keywords", "takes_conjugates", "takes_gradients", "is_method", "parameters"


def _fields(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return {
        name: _fields(value) if name in _PARTS and value else encode(value)
        for name, value in values.items()
    }


def _record(kind: type, fields: dict[str, Any]) -> Any:
    values = {
        name: _record(_PARTS[name], value) if isinstance(value, dict) else decode(value)
        for name, value in fields.items()
    }
    return kind(**values)


def _describe_call(signature: Signature) -> dict[str, Any]:
    """The signature as it is after a load, when the module keeps the state."""
    state = signature.state_leaves

    def outputs(items: list[Output]) -> list[Any]:
        return [_fields(_once_loaded(x, signature)) for x in items]

    constraints = signature.constraints
    return {
        "names": signature.names,
        "positional": signature.positional,
        "structures": list(map(encode, signature.structures)),
        "output_structure": encode(signature.output_structure),
        "inputs": [[leaf, _fields(x)] for leaf, x in signature.inputs.items() if leaf not in state],
        "sparse": [[leaf, _fields(x)] for leaf, x in signature.sparse.items()],
        "baked": [[leaf, _fields(x)] for leaf, x in signature.baked.items()],
        "writes": [pair for pair in signature.writes.items() if pair[0] not in state],
        "outputs": outputs(signature.outputs),
        "assignments": [
            [x.target, encode(x.structure), outputs(x.outputs)]
            for x in _argument_assignments(signature)
        ],
        "settings": encode(signature.settings),
        "defaults": {name: list(map(encode, x)) for name, x in signature.defaults.items()},
        "origin": describe_origin(signature.origin),
        **{name: getattr(signature, name) for name in _OPTIONAL},
        "constraints": constraints
        and {
            "sizes": list(map(_fields, constraints.sizes)),
            "ranges": encode(dict(constraints.ranges)),
            "guards": list(map(encode, constraints.guards)),
            "reasons": list(constraints.guards.values()),
        },
    }


def _read_call(call: dict[str, Any]) -> Signature:
    constraints = call["constraints"]
    return Signature(
        names=call["names"],
        positional=call["positional"],
        structures=list(map(decode, call["structures"])),
        output_structure=decode(call["output_structure"]),
        inputs={
            leaf: _record(ScalarInput if "kind" in fields else TensorInput, fields)
            for leaf, fields in call["inputs"]
        },
        sparse={leaf: _record(SparseInput, fields) for leaf, fields in call.get("sparse", ())},
        baked={leaf: _record(BakedInput, fields) for leaf, fields in call["baked"]},
        writes=dict(call["writes"]),
        outputs=[_record(Output, fields) for fields in call["outputs"]],
        assignments=[
            Assignment(int(target), decode(structure), [_record(Output, x) for x in outputs])
            for target, structure, outputs in call.get("assignments", ())
        ],
        settings={x: y for x, y in decode(call.get("settings", ["dict"])).items() if SETTINGS[x]},
        defaults={name: list(map(decode, x)) for name, x in call.get("defaults", {}).items()},
        origin=read_origin(call.get("origin")),
        **{name: call[name] for name in _OPTIONAL if name in call},
        constraints=constraints
        and Constraints(
            [_record(Size, fields) for fields in constraints["sizes"]],
            decode(constraints["ranges"]),
            dict(zip_longest(map(decode, constraints["guards"]), constraints.get("reasons", ()))),
        ),
    )


def _fits(spec: TensorInput | ScalarInput, info: runtime.TensorInfo) -> bool:
    if isinstance(spec, ScalarInput):
        return info.shape == () and SCALAR_DTYPES[spec.kind] is info.dtype
    return (spec.dtype, spec.taken_shape) == (info.dtype, info.shape)


def read_signature(call: dict[str, Any], function: runtime.Function) -> Signature:
    """A call trusts the signature to have checked its tensors, so it is held against the code."""
    mismatch = f"the manifest's Python signature of '{function.name}' does not match its code"
    try:
        signature = _read_call(call)
        pairs = zip(signature.inputs.values(), function.inputs, strict=True)
        fits = all(_fits(spec, info) for spec, info in pairs)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModuleError(f"{mismatch}: {type(error).__name__}: {error}") from error
    if not fits:
        raise ModuleError(mismatch)
    return signature
