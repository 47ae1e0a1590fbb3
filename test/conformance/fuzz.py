"""Compares seeded random programs with eager, and shrinks each one that differs."""

import argparse
import sys
from dataclasses import replace

import tallow
from conformance.isolation import Child, Verdict, judge
from conformance.programs import Program, generate
from tallow.testing import difference, widen

BATCH = 20  # programs in one compile
ROUND = 500  # programs between two reports of progress


def check_programs(programs):
    functions = [program.function() for program in programs]

    def together(arguments):
        return [function(*own) for function, own in zip(functions, arguments, strict=True)]

    def observe(function, convert=lambda arguments: arguments):
        arguments = convert([program.arguments() for program in programs])
        return {"returned": function(arguments), "arguments": arguments}

    compiled = tallow.compile(together, ([program.arguments() for program in programs],))
    return difference(observe(compiled), observe(together), lambda: observe(together, widen))


def judge_programs(programs):
    return judge(check_programs, programs)


def simpler(program):
    """Yields programs that are one change smaller. Not all of them are valid."""
    inputs, steps = program.inputs, program.steps
    for i in reversed(range(len(steps))):
        before, step, after = steps[:i], steps[i], steps[i + 1 :]
        for operand in dict.fromkeys(step.operands):
            rewired = [
                replace(s, fields=tuple((k, operand if v == step.name else v) for k, v in s.fields))
                for s in after
            ]
            yield Program(inputs, (*before, *rewired))
    for i, x in enumerate(inputs):
        yield Program(inputs[:i] + inputs[i + 1 :], steps)
        for change in ({"layout": "dense"}, {"special": False}, {"dtype": "float32"}):
            yield Program((*inputs[:i], replace(x, **change), *inputs[i + 1 :]), steps)
    for size in sorted({size for x in inputs for size in x.shape if size > 2}, reverse=True):
        shapes = [tuple((n + 1) // 2 if n == size else n for n in x.shape) for x in inputs]
        halved = (replace(x, shape=shape) for x, shape in zip(inputs, shapes, strict=True))
        yield Program(tuple(halved), steps)


def shrink(program, fails):
    """A program that `fails`, none of whose simpler forms does."""
    while True:
        candidates = (p for p in dict.fromkeys(simpler(program)) if p != program and p.steps)
        smaller = next((p for p in candidates if p.trial() and fails(p)), None)
        if smaller is None:
            return program
        program = smaller


def _failing(child, seeds, programs):
    verdict, _ = child.run(judge_programs, programs)
    if verdict is Verdict.PASS:
        return []
    if len(programs) == 1:
        return [(seeds[0], programs[0], verdict)]
    half = len(programs) // 2
    found = _failing(child, seeds[:half], programs[:half])
    found += _failing(child, seeds[half:], programs[half:])
    return found or [(seeds, None, verdict)]


def run(seeds):
    """Yields the verdict on each program that does not pass, and a report."""
    with Child("conformance.fuzz") as child:
        for start in range(0, len(seeds), ROUND):
            programs = {seed: generate(seed) for seed in seeds[start : start + ROUND]}
            # One write sends a whole batch through a second trace, so writers go together.
            order = sorted(programs, key=lambda seed: "_(" in programs[seed].source())
            for batch in (order[i : i + BATCH] for i in range(0, len(order), BATCH)):
                for seed, program, verdict in _failing(child, batch, [programs[s] for s in batch]):
                    yield verdict, _report(child, seed, program, verdict)
            print(f"{start + len(programs)} of {len(seeds)} programs", file=sys.stderr, flush=True)


def _report(child, seed, program, verdict):
    if program is None:
        return f"seeds {seed}: {verdict}, but only when they are compiled together"
    if verdict is not Verdict.NOT_EXPORTABLE:
        program = shrink(program, lambda p: child.run(judge_programs, [p])[0] is verdict)
    _, reason = child.run(judge_programs, [program])
    return f"seed {seed}: {verdict}: {reason}\n{program}\n"


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    options = parser.parse_args()

    verdicts = []
    for verdict, report in run(range(options.seed, options.seed + options.count)):
        verdicts.append(verdict)
        print(report, flush=True)
    counts = {verdict: verdicts.count(verdict) for verdict in Verdict}
    counts[Verdict.PASS] = options.count - len(verdicts)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    sys.exit(0 if set(verdicts) <= {Verdict.NOT_EXPORTABLE} else 1)
