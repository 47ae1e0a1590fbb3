"""Times a case against its peer, in turns, and tunes it."""

import collections
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.bundle.remote import checks
from bench.bundle.remote.cases import DECODING_GOAL, Case, Peer
from bench.bundle.remote.jobs import WrongError
from bench.bundle.remote.programs import Code, peer_device
from tallow._bindings import abi, runtime
from tallow._bindings.profile import ProfiledFunction
from tallow._bindings.tuning import Call
from tallow_runtime.generator import Generator

CONFIG_LINE = "config | {} | {} | {} | {}"  # the chip, the class, the config and the device
_WARM_UPS, _ROUNDS, _ROUND_SECONDS = 3, 5, 0.05
_LISTED_KERNELS = 6
_MOST_COPIED_BYTES = 1 << 30
# Inductor gets CUDA graphs, as Tallow has them, and picks among its kernels while it is alone.
_INDUCTOR: dict[str, Any] = {"triton.cudagraphs": True, "autotune_local_cache": False}


def _seconds(function: Callable[[], Any], calls: int) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    wait()
    return (time.perf_counter() - start) / calls


def time_calls(*functions: Callable[[], Any]) -> list[float]:
    """The median seconds of a call to each, when calls follow each other without waiting."""
    least = [min(_seconds(f, 1) for _ in range(_WARM_UPS)) for f in functions]
    counts = [int(_ROUND_SECONDS / seconds) + 1 for seconds in least]
    rounds = [list(map(_seconds, functions, counts)) for _ in range(_ROUNDS)]
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def kernel_seconds(module: runtime.Module, inputs: Sequence[Tensor]) -> collections.Counter[str]:
    """By the device's clock, for each kernel: the least of a few calls."""
    function = ProfiledFunction(module, module.names[0], runtime.Context(module))
    given = checks.placed(function, inputs)
    for _ in range(_WARM_UPS):
        function(given)
    totals: Any = collections.Counter()
    for i, launch in enumerate(function.launches):
        totals[abi.decode_name(launch.kernel)] += min(x[i].seconds for _, x in function.calls)
    return collections.Counter(totals)


def _copy_of(moved_bytes: int) -> Callable[[], Any]:
    source, target = torch.ones(2, moved_bytes // 32 * 16, dtype=torch.uint8, device=peer_device())
    return lambda: target.copy_(source)


def _inductor(model: Any, inputs: Sequence[Tensor]) -> Callable[[], Any]:
    return functools.partial(torch.compile(model, dynamic=False, options=_INDUCTOR), *inputs)


def warm_inductor(case: Case, *, is_toy: bool) -> str:
    """Fills its cache, so that the job that has the GPU to itself is short."""
    start = time.monotonic()
    _inductor(*case.build(peer_device(), is_toy=is_toy))()
    return f"compiled in {time.monotonic() - start:.0f} s"


def _verdict(share: float, peer: str, goal: float | None, code: Code) -> str:
    """Goals are those of CUDA on an H100, and are judged only if both sides ran on a GPU."""
    text = f"{share:.0%} of {peer}"
    if goal is None or code.target.api != "cuda":
        return text
    outcome = "met" if share >= goal else "MISSED"
    return f"{text} (target {goal:.0%}: {outcome if torch.cuda.is_available() else 'no GPU'})"


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f} us"


def _time_modules(
    code: Code, modules: list[runtime.Module], inputs: Sequence[Tensor], *peers: Callable[[], Any]
) -> list[float]:
    """Where a call copies its tensors from the host and back, only its kernels count."""
    if not code.takes_gpu_tensors:
        own = [float(sum(kernel_seconds(x, inputs).values())) for x in modules]
        return own + time_calls(*peers)
    functions = map(checks.function_of, modules)
    return time_calls(*(functools.partial(f, checks.placed(f, inputs)) for f in functions), *peers)


