"""Runs PyTorch's OpInfo database against eager, and sorts each op and dtype by its verdict.

An entry's samples are compiled as one program. Samples that eager rejects, or that PyTorch cannot
export, are left out; an entry with none left is not exportable. A GPU target is not blamed for
an entry that the CPU refuses too. With --gradients, the program goes through `torch.compile`, and
its backward pass is compared too. With --cuda-tensors, it is traced as if its tensors were on CUDA.
"""

import argparse
import collections
import contextlib
import copy
import fnmatch
import json
import random
import sys
from pathlib import Path

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

import tallow
from conformance.cuda_tensors import tracing_on_cuda
from conformance.devices import TARGETS, use_test_devices
from conformance.isolation import Child, Verdict, judge
from conformance.training import compiled_step, step
from tallow.testing import difference, widen

DTYPES = ("float32", "int64", "bool", "bfloat16")
REQUIRED_SHARE, REQUIRED_GPU_SHARE = 0.8, 0.9
OPS = {op.full_name: op for op in database.op_db}

# Their results are uninitialised memory.
UNINITIALISED = ("empty*", "new_empty*")
# Which of several equal elements these pick is unspecified. The number is the position of `dim`.
TIES = {"topk": 1, "kthvalue": 1, "mode": 0}
# The statistics that these give beside their result have other types on CUDA than on the CPU.
STATISTICS = ("native_layer_norm", "*native_batch_norm*", "_batch_norm_with_update")

# The database reseeds around each random op, which would hide that it draws numbers.
database.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


class Sample:
    """One call of an op, as a function of its tensors."""

    def __init__(self, op, sample):
        self._op = op
        self._leaves, self._structure = pytree.tree_flatten(
            ((sample.input, *sample.args), sample.kwargs), lambda x: isinstance(x, torch.Size)
        )
        self.tensors = [x.detach() for x in self._leaves if isinstance(x, torch.Tensor)]
        state = torch.get_rng_state()
        self.expected = self(copy.deepcopy(self.tensors))
        self._has_values = torch.equal(state, torch.get_rng_state()) and not matches(
            op.full_name, UNINITIALISED
        )

    def __call__(self, tensors, leaves=None):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves or self._leaves]
        args, kwargs = self._structure.unflatten(leaves)
        result = self._op(*args, **kwargs)
        return tuple(result) if isinstance(result, torch.Size) else result

    def difference(self, actual):
        expected = self.expected
        if not self._has_values:
            actual, expected = pytree.tree_map_only(
                torch.Tensor, torch.zeros_like, (actual, expected)
            )
        if self._op.name in TIES:
            actual, expected = self._without_ties(actual), self._without_ties(expected)
        return difference(actual, expected, lambda: self(widen(self.tensors), widen(self._leaves)))

    def _without_ties(self, result):
        """The values, and those to which the indices point."""
        (x, *args), kwargs = self._structure.unflatten(self._leaves)
        dim = next(iter(args[TIES[self._op.name] :]), kwargs.get("dim", -1))
        indices = result[1] if result[1].dim() == x.dim() else result[1].unsqueeze(dim)
        return result[0], x.gather(dim, indices)


class TrainingSample(Sample):
    """Where a result is random or picks among ties, its gradients have no one right value."""

    def __init__(self, op, sample):
        super().__init__(op, sample)
        if not self._has_values or (op.name in TIES and self._has_ties()):
            raise ValueError("its gradients are not determined")
        self._learns = [x.requires_grad for x in self._leaves if isinstance(x, torch.Tensor)]
        step(self, (self.operands(),), {})  # which raises if eager has no backward pass for it

    def _has_ties(self):
        return self.tensors[0].unique().numel() < self.tensors[0].numel()

    def operands(self, convert=copy.deepcopy):
        pairs = zip(convert(self.tensors), self._learns, strict=True)
        return [x.requires_grad_(learns) for x, learns in pairs]

    def precise(self, tensors):
        return self(tensors, widen(self._leaves))


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def draw_samples(op, dtype, limit, seed, gradients=False):
    torch.manual_seed(seed)
    candidates = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    random.Random(seed).shuffle(candidates)
    samples = []
    for candidate in candidates:
        try:
            samples.append((TrainingSample if gradients else Sample)(op, candidate))
        except Exception:  # Eager rejects it.
            continue
        if len(samples) == limit:
            break
    return samples


def check_samples(samples, target):
    def program(tensors):
        return [sample(own) for sample, own in zip(samples, tensors, strict=True)]

    tensors = [copy.deepcopy(sample.tensors) for sample in samples]
    results = tallow.compile(program, (tensors,), target=target)(tensors)
    for sample, result in zip(samples, results, strict=True):
        if fault := sample.difference(result):
            return f"{fault}, for {describe(sample)}"
    return None


def check_gradients(samples, target):
    def program(tensors):
        return [sample(own) for sample, own in zip(samples, tensors, strict=True)]

    def precise(tensors):
        return [sample.precise(own) for sample, own in zip(samples, tensors, strict=True)]

    def operands(*convert):
        return ([sample.operands(*convert) for sample in samples],)

    actual, expected = compiled_step(program, operands, target), step(program, operands(), {})
    fault = difference(actual, expected, lambda: step(precise, operands(widen), {}))
    return fault and f"{fault}, among {[describe(sample) for sample in samples]}"


def describe(sample):
    shapes = pytree.tree_map_only(
        torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", sample._leaves
    )
    return sample._structure.unflatten(shapes)


