"""Walks an ONNX graph, and has the table of ops or a function's body translate each node."""

import contextlib
import functools
import graphlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, defs, helper

from tallow._onnx import ops
from tallow._onnx.model import Model, label_of, nodes_in
from tallow._onnx.ops.control_flow import Stacked
from tallow._onnx.ops.table import MICROSOFT, ML, TRAINING, Subgraph
from tallow._onnx.tensors import CODES, read_sparse_tensor, read_tensor
from tallow._onnx.trace.regions import current_region
from tallow._onnx.trace.sizes import NotConstant, is_static
from tallow._onnx.trace.values import Value
from tallow.errors import CompileError, Error, ModuleError

_MAX_DEPTH = 48  # of functions and graphs within each other
_MAX_LISTED = 10
# The domains, each with its newest opset that the table was written for.
_DOMAINS = {"": 29, MICROSOFT: 1, ML: 5, "ai.onnx.preview": 1, TRAINING: 1}

Opsets = Mapping[str, int]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(x.domain): x.version for x in owner.opset_import}


def _schema(node: Any, opsets: Opsets) -> Any:
    domain = _domain(node.domain)
    is_known = defs.has(node.op_type, opsets[domain], domain)
    return defs.get_schema(node.op_type, opsets[domain], domain) if is_known else None


def _type_proto(x: Any) -> Any:
    if isinstance(x, list):
        return helper.make_sequence_type_proto(_type_proto(x[0] if x else None))
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in x.shape]
    return helper.make_tensor_type_proto(CODES[x.dtype], shape)


def _bound(node: Any, attributes: Mapping[str, Any]) -> Any:
    """A copy of a function's node, with the values that the call gives its attributes."""
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for each in nodes_in([copy]):
        for attribute in [x for x in each.attribute if x.ref_attr_name]:
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                each.attribute.remove(attribute)
    return copy