def time_model(code: Code, case: Case, *, is_toy: bool, has_inductor: bool) -> str:
    model, inputs = case.build(peer_device(), is_toy=is_toy)
    module = code.load(code.weights(model))
    fault = checks.find_fault(checks.function_of(module), case, model, inputs)

    eager = functools.partial(model, *inputs)
    peers: dict[str, Callable[[], Any]] = {Peer.EAGER: eager}
    if case.peer == Peer.COPY:
        peers = {case.peer: _copy_of(sum(x.nbytes for x in (*inputs, eager())))} | peers
    elif case.peer == Peer.INDUCTOR:
        peers = {case.peer: _inductor(model, inputs)} | peers if has_inductor else peers
    else:
        peers = {str(case.peer): eager}
    own, *others = _time_modules(code, [module], inputs, *peers.values())
    shares = [
        f"{_verdict(other / own, peer, case.goal if peer == case.peer else None, code)}, "
        f"which takes {_microseconds(other)}"
        for peer, other in zip(peers, others, strict=True)
    ]
    scope = "" if code.takes_gpu_tensors else " in kernels"
    kernels = kernel_seconds(module, inputs).most_common(_LISTED_KERNELS)
    listed = ", ".join(f"{name} {_microseconds(seconds)}" for name, seconds in kernels)
    text = f"{_microseconds(own)}{scope}, {'; '.join(shares)}\nkernels: {listed}"
    if fault:
        raise WrongError(f"{fault}\nIt took {text}")
    return text


def _token_seconds(code: Code, module: runtime.Module) -> float:
    """The difference of a long generation and a short one leaves the prompt out."""
    generator, prompt = Generator(module, runtime.thread_count), code.data["prompt"]
    room: int = generator.max_length - prompt.shape[1]

    def seconds(count: int) -> float:
        generate = functools.partial(checks.generate, generator, prompt, count)
        return min(_seconds(generate, 1) for _ in range(_WARM_UPS))

    short = room // 8
    return (seconds(room) - seconds(short)) / (room - short)


def time_decoding(code: Code) -> str:
    weights = code.weights()
    own = _token_seconds(code, code.load(weights))
    read = sum(x.nbytes for x in weights.tensors.values())
    copied = min(read, _MOST_COPIED_BYTES)
    bandwidth = copied / time_calls(_copy_of(copied))[0]
    share = _verdict(read / own / bandwidth, Peer.COPY, DECODING_GOAL, code)
    return (
        f"{_microseconds(own)} a token, {share}, which moves {bandwidth / 1e9:,.0f} GB/s\n"
        f"{1 / own:,.0f} tokens a second, from {read / 1e6:,.0f} MB of weights"
    )


def tune_case(code: Code, case: Case | None, deadline: float, *, is_toy: bool) -> str:
    """Without a case it is a generator. Configs are listed only if the whole has gained."""
    model, inputs = case.build(peer_device(), is_toy=is_toy) if case else (None, ())
    weights = code.weights(model)
    calls = [Call.of(None, inputs)] if case else [Call(*x) for x in code.data["calls"]]
    # The tuner compiles once before its budget begins, and the winners are compiled and judged.
    seconds = 0.6 * (deadline - time.monotonic() - 3 * code.compile_seconds)
    if seconds <= 0:
        return "too little time was left to search"
    report, tuned = code.tune(weights, calls, seconds)
    text = f"tried {report.tried} configs, of which {report.differing} gave other results"
    if not tuned:
        return f"{text}, and kept the defaults"
    modules = [code.load(weights), tuned]
    if case:
        if fault := checks.find_fault(checks.function_of(tuned), case, model, inputs):
            raise WrongError(f"with the configs {report.changes}: {fault}")
        before, after = _time_modules(code, modules, inputs)
    else:
        before, after = (_token_seconds(code, module) for module in modules)
    text += f"; {report.changed} changed, from {_microseconds(before)} to {_microseconds(after)}"
    gains = report.changes if after < before else []
    return "\n".join([text, *(CONFIG_LINE.format(*x, tuned.device_name()) for x in gains)])
