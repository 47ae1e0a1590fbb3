"""Lowers each op of torch-mlir's dialect in many forms, and compares with eager PyTorch.

The calls are those that OpInfo's samples make, forward and backward, and those of the op tests.
Eager runs each, so it is valid PyTorch. A form is a function that holds that one op. Its sizes are
static or dynamic, and its numbers, flags, dims, modes and dtypes are constants or arguments.
torch-mlir is asked about each form that does not pass.
"""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tallow
from conformance import opinfo
from conformance.front_ends import TO_LINALG
from conformance.isolation import Child, Verdict, judge
from op_calls import Call, Case, Function, cases_of, leaves
from ops.decomposition_cases import FAMILIES
from ops.form_cases import CALLS
from stacks import TORCH_MLIR_OPS, TORCH_MLIR_OPT
from tallow.testing import difference, widen

MOST_ELEMENTS = 4096
ITS_PIPELINE = (
    "--torch-decompose-complex-ops",
    "--canonicalize",
    "--torch-decompose-complex-ops",
    f"--{TO_LINALG}",
)


class Recorder(TorchDispatchMode):
    """Notes each op that runs. Under inference mode that has composite ops, and their parts."""

    def __init__(self, note):
        super().__init__()
        self._note = note

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        self._note(op, args, kwargs)
        with self:
            result = op.decompose(*args, **kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result


def is_plain(x):
    if not torch.is_tensor(x):
        return not isinstance(x, complex | torch.Generator)
    is_dense = x.layout is torch.strided and not x.is_meta and x.dtype is not torch.complex32
    return is_dense and x.numel() <= MOST_ELEMENTS


def outline(x):
    """What tells one kind of call from another: dtypes, ranks, flags, and which options are set."""
    if torch.is_tensor(x):
        return x.dtype, x.dim(), x.numel() > 0
    if isinstance(x, list | tuple):
        return tuple(map(outline, x))
    return (
        min(max(x, -1), 2) if type(x) is int else (x == 0, x < 0, float) if type(x) is float else x
    )


def as_case(name, args, kwargs):
    def plain(x):
        return x.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)

    call = Call(name, *pytree.tree_map_only(torch.Tensor, plain, (args, kwargs)))
    pairs = zip(call.op._schema.arguments, call.operands(), strict=True)
    if any(str(argument.type) == "Tensor" and not torch.is_tensor(x) for argument, x in pairs):
        return None  # PyTorch wraps a number, but IR has another overload for it.
    expected = call.eager(call.operands())
    is_whole = all(x is not None and is_plain(x) for x in leaves(expected))
    return Case(call, call.operands(), expected) if is_whole and leaves(expected) else None


class Corpus:
    """For each op that matches a pattern, one case of each kind."""

    def __init__(self, patterns, dtype):
        self._patterns, self._dtype = patterns, dtype
        self._found = collections.defaultdict(dict)

    def _note(self, op, args, kwargs):
        name = str(op).removesuffix(".default")
        given = pytree.tree_leaves((args, kwargs))
        if name not in TORCH_MLIR_OPS or op._schema.is_mutable or not all(map(is_plain, given)):
            return
        if opinfo.matches(name, self._patterns) and outline(given) not in self._found[name]:
            with contextlib.suppress(RuntimeError, IndexError), torch.inference_mode(False):
                self._found[name][outline(given)] = as_case(name, args, kwargs)

    def add_samples(self, count):
        for name, _ in opinfo.entries(dtypes=[self._dtype]):
            op, dtype = opinfo.OPS[name], getattr(torch, self._dtype)
            for sample in opinfo.draw_samples(op, dtype, count, seed=0):
                with contextlib.suppress(Exception), torch.inference_mode(), Recorder(self._note):
                    sample([x.clone() for x in sample.tensors])
                with contextlib.suppress(Exception):
                    own = [x.clone().requires_grad_(x.is_floating_point()) for x in sample.tensors]
                    total = pytree.tree_leaves(sample(own))[0].sum()
                    with Recorder(self._note):
                        total.backward()
        return self

    def add_written_calls(self):
        written = [x for x in itertools.chain(CALLS, *FAMILIES.values()) if not x.reference]
        chosen = [x for x in written if opinfo.matches(x.name, self._patterns)]
        for case in cases_of(chosen, getattr(torch, self._dtype)):
            self._note(case.call.op, case.operands, {})
        return self

    def cases(self):
        found = {name: list(filter(None, x.values())) for name, x in sorted(self._found.items())}
        return {name: cases for name, cases in found.items() if cases}


def record_cases(patterns, dtype, samples):
    with warnings.catch_warnings(action="ignore"):
        return Corpus(patterns, dtype).add_samples(samples).add_written_calls().cases()


# Which sizes the types leave out.
SIZES = {"static": lambda _: False, "dynamic": lambda _: True, "mixed": lambda size: size % 2}


@dataclasses.dataclass(frozen=True)
class Form:
    operands: str
    results: str
    variables: tuple = ()  # the names of the op's arguments that the function takes too

    def __str__(self):
        return " ".join((self.operands, "to", self.results, *self.variables))


