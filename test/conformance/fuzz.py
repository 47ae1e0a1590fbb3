"""Compares seeded random programs and scenarios with eager, and shrinks each one that differs."""

import argparse
import collections
import re
import sys

import tallow
from conformance import scenarios
from conformance.isolation import Child, Verdict, judge
from conformance.programs import generate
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


def shrink(program, fails):
    """A program that `fails`, none of whose simpler forms does."""
    while True:
        candidates = (p for p in dict.fromkeys(program.simpler()) if p != program and p.steps)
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


def judge_scenario(scenario):
    """For one that passes, the reason is the list of the calls that were refused."""
    refusals = []
    verdict, reason = judge(scenarios.play, scenario, refusals)
    return verdict, reason or refusals


def run_scenarios(seeds, tally):
    """As `run`. It counts the calls in `tally`, and those that are refused, by their causes."""
    with Child("conformance.fuzz") as child:
        for count, seed in enumerate(seeds, 1):
            scenario = scenarios.generate(seed)
            verdict, reason = child.run(judge_scenario, scenario)
            tally["calls"] += sum(not isinstance(event, str) for event in scenario.events)
            if verdict is Verdict.PASS:
                tally.update(map(_cause, reason))
            else:
                yield verdict, _report_scenario(child, seed, scenario, verdict)
            if count % ROUND == 0:
                print(f"{count} of {len(seeds)} scenarios", file=sys.stderr, flush=True)


def _cause(refusal):
    found = re.search("layout|shares? memory|traced assuming|was expected", refusal)
    return f"refused ({found[0] if found else refusal})"


def _report_scenario(child, seed, scenario, verdict):
    scenario = shrink(scenario, lambda x: child.run(judge_scenario, x)[0] is verdict)
    return f"scenario {seed}: {verdict}: {child.run(judge_scenario, scenario)[1]}\n{scenario}\n"


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="of each kind")
    parser.add_argument("--seed", type=int, default=0, help="of the first")
    parser.add_argument("--only", choices=("programs", "scenarios"), help="one of the two kinds")
    options = parser.parse_args()

    seeds, tally = range(options.seed, options.seed + options.count), collections.Counter()
    has_failed = False
    for kind, reports in (("programs", run(seeds)), ("scenarios", run_scenarios(seeds, tally))):
        if options.only in (None, kind):
            counts = collections.Counter()
            for verdict, report in reports:
                counts[verdict] += 1
                print(report, flush=True)
            has_failed |= bool(counts.keys() - {Verdict.NOT_EXPORTABLE})
            counts[Verdict.PASS] = options.count - counts.total()
            print(f"{kind}:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    print(", ".join(f"{count} {what}" for what, count in tally.most_common()))
    sys.exit(has_failed)
