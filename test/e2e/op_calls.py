"""Calls of single ops, which run in eager PyTorch and are written as IR that holds that very op."""

import dataclasses
import re
import struct
import warnings

import torch
from torch.utils._pytree import tree_map, tree_map_only

import tallow
from lowerings import sample
from tallow.importer.emit.syntax import CODES, type_of
from tallow.testing import difference, widen


@dataclasses.dataclass(frozen=True)
class Operand:
    """A tensor in the dtype of the test. A static one keeps its sizes under dynamic shapes."""

    shape: tuple
    make: object = sample
    is_static: bool = False


def f(*shape, static=False):
    return Operand(shape, is_static=static)


def chances(*shape):
    return Operand(shape, lambda *shape, dtype: (torch.rand(shape) * 0.9 + 0.05).to(dtype))


def distinct(*shape):
    def make(*shape, dtype):
        return torch.randperm(torch.Size(shape).numel()).view(shape).to(dtype)

    return Operand(shape, make)


@dataclasses.dataclass
class Call:
    """`aten.softmax.int(x, 1)` is one. A `reference` stands in for an op that PyTorch lacks."""

    name: str
    args: tuple
    kwargs: dict
    reference: object = None

    def __str__(self):
        return f"{self.name}{tree_map_only(Operand | torch.Tensor, lambda x: x.shape, self.args)}"

    @property
    def op(self):
        space, packet, *overload = self.name.split(".")
        return getattr(getattr(getattr(torch.ops, space), packet), *overload or ["default"])

    def operands(self):
        if self.reference:
            return list(self.args)
        rest = self.op._schema.arguments[len(self.args) :]
        return [*self.args, *(self.kwargs.get(a.name, _default(a)) for a in rest)]

    def eager(self, operands):
        operands = tree_map_only(torch.Tensor, torch.clone, operands)
        if self.reference:
            return self.reference(*operands)
        named = list(zip(self.op._schema.arguments, operands, strict=True))
        keywords = {a.name: x for a, x in named if a.kwarg_only}
        with warnings.catch_warnings(action="ignore"):
            return self.op(*(x for a, x in named if not a.kwarg_only), **keywords)


def _default(argument):
    is_repeated = isinstance(argument.default_value, int) and argument.N
    return [argument.default_value] * argument.N if is_repeated else argument.default_value


class _Namespace:
    def __init__(self, name):
        self._name = name

    def __getattr__(self, part):
        return _Namespace(f"{self._name}.{part}")

    def __call__(self, *args, reference=None, **kwargs):
        return Call(self._name, args, kwargs, reference)


aten, prims, quantized_decomposed, torchvision, valsem, onnx = map(
    _Namespace, "aten prims quantized_decomposed torchvision valsem onnx".split()
)


@dataclasses.dataclass
class Case:
    """A call with tensors for its operands, and what eager gives."""

    call: Call
    operands: list
    expected: object


def cases_of(calls, dtype, fill=None):
    """Those that eager accepts. `fill` takes the place of `sample`."""

    def tensor(x):
        return (fill if fill and x.make is sample else x.make)(*x.shape, dtype=dtype)

    cases = []
    for call in calls:
        operands = tree_map_only(Operand, tensor, call.operands())
        try:
            cases.append(Case(call, operands, call.eager(operands)))
        except (RuntimeError, IndexError, TypeError, AssertionError):
            if dtype == torch.float32 and not fill:
                raise
    return cases


