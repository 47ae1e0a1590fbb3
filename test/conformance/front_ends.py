"""Sends programs through torch-mlir's front ends and `tallow-opt`, and runs what comes out.

`opinfo` takes PyTorch's OpInfo samples through torch-mlir's FX importer, and compares with eager.
`onnx` takes the node cases of `onnx.backend.test` through its ONNX front end, and compares with the
outputs that the cases state. A case that torch-mlir cannot import is not exportable.
"""

import argparse
import collections
import copy
import functools
import json
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils import _pytree as pytree

import tallow
from conformance import opinfo
from conformance.isolation import Child, Verdict, judge
from tallow._bindings.abi import BUILD

TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
REQUIRED_SHARE = 0.95


def lower(text, pipeline):
    command = [BUILD / "bin/tallow-opt", f"--pass-pipeline=builtin.module({pipeline})"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode == 1:
        raise tallow.CompileError(done.stderr)
    done.check_returncode()
    return done.stdout


def run_imported(path, importer, pipeline, inputs):
    """Imports a program unless `path` has its IR, and gives its results as a list."""
    if not path.exists():
        path.write_text("")  # It stays empty if the importer fails, or kills the process.
        try:
            path.write_text(importer())
        except Exception as error:
            raise tallow.ExportError(f"{type(error).__name__}: {error}") from error
    if not path.read_text():
        raise tallow.ExportError("torch-mlir cannot import it")
    return pytree.tree_leaves(tallow.compile_mlir(lower(path.read_text(), pipeline))(*inputs))


class Program(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, *tensors):
        given = iter(tensors)
        own = [[next(given) for _ in sample.tensors] for sample in self.samples]
        results = [sample(x) for sample, x in zip(self.samples, own, strict=True)]
        return tuple(x for x in pytree.tree_leaves(results) if x is not None)


def check_samples(name, path, options):
    from torch_mlir import fx

    dtype = getattr(torch, options.dtype)
    samples = opinfo.draw_samples(opinfo.OPS[name], dtype, options.samples, options.seed)
    if not samples:
        raise tallow.ExportError("no samples")
    # IR has no strides: a function's arguments are contiguous.
    tensors = [x.contiguous().clone() for sample in samples for x in sample.tensors]

    def importer():
        return str(fx.export_and_import(Program(samples), *copy.deepcopy(tensors)))

    results = run_imported(path, importer, options.pipeline, tensors)
    # The importer gives the arguments that a program writes to as its first results.
    expected = [x for sample in samples for x in pytree.tree_leaves(sample.expected)]
    given = iter(results[len(results) - sum(x is not None for x in expected) :])
    for sample in samples:
        actual = pytree.tree_map(lambda x: x if x is None else next(given), sample.expected)
        if fault := sample.difference(actual):
            return f"{fault}, for {opinfo.describe(sample)}"
    return None


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return {case.name: case for case in collect_testcases(None)}


def import_onnx(model):
    import onnx
    from torch_mlir import ir, passmanager
    from torch_mlir.dialects import torch as torch_dialect
    from torch_mlir.extras import onnx_importer

    with ir.Context() as context:
        torch_dialect.register_dialect(context)
        info = onnx_importer.ModelInfo(onnx.shape_inference.infer_shapes(model, data_prop=True))
        module = info.create_module(context=context).operation
        onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        front_end = "builtin.module(torch-onnx-to-torch-backend-pipeline)"
        passmanager.PassManager.parse(front_end).run(module)
        text = str(module)
    if 'torch.operator "onnx.' in text:
        raise NotImplementedError("the front end leaves an ONNX op as it is")
    return text


def as_tensor(value):
    try:
        return torch.from_numpy(np.array(value))
    except (TypeError, ValueError) as error:
        raise tallow.ExportError("it has a value that is no tensor of PyTorch's") from error


def check_node(name, path, options):
    case = node_cases()[name]
    inputs, outputs = ([as_tensor(x) for x in values] for values in case.data_sets[0])
    results = run_imported(path, lambda: import_onnx(case.model), options.pipeline, inputs)
    try:
        tolerances = {"rtol": case.rtol, "atol": max(case.atol, 1e-6)}
        torch.testing.assert_close(results, outputs, equal_nan=True, **tolerances)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def case_names(options):
    if options.suite == "onnx":
        return [name for name in node_cases() if opinfo.matches(name, options.cases)]
    return [name for name, _ in opinfo.entries(options.cases, [options.dtype])]


def judge_case(name, path, options):
    return judge(check_node if options.suite == "onnx" else check_samples, name, path, options)


def parse_options():
    parser = argparse.ArgumentParser(prog="scripts/conformance-torch-mlir", description=__doc__)
    parser.add_argument("suite", choices=["opinfo", "onnx"], type=str.lower)
    parser.add_argument("cases", nargs="*", default=["*"], help="names, or patterns like 'fft.*'")
    parser.add_argument("--pipeline", default=TO_LINALG, help="what tallow-opt runs on a module")
    parser.add_argument("--dtype", choices=opinfo.DTYPES, default="float32", type=str.lower)
    parser.add_argument("--samples", type=int, default=4, help="for each OpInfo; 0 means all")
    parser.add_argument("--slice", type=int, help="run only this many cases, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, help="a folder for IR and verdicts, to resume from")
    parser.add_argument("--retry", action="store_true", help="rerun recorded failures and refusals")
    return parser, parser.parse_args()


def sweep(names, folder, options):
    """Gives each name's verdict. The record has a line for each run, and the last one counts."""
    folder /= f"{options.dtype}-{options.samples}-{options.seed}" * (options.suite == "opinfo")
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / f"{options.suite}.jsonl"
    rows = map(json.loads, record.read_text().splitlines()) if record.exists() else ()
    verdicts = {name: Verdict(verdict) for name, verdict, _, by in rows if by == options.pipeline}
    settled = (Verdict.PASS, Verdict.NOT_EXPORTABLE) if options.retry else tuple(Verdict)
    with Child("conformance.front_ends") as child, record.open("a") as file:
        for name in (name for name in names if verdicts.get(name) not in settled):
            path = folder / f"{name}.mlir"
            verdict, reason = child.run(judge_case, name, path, options)
            if verdict is Verdict.CRASH and path.exists() and not path.stat().st_size:
                verdict, reason = Verdict.NOT_EXPORTABLE, "torch-mlir crashed"
            verdicts[name] = verdict
            print(f"{verdict:15}{name}{reason and ': '}{reason[:400]}", flush=True)
            print(json.dumps([name, verdict, reason, options.pipeline]), file=file, flush=True)
    return [verdicts[name] for name in names]


def main():
    parser, options = parse_options()
    names = case_names(options)
    if not names:
        parser.error("no case matches")
    if options.slice:
        names = random.Random(options.seed).sample(names, min(options.slice, len(names)))
    with tempfile.TemporaryDirectory() as scratch:
        count = collections.Counter(sweep(names, options.results or Path(scratch), options))
    imported = count.total() - count[Verdict.NOT_EXPORTABLE]
    share = count[Verdict.PASS] / imported if imported else 1
    print(*(f"{number} {verdict}" for verdict, number in count.most_common()), sep=", ")
    print(f"{share:.1%} of those that torch-mlir imports pass")
    sys.exit(0 if share >= REQUIRED_SHARE and not count[Verdict.CRASH] else 1)
