"""Tallow beside eager and the other compilers, and beside the machine's roofline."""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from bench.harness import chart, report
from bench.harness.backends import PEERS
from bench.harness.measure import cpu_model, install_extra, installed_version
from bench.harness.results import Results
from bench.harness.runner import Plan, Runner
from bench.harness.worker import WorkerError
from bench.workloads import WORKLOADS

NAMES = list(WORKLOADS)

_ROOT = Path(__file__).resolve().parents[2]
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tallow-bench")
_PACKAGES = "torch", "onnxruntime", "openvino", "iree-base-compiler"
_ROUNDS = 15


def _peers(text: str) -> list[str]:
    names = set(re.findall(r"[^,\s]+", text.lower())) - {"none"}
    if not names <= {"all", *PEERS}:
        raise argparse.ArgumentTypeError(f"the choices are all, none, {', '.join(PEERS)}")
    return [peer for peer in PEERS if names & {peer, "all"}]


def add_options(parser: argparse.ArgumentParser) -> None:
    shared = "The two quantized suites take all but --peers, --torch-compile and --resume."
    add = parser.add_argument_group("the speed and models suites", shared).add_argument
    usual = ",".join(name for name, peer in PEERS.items() if not peer.is_optional)
    add(
        "--peers",
        type=_peers,
        default=_peers(usual),
        help=f"all, none, or some; by default {usual}",
    )
    add("--cache", type=Path, default=_CACHE, help="for the peers' files and logs: %(default)s")
    add("--cold", action="store_true", help="compile again for the peers, and time that")
    add("--torch-compile", action="store_true", help="the same for Inductor alone")
    add("--compile-limit", type=float, default=900, metavar="SECONDS", help="by default 900")
    add("--compile-only", action="store_true", help="fill the cache, and time nothing")
    add(
        "--results",
        type=Path,
        default=_ROOT / "build" / "bench.json",
        metavar="FILE",
        help="a run of some workloads replaces only theirs; the chart goes beside it: %(default)s",
    )
    add("--resume", action="store_true", help="skip the workloads that have results")
    add("--report", action="store_true", help="run nothing, and show the results that there are")
    add("--publish", action="store_true", help="also write the tables and the chart into docs/")


def _earlier_results(options: argparse.Namespace) -> Results:
    """Those that this run adds to. Figures from another machine or version are not kept."""
    if options.report:
        return Results.load(options.results)
    versions = {name: version for name in _PACKAGES if (version := installed_version(name))}
    results = Results(cpu_model(), options.threads, versions)
    if (options.names or options.resume) and options.results.exists():
        old = Results.load(options.results)
        if (old.cpu, old.threads, old.versions) == (results.cpu, results.threads, versions):
            return old
    return results


def _show(results: Results, options: argparse.Namespace) -> None:
    tables, drawing = report.markdown(results), chart.svg(results)
    path = options.results.with_suffix(".svg")
    path.write_text(drawing)
    print(f"{tables}\n\n{report.verdicts(report.targets(results))}\n\nThe chart is in {path}")
    if options.publish:
        report.publish("--publish", tables, "speed.svg", drawing)


def collect(
    names: list[str], options: argparse.Namespace, order: list[str], forms: list[str]
) -> tuple[Results, int]:
    """Also gives the exit status, which is 1 if Tallow failed on a workload."""
    if {"onnxruntime", "openvino", "iree"} & set(options.peers) and not options.report:
        install_extra("bench")  # If this fails, the peers are shown as not installed.
    try:
        results = _earlier_results(options)
    except ValueError as error:
        sys.exit(str(error))
    cold = options.peers if options.cold else ["inductor"] * options.torch_compile
    peers = [peer for peer in PEERS if peer in options.peers + cold]
    rounds, cache = options.rounds or _ROUNDS, options.cache.resolve()
    plan = Plan(options.threads, rounds, peers, cold, cache, options.compile_limit, forms)
    for number in (signal.SIGTERM, signal.SIGHUP):  # Or stopped workers would be left behind.
        signal.signal(number, signal.default_int_handler)
    status = 0
    for name in names:
        if options.report or (options.resume and name in results.workloads):
            continue
        try:
            with Runner(name, plan) as runner:
                if options.compile_only:
                    runner.prepare_peers()
                    continue
                results.workloads[name] = runner.run()
        except WorkerError as error:
            print(f"{name}: FAILED: {error}", flush=True)
            results.workloads.pop(name, None)
            status = 1
        results.workloads = {x: results.workloads[x] for x in order if x in results.workloads}
        results.save(options.results)
    return results, status


def run(names: list[str], options: argparse.Namespace) -> int:
    results, status = collect(names, options, NAMES, ["tallow"])
    if results.workloads and not options.compile_only:
        _show(results, options)
    return status