class Function:
    """The IR of some cases. Under dynamic shapes only the sizes of 1 are in the types."""

    def __init__(self, cases, dynamic):
        self.inputs = []
        self._dynamic = dynamic
        self._parameters, self._lines, self._results = [], [], []
        for case in cases:
            self._add(case)

    def text(self, name="main"):
        names, types = (", ".join(column) for column in zip(*self._results, strict=True))
        body = "\n".join(self._lines)
        head = f"func.func @{name}({', '.join(self._parameters)}) -> ({types})"
        return f"{head} {{\n{body}\nreturn {names} : {types}\n}}\n"

    def _is_dynamic(self, size, is_result):
        return self._dynamic and size != 1

    def _is_variable(self, name):
        """Whether the numbers in the op's argument of that name are the function's arguments."""
        return False

    def _type(self, x, is_static=False, is_result=False):
        if not isinstance(x, torch.Tensor):
            return "!torch.none" if x is None else f"!torch.{type(x).__name__}"
        sizes = (
            str(n) if is_static or not self._is_dynamic(n, is_result) else "?" for n in x.shape
        )
        return re.sub(r"\[.*\]", f"[{','.join(sizes)}]", type_of(x))

    def _emit(self, text, *types):
        names = [f"%v{len(self._lines)}_{i}" for i in range(len(types))]
        self._lines.append(f"{', '.join(names)} = torch.{text}")
        return list(zip(names, types, strict=True))

    def _apply(self, op, operands, *types):
        names, given = (", ".join(x[i] for x in operands) for i in range(2))
        given = f"({given})" if op == "prim.ListConstruct" else given
        return self._emit(f"{op} {names} : {given} -> {', '.join(types)}", *types)

    def _parameter(self, x, is_static=False):
        self.inputs.append(x)
        value = f"%x{len(self.inputs)}", self._type(x, is_static)
        self._parameters.append(": ".join(value))
        return value

    def _operand(self, x, written, wanted, name):
        if isinstance(x, torch.Tensor):
            return self._parameter(x, getattr(written, "is_static", False))
        if isinstance(x, list | tuple):
            element = next(v for k, v in _ELEMENTS.items() if f"List[{k}" in wanted)
            parts = [self._operand(y, z, element, name) for y, z in zip(x, written, strict=True)]
            return self._apply("prim.ListConstruct", parts, f"!torch.list<{element}>")[0]
        if isinstance(x, torch.device):
            return self._emit(f'constant.device "{x}"', "!torch.Device")[0]
        is_variable = isinstance(x, int | float | torch.dtype) and self._is_variable(name)
        x = CODES[x] if isinstance(x, torch.dtype | torch.layout | torch.memory_format) else x
        x = float(x) if x is not None and wanted in ("float", "Optional[float]") else x
        if is_variable:
            return self._parameter(x)
        kind = self._type(x)
        return self._emit(f"constant.{kind.removeprefix('!torch.')} {_literal(x)}", kind)[0]

    def _add(self, case):
        call, expected = case.call, case.expected
        wanted = names = [""] * len(case.operands)
        if not call.reference:
            wanted = [str(argument.type) for argument in call.op._schema.arguments]
            names = [argument.name for argument in call.op._schema.arguments]
        given = zip(case.operands, call.operands(), wanted, names, strict=True)
        operands = [self._operand(*x) for x in given]
        types = [self._type(x, is_result=True) for x in leaves(expected)]
        if call.reference or not str(call.op._schema.returns[0].type).startswith("List"):
            self._results += self._apply(call.name, operands, *types)
            return
        element = "vtensor" if isinstance(expected[0], torch.Tensor) else "int"
        packed = self._apply(call.name, operands, f"!torch.list<{element}>")
        self._results += self._apply("prim.ListUnpack", packed, *types)


_ELEMENTS = {"Optional": "optional<vtensor>", "Tensor": "vtensor", "float": "float"}
_ELEMENTS |= {"bool": "bool", "": "int"}


def _literal(x):
    if isinstance(x, float):
        return f"0x{struct.pack('>d', x).hex()}"
    return "" if x is None else f'"{x}"' if isinstance(x, str) else str(x).lower()


def leaves(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def run_cases(cases, *, dynamic, pipeline="", target="cpu"):
    """Compiles the cases as one function, after `pipeline`, and gives each one's results."""
    function = Function(cases, dynamic)
    compiled = tallow.compile_mlir(tallow.run_pipeline(function.text(), pipeline), target=target)
    results = iter(leaves(compiled(*function.inputs)))
    return [[next(results) for _ in leaves(case.expected)] for case in cases]


def check_cases(cases, **options):
    faults = []
    for case, actual in zip(cases, run_cases(cases, **options), strict=True):
        numbers = tree_map(
            lambda x, y: x if torch.is_tensor(y) else type(y)(x), actual, leaves(case.expected)
        )
        precise = lambda case=case: leaves(case.call.eager(widen(case.operands)))  # noqa: E731
        if fault := difference(numbers, leaves(case.expected), precise):
            faults.append(f"{case.call}: {fault}")
    assert not faults, "\n".join(faults)