def forms_of(case):
    def can_vary(x):
        return isinstance(x, int | float | torch.dtype)

    pairs = zip(case.call.op._schema.arguments, case.operands, strict=True)
    names = [argument.name for argument, x in pairs if any(map(can_vary, leaves(x)))]
    yield from itertools.starmap(Form, itertools.product(("static", "dynamic"), repeat=2))
    yield Form("mixed", "mixed")
    choices = [(name,) for name in names] + [tuple(names)] * (len(names) > 1)
    for variables, sizes in itertools.product(choices, ("static", "dynamic")):
        yield Form(sizes, sizes, variables)


class FormFunction(Function):
    """Here a dynamic tensor does not show its sizes of 1 either."""

    def __init__(self, pairs):
        super().__init__([], dynamic=False)
        for case, self._form in pairs:
            self._add(case)

    def _is_dynamic(self, size, is_result):
        return SIZES[self._form.results if is_result else self._form.operands](size)

    def _is_variable(self, name):
        return name in self._form.variables


def has_values(case):
    is_random = torch.Tag.nondeterministic_seeded in case.call.op.tags
    stem = case.call.name.removeprefix("aten.")
    return not (is_random or opinfo.matches(stem, opinfo.UNINITIALISED))


def compare(case, actual):
    expected = leaves(case.expected)
    actual = [
        x if torch.is_tensor(y) else type(y)(x) for x, y in zip(actual, expected, strict=True)
    ]
    if not has_values(case):
        actual, expected = pytree.tree_map_only(torch.Tensor, torch.zeros_like, (actual, expected))
    # Their other results pick among ties, or depend on whether the weight learns.
    if case.call.name.split(".")[1] in (*opinfo.TIES, "sort", "embedding_bag"):
        actual, expected = actual[:1], expected[:1]
    return difference(actual, expected, lambda: leaves(case.call.eager(widen(case.operands))))


def check(pairs):
    function = FormFunction(pairs)
    results = iter(leaves(tallow.compile_mlir(function.text())(*function.inputs)))
    faults = [compare(case, [next(results) for _ in leaves(case.expected)]) for case, _ in pairs]
    return next(filter(None, faults), None)


def lower(pair):
    tallow.run_pipeline(FormFunction([pair]).text(), TO_LINALG)


def torch_mlir_lowers(pair):
    command = [TORCH_MLIR_OPT, "--mlir-disable-threading", *ITS_PIPELINE]
    text = FormFunction([pair]).text().encode()
    try:
        return not subprocess.run(command, input=text, capture_output=True, timeout=2).returncode
    except subprocess.TimeoutExpired:  # Some of its decompositions never end.
        return False


def judge_op(pickled_cases, options):
    """A row for each form. Those that lower are compiled as one function, unless that fails."""
    pairs = [(case, form) for case in pickle.loads(pickled_cases) for form in forms_of(case)]
    outcomes = [judge(lower, pair) for pair in pairs]
    lowered = [i for i, (verdict, _) in enumerate(outcomes) if verdict is Verdict.PASS]
    runs = lowered and not options.lower_only
    if runs and judge(check, [pairs[i] for i in lowered])[0] is not Verdict.PASS:
        for i in lowered:
            outcomes[i] = judge(check, [pairs[i]])
    rows = []
    for pair, (verdict, reason) in zip(pairs, outcomes, strict=True):
        is_gap = verdict is not Verdict.PASS and torch_mlir_lowers(pair)
        rows.append((str(pair[0].call), str(pair[1]), verdict, reason, is_gap))
    return Verdict.PASS, rows


def sweep(cases, options):
    with Child("conformance.forms") as child:
        for name, kinds in cases.items():
            # Spread over the kinds, of which the first ones are alike.
            chosen = kinds[:: -(-len(kinds) // options.calls)]
            verdict, rows = child.run(judge_op, pickle.dumps(chosen), options)
            yield from rows if verdict is Verdict.PASS else [(name, "", verdict, rows, False)]


def main():
    parser = argparse.ArgumentParser(prog="scripts/conformance-forms", description=__doc__)
    parser.add_argument(
        "ops", nargs="*", default=["*"], help="names, or patterns like 'aten.conv*'"
    )
    parser.add_argument("--dtype", default="float32", type=str.lower)
    parser.add_argument("--calls", type=int, default=3, help="for each op")
    parser.add_argument("--samples", type=int, default=12, help="of each OpInfo, to record from")
    parser.add_argument("--lower-only", action="store_true", help="do not compile and run")
    parser.add_argument("--results", type=Path, help="write a line of JSON here for each form")
    options = parser.parse_args()
    if not isinstance(getattr(torch, options.dtype, None), torch.dtype):
        parser.error(f"{options.dtype} is not a dtype")
    cases = record_cases(options.ops, options.dtype, options.samples)
    if not cases:
        parser.error("no sample calls such an op")

    rows = []
    for row in sweep(cases, options):
        rows.append(row)
        call, form, verdict, reason, is_gap = row
        if verdict is not Verdict.PASS:
            print(f"{verdict:8}{'(torch-mlir lowers it) ' * is_gap}{call}, {form}: {reason[:300]}")
    if options.results:
        options.results.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    count = collections.Counter(row[2] for row in rows)
    gaps = sum(row[4] for row in rows)
    print(f"{len(rows)} forms of {len(cases)} ops", end=": ")
    print(*(f"{number} {verdict}" for verdict, number in count.most_common()), sep=", ")
    print(f"torch-mlir lowers {gaps} of those that do not pass")
    sys.exit(1 if gaps or count[Verdict.WRONG] or count[Verdict.CRASH] else 0)