def judge_samples(samples, target):
    check = check_gradients if isinstance(samples[0], TrainingSample) else check_samples
    verdict, reason = judge(check, samples, target)
    if verdict is not Verdict.NOT_EXPORTABLE or len(samples) == 1:
        return verdict, reason
    alone = [judge(check, [sample], target) for sample in samples]
    order = Verdict.CRASH, Verdict.WRONG, Verdict.REFUSED, Verdict.PASS, Verdict.NOT_EXPORTABLE
    return min(alone, key=lambda outcome: order.index(outcome[0]))


def first_result(op):
    twin = copy.copy(op)
    twin.op = lambda *args, **kwargs: op(*args, **kwargs)[0]
    return twin


def judge_entry(name, dtype, limit, seed, target="cpu", gradients=False, on_cuda=False):
    op = first_result(OPS[name]) if on_cuda and matches(name, STATISTICS) else OPS[name]
    samples = draw_samples(op, getattr(torch, dtype), limit, seed, gradients)
    if not samples:
        return Verdict.NOT_EXPORTABLE, "no samples"
    with tracing_on_cuda() if on_cuda else contextlib.nullcontext():
        verdict, reason = judge_samples(samples, target)
    is_gpu_refusal = verdict is Verdict.REFUSED and (on_cuda or target != "cpu")
    if is_gpu_refusal and judge_samples(samples, "cpu")[0] is Verdict.REFUSED:
        return Verdict.NOT_ON_CPU, reason
    return verdict, reason


def entries(patterns=("*",), dtypes=DTYPES, gradients=False):
    def supported(op):
        return op.supported_backward_dtypes("cpu") if gradients else op.supported_dtypes("cpu")

    return [
        (name, dtype)
        for name, op in OPS.items()
        for dtype in dtypes
        if matches(name, patterns) and getattr(torch, dtype) in supported(op)
    ]


def run(chosen, limit, seed, target="cpu", gradients=False, on_cuda=False):
    """Yields each entry's name, dtype, verdict and reason."""
    with Child("conformance.opinfo") as child:
        for name, dtype in chosen:
            options = limit, seed, target, gradients, on_cuda
            yield name, dtype, *child.run(judge_entry, name, dtype, *options)


def summarise(verdicts, target, on_cuda):
    """Prints a row for each dtype, and says whether all of them meet the project's bar."""
    counts = collections.defaultdict(collections.Counter)
    for (_, dtype), verdict in verdicts.items():
        counts[dtype][verdict] += 1
    on_cpu = target == "cpu" and not on_cuda
    columns = [x for x in Verdict if not (on_cpu and x is Verdict.NOT_ON_CPU)]
    whole = "of exportable" if on_cpu else "of the CPU's"
    print(f"\n{target:10}{''.join(f'{verdict:>16}' for verdict in columns)}{whole:>16}")
    acceptable = True
    for dtype, count in counts.items():
        possible = count.total() - count[Verdict.NOT_EXPORTABLE] - count[Verdict.NOT_ON_CPU]
        share = count[Verdict.PASS] / possible if possible else 1
        print(f"{dtype:10}{''.join(f'{count[verdict]:16}' for verdict in columns)}{share:16.1%}")
        acceptable &= share >= (REQUIRED_SHARE if on_cpu else REQUIRED_GPU_SHARE)
        acceptable &= not count[Verdict.WRONG] + count[Verdict.CRASH]
    return acceptable


def main():
    parser = argparse.ArgumentParser(prog="scripts/conformance", description=__doc__)
    parser.add_argument("ops", nargs="*", default=["*"], help="names, or patterns such as 'fft.*'")
    parser.add_argument("--dtype", nargs="+", default=DTYPES, type=str.lower)
    parser.add_argument("--target", choices=TARGETS, default="cpu", type=str.lower)
    parser.add_argument("--gradients", action="store_true", help="check backward passes")
    parser.add_argument("--cuda-tensors", action="store_true", help="trace CUDA's graphs")
    parser.add_argument("--samples", type=int, default=8, help="for each entry; 0 means all")
    parser.add_argument("--slice", type=int, help="run only this many entries, chosen by the seed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, help="record verdicts here, and resume from it")
    parser.add_argument("--retry", action="store_true", help="rerun recorded failures and refusals")
    options = parser.parse_args()

    for dtype in options.dtype:
        if not isinstance(getattr(torch, dtype, None), torch.dtype):
            parser.error(f"{dtype} is not a dtype")
    chosen = entries(options.ops, options.dtype, options.gradients)
    if not chosen:
        parser.error("no entry matches")
    if options.slice:
        chosen = random.Random(options.seed).sample(chosen, min(options.slice, len(chosen)))
    verdicts, kind = {}, f"{options.target}{' gradients' * options.gradients}"
    kind += " from CUDA" * options.cuda_tensors
    if options.results and options.results.exists():
        rows = map(json.loads, options.results.read_text().splitlines())
        own = (row for row in rows if (row[4:] or ["cpu"]) == [kind])
        verdicts = {(name, dtype): Verdict(verdict) for name, dtype, verdict, *_ in own}
    settled = (Verdict.PASS, Verdict.NOT_EXPORTABLE) if options.retry else tuple(Verdict)
    pending = [entry for entry in chosen if verdicts.get(entry) not in settled]

    use_test_devices()
    route = options.target, options.gradients, options.cuda_tensors
    outcomes = run(pending, options.samples, options.seed, *route)
    for name, dtype, verdict, reason in outcomes:
        verdicts[name, dtype] = verdict
        print(f"{verdict:15}{dtype:11}{name}{reason and ': '}{reason[:400]}", flush=True)
        if options.results:
            with options.results.open("a") as file:
                print(json.dumps([name, dtype, verdict, reason, kind]), file=file)
    verdicts = {entry: verdicts[entry] for entry in chosen}
    sys.exit(0 if summarise(verdicts, options.target, options.cuda_tensors) else 1)