class Interpreter:
    """A value is a `Value`, a list for a sequence, or None for an optional without an element."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._functions = {
            (_domain(x.domain), x.name, x.overload): x for x in model.proto.functions
        }
        self._labels: list[str] = []  # of the nodes being translated, with the innermost last
        self._blamed: Exception | None = None
        self._weights: dict[int, tuple[Any, dict[str, Value]]] = {}

    def check_ops(self) -> None:
        """Refuses, before any work is done, all the kinds of nodes that have no translation."""
        proto, faults = self._model.proto, {}
        for owner, nodes in [(proto, proto.graph.node), *((x, x.node) for x in proto.functions)]:
            opsets = _opsets(proto) | _opsets(owner)
            for node in nodes_in(nodes):
                key = node.domain, node.op_type
                if key not in faults:
                    faults[key] = (
                        fault := self._fault(node, opsets)
                    ) and f"{label_of(node)}: {fault}"
        if found := list(filter(None, faults.values())):
            more = [f"and {len(found) - _MAX_LISTED} more"] if len(found) > _MAX_LISTED else []
            raise CompileError("\n".join(found[:_MAX_LISTED] + more))

    def _fault(self, node: Any, opsets: Opsets) -> str | None:
        domain = _domain(node.domain)
        if (domain, node.op_type, node.overload) in self._functions:
            return None
        if domain not in _DOMAINS:
            return f"the domain {domain!r} is unknown, or its ops are not supported"
        if domain not in opsets:
            return f"the model names no opset for the domain {domain or 'ai.onnx'!r}"
        newest = _DOMAINS[domain] if domain else min(_DOMAINS[""], defs.onnx_opset_version())
        if opsets[domain] > newest:
            return (
                f"the model has opset {opsets[domain]} of {domain or 'ai.onnx'}, which is too "
                f"new: the newest that is supported is {newest}"
            )
        schema = _schema(node, opsets)
        has_body = schema and (schema.has_function or schema.has_context_dependent_function)
        if has_body or ops.find(domain, node.op_type, opsets[domain]):
            return None
        return f"this op is not supported in opset {opsets[domain]}"

    def run(self, inputs: Mapping[str, Any]) -> list[Any]:
        proto = self._model.proto
        results = self._graph(proto.graph, inputs, ChainMap(), _opsets(proto))
        return [list(x) if isinstance(x, Stacked) else x for x in results]

    def _graph(
        self, graph: Any, inputs: Mapping[str, Any], outer: ChainMap[str, Any], opsets: Opsets
    ) -> list[Any]:
        if id(graph) not in self._weights:  # A loop's body may be walked several times.
            weights = {x.values.name: read_sparse_tensor(x) for x in graph.sparse_initializer}
            weights |= {x.name: self._initializer(x) for x in graph.initializer}
            self._weights[id(graph)] = graph, weights
        scope = outer.new_child({**self._weights[id(graph)][1], **inputs})
        return self._nodes(graph.node, [x.name for x in graph.output], scope, opsets)

    def _initializer(self, tensor: Any) -> Any:
        """One of a type that is not supported is the fault of the first node that reads it."""
        try:
            return read_tensor(self._model.loaded(tensor))
        except CompileError as error:
            return error

    def _nodes(
        self,
        nodes: Sequence[Any],
        outputs: Sequence[str],
        scope: ChainMap[str, Any],
        opsets: Opsets,
    ) -> list[Any]:
        def read(name: str) -> Any:
            if name and name not in scope:
                raise ModuleError(f"the model is damaged: nothing gives the value {name!r}")
            if isinstance(value := scope.get(name), CompileError):
                raise value
            return value

        for node in _in_order(nodes, outputs):
            with self._blaming(node):
                results = self._node(node, list(map(read, node.input)), scope, opsets)
                if missing := [name for name in node.output[len(results) :] if name]:
                    raise CompileError(f"its output {missing[0]!r} is not supported")
            scope.update((name, x) for name, x in zip(node.output, results, strict=False) if name)
        return list(map(read, outputs))

    @contextlib.contextmanager
    def _blaming(self, node: Any) -> Iterator[None]:
        """Names the node in an error, and in the locations of the ops that are recorded."""
        function = current_region().function
        before = function.origin
        self._labels.append(label_of(node))
        frames = "".join(f'File "{x}", line 0, in graph\n' for x in self._labels)
        function.origin = before | {"stack_trace": frames}
        # PyTorch's exporter names a node after its module, as in "/encoder/layer.0/MatMul".
        if module := ".".join(node.name.strip("/").split("/")[:-1]):
            function.origin["nn_module_stack"] = {module: (module, node.op_type)}
        try:
            if len(self._labels) > _MAX_DEPTH:
                raise CompileError(f"graphs and functions nest over {_MAX_DEPTH} deep")
            yield
        except MemoryError:
            raise
        except Exception as error:  # A node can be malformed in any number of ways.
            if error is self._blamed:
                raise
            place = ", within ".join(reversed(dict.fromkeys(self._labels)))
            if isinstance(error, NotConstant):
                self._blamed = NotConstant(f"{place}: {error}", error.inputs)
            elif isinstance(error, Error):
                self._blamed = type(error)(f"{place}: {error}")
            else:
                fault = f"{type(error).__name__}: {error}"
                self._blamed = CompileError(f"{place}: it cannot be compiled ({fault})")
            raise self._blamed from error
        finally:
            self._labels.pop()
            function.origin = before

    def _node(
        self, node: Any, inputs: list[Any], scope: ChainMap[str, Any], opsets: Opsets
    ) -> Sequence[Any]:
        domain = _domain(node.domain)
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return self._call(function, node, inputs, function.attribute_proto, opsets)
        if translation := ops.find(domain, node.op_type, opsets.get(domain, 1)):
            attributes = {x.name: self._attribute(x, scope, opsets) for x in node.attribute}
            results = translation(inputs, attributes, list(node.output))
            if results is not None:
                return results
        if not (schema := _schema(node, opsets)):
            raise CompileError("this op is not supported")
        body = _body(schema, node, inputs, opsets[domain])
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
        return self._call(body, node, inputs, defaults, opsets)

    def _call(
        self, function: Any, node: Any, inputs: list[Any], defaults: Sequence[Any], opsets: Opsets
    ) -> list[Any]:
        attributes = {x.name: x for x in (*defaults, *node.attribute)}
        scope = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        nodes = [_bound(x, attributes) for x in function.node]
        wanted = [y and x for x, y in zip(function.output, node.output, strict=False)]
        return self._nodes(nodes, wanted, ChainMap(scope), {**opsets, **_opsets(function)})

    def _attribute(self, attribute: Any, scope: ChainMap[str, Any], opsets: Opsets) -> Any:
        match attribute.type:
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [x.decode() for x in attribute.strings]
            case AttributeProto.TENSOR:
                return read_tensor(self._model.loaded(attribute.t))
            case AttributeProto.SPARSE_TENSOR:
                return read_sparse_tensor(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                graph = attribute.g
                run = functools.partial(self._graph, graph, outer=scope, opsets=opsets)
                return Subgraph(graph, run)
        return helper.get_attribute_value(attribute)


def _body(schema: Any, node: Any, inputs: Sequence[Any], opset: int) -> Any:
    """The function by which ONNX defines an op."""

    def best(versions: Sequence[int]) -> int:
        return max((x for x in versions if x <= opset), default=min(versions))

    if schema.has_context_dependent_function:
        version = best(schema.context_dependent_function_opset_versions)
        types = [_type_proto(x).SerializeToString() for x in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        data = build(version, node.SerializeToString(), types)
    elif schema.has_function:
        data = schema.get_function_with_opset_version(best(schema.function_opset_versions))
    else:
        data = b""
    if not data and not all(is_static(x.shape) for x in inputs if isinstance(x, Value)):
        raise NotConstant("ONNX defines this op only for sizes that are known while compiling")
    if not data:
        raise CompileError("these inputs and attributes are not supported")
    return onnx.FunctionProto.FromString(data)


def _in_order(nodes: Sequence[Any], outputs: Sequence[str]) -> list[Any]:
    """Those that the outputs need, each after its inputs' nodes. Not all tools sort them."""
    sources = {name: i for i, node in enumerate(nodes) for name in node.output if name}
    sorter, needed = graphlib.TopologicalSorter[int](), dict[int, set[int]]()
    pending = [sources[name] for name in outputs if name in sources]
    while pending:
        if (i := pending.pop()) not in needed:
            inner = list(nodes_in([nodes[i]]))
            graphs = [x.g for node in inner for x in node.attribute if x.HasField("g")]
            own = {name for node in inner[1:] for name in node.output}
            own |= {x.name for graph in graphs for x in (*graph.input, *graph.initializer)}
            read = {name for node in inner[1:] for name in node.input}
            read |= {x.name for graph in graphs for x in graph.output}
            needed[i] = {sources[x] for x in (*nodes[i].input, *(read - own)) if x in sources}
            sorter.add(i, *sorted(needed[i]))
            pending += needed[i]
    if all(before < i for i, earlier in needed.items() for before in earlier):
        return [nodes[i] for i in sorted(needed)]
    try:
        return [nodes[i] for i in sorter.static_order()]
    except graphlib.CycleError as error:
        cycle = label_of(nodes[error.args[1][0]])
        raise ModuleError(f"the model is damaged: {cycle} depends on itself") from None
