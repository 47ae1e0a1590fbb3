"""What the check for changed weights and attributes adds to a call, which should be under 2%."""

import statistics

import torch

import tallow
from bench.harness.measure import timed, verify
from bench.workloads import WORKLOADS

_MOST_SHARE = 0.02
_CALLS_PER_ROUND = 50

NAMES = ["minilm", "bert_base", "resnet50"]
COLUMNS = ["call us", "check us", "share", "verdict"]


def measure(name: str, rounds: int) -> list[str]:
    model, inputs = WORKLOADS[name]()
    compiled = tallow.compile(model.eval(), inputs)
    verify(compiled, model, inputs)
    watch = compiled._watch
    assert watch
    checks, calls = [], []
    with torch.inference_mode():
        for _ in range(rounds * _CALLS_PER_ROUND):
            # Each comes after a call, which leaves the caches as cold as they are in use.
            compiled(*inputs)
            calls.append(timed(lambda: compiled(*inputs))[1])
            checks.append(timed(watch.check)[1])
    call, check = statistics.median(calls), statistics.median(checks)
    verdict = "met" if check / call < _MOST_SHARE else "open"
    return [f"{call * 1e6:.0f}", f"{check * 1e6:.0f}", f"{check / call:.1%}", verdict]
