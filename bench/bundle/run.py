"""Checks each compiled case against eager PyTorch on this machine's GPU, and times the large ones.

CUDA cases take CUDA tensors, on a stream that is not the default one. Vulkan cases take CPU
tensors, so their times include the transfers. The exit status is 0 only if some target could run,
and no case failed.
"""

import argparse
import ctypes
import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from tallow._bindings import abi, runtime
from tallow.errors import DeviceError, Error
from tallow.testing import difference, widen

from .cases import CASES, PROBE, Case

ROOT = Path(__file__).resolve().parents[1]
CALLS = 3  # The second builds a CUDA graph, and the third gives it new addresses.
ROUNDS, ROUND_SECONDS = 5, 0.05


def load_system_libraries() -> None:
    """A library that is loaded already answers every later request for its name."""
    for library in (ROOT / "system").iterdir():
        try:
            ctypes.CDLL(library.name)
        except OSError:
            ctypes.CDLL(str(library))


def load(target: str, case: Case, model: torch.nn.Module) -> runtime.Function:
    weights = {name: abi.dense_weight(tensor) for name, tensor in model.state_dict().items()}
    described = abi.describe_weights(weights)
    module = runtime.Module.from_code(ROOT / "code" / target / case.name / "module.so", described)
    return runtime.Function(module, module.names[0])


def varied(case: Case, inputs: Sequence[Tensor], call: int) -> list[Tensor]:
    """Other values in other memory, and other sizes if the case takes them."""
    first, *rest = (x.roll(call, -1) for x in inputs)
    return [first[..., 5 * call :].contiguous() if case.dynamic_shapes else first, *rest]


def find_fault(actual: list[Tensor], model: torch.nn.Module, inputs: list[Tensor]) -> str | None:
    return difference(
        [x.to(inputs[0].device) for x in actual],
        tree_leaves(model(*inputs)),
        lambda: widen(model)(*widen(inputs)),
    )


def time_calls(*functions: Callable[[], Any]) -> list[float]:
    """The median seconds of a call to each, when calls follow each other without waiting."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None

    def seconds(function: Callable[[], Any], calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        wait()
        return (time.perf_counter() - start) / calls

    counts = [int(ROUND_SECONDS / min(seconds(f, 1) for _ in range(CALLS))) + 1 for f in functions]
    rounds = [list(map(seconds, functions, counts)) for _ in range(ROUNDS)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def time_case(
    case: Case, compiled: Callable[[], list[Tensor]], eager: Callable[[], Any], inputs: list[Tensor]
) -> tuple[str, float]:
    """Describes the times, and gives the compiled case's speed as a share of its peer's."""
    if case.peer == "eager":
        own, other = time_calls(compiled, eager)
        return f"{own * 1e3:.3f} ms, against {other * 1e3:.3f} ms for eager", other / own
    moved = sum(x.nbytes for x in (*inputs, *compiled()))
    source, target = torch.ones(2, moved // 2, dtype=torch.uint8, device=inputs[0].device)
    own, other = time_calls(compiled, lambda: target.copy_(source))
    return (
        f"{moved / own / 1e9:.0f} GB/s, against {moved / other / 1e9:.0f} for a copy",
        other / own,
    )


def run_case(function: runtime.Function, case: Case, model: torch.nn.Module, inputs: Any) -> str:
    """Raises an AssertionError if a result is wrong."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    own_device = device if function.takes_cuda else torch.device("cpu")
    model.to(device)
    kept = []  # so that no call gets the addresses of the one before
    for call in range(CALLS):
        given = varied(case, [x.to(device) for x in inputs], call)
        own = [x.to(own_device) for x in given]
        kept.append((own, actual := function(own)))
        if fault := find_fault(actual, model, given):
            raise AssertionError(f"in call {call + 1}, {fault}")
    if not case.peer:
        return "ok"
    times, share = time_case(case, lambda: function(own), lambda: model(*given), given)
    has_goal = case.goal and own_device.type == "cuda"
    verdict = f", and the H100's goal is {case.goal:.0%}" if has_goal else ""
    return f"ok: {times}. That is {share:.0%} of the speed{verdict}."


def run_target(target: str, cases: list[Case]) -> list[bool]:
    """Says of each case whether it passed. There are none if the target cannot run here."""
    try:
        print(f"{target} on {load(target, PROBE, PROBE.build()[0]).module.device_name()}:")
    except DeviceError as error:
        print(f"{target} cannot run here: {error}")
        return []
    passes = []
    for case in cases:
        model, inputs = case.build()
        try:
            outcome, passed = run_case(load(target, case, model), case, model, inputs), True
        except (AssertionError, Error, MemoryError, RuntimeError) as error:
            outcome, passed = f"FAILED: {error}", False
        print(f"  {case.name:18}{outcome}", flush=True)
        passes.append(passed)
    return passes


def main() -> None:
    contents = json.loads((ROOT / "contents.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    for name, choices in contents.items():
        parser.add_argument(
            f"--{name}", nargs="+", type=str.lower, choices=choices, default=choices
        )
    options = parser.parse_args()
    load_system_libraries()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # Eager is the reference, so f32 must mean f32.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if torch.cuda.is_available():
        torch.cuda.set_stream(torch.cuda.Stream())
    print(f"PyTorch {torch.__version__} on the {'GPU' if torch.cuda.is_available() else 'CPU'}")
    cases = [CASES[name] for name in options.cases]
    passes = [passed for target in options.targets for passed in run_target(target, cases)]
    print(f"{sum(passes)} of {len(passes)} passed.")
    raise SystemExit(0 if passes and all(passes) else 1)
