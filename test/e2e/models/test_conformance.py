"""Seeded slices of the long checks, and checks of the tools that run them."""

import collections
import os
import random

from conformance import fuzz, opinfo
from conformance.isolation import Child, Verdict
from conformance.programs import generate
from scripts import generate_ops_page
from tallow._bindings.compiler import lowered_ops


def test_all_of_core_aten_is_lowered():
    assert generate_ops_page.core_ops() - lowered_ops() == set()


def test_the_ops_page_is_current():
    stale = generate_ops_page.PAGE.read_text() != generate_ops_page.page()
    assert not stale, "run .venv/bin/python scripts/generate_ops_page.py"


def test_opinfo_slice():
    outcomes = list(opinfo.run(random.Random(0).sample(opinfo.entries(), 100), limit=4, seed=0))
    assert [x for x in outcomes if x[2] in (Verdict.WRONG, Verdict.CRASH)] == []
    assert sum(x[2] is Verdict.PASS for x in outcomes) >= 80


def test_opinfo_gradients_slice():
    chosen = random.Random(0).sample(opinfo.entries(dtypes=["float32"], gradients=True), 25)
    outcomes = list(opinfo.run(chosen, limit=3, seed=0, gradients=True))
    assert [x for x in outcomes if x[2] in (Verdict.WRONG, Verdict.CRASH)] == []
    assert sum(x[2] is Verdict.PASS for x in outcomes) >= 20


def test_random_scenarios():
    tally = collections.Counter()
    assert [text for _, text in fuzz.run_scenarios(range(40), tally)] == []
    assert tally.total() - tally["calls"] < tally["calls"] / 8  # Few calls are refused.


def test_random_programs():
    assert [text for kind, text in fuzz.run(range(200)) if kind is not Verdict.NOT_EXPORTABLE] == []


def test_a_crash_is_a_verdict_and_the_run_goes_on():
    with Child("conformance.opinfo") as child:
        assert child.run(os._exit, 1)[0] is Verdict.CRASH
        assert child.run(opinfo.judge_entry, "neg", "int64", 2, 0) == (Verdict.PASS, "")


def test_shrinking_isolates_the_step_at_fault():
    def fails(program):
        return ".abs()" in program.source()

    program = next(p for p in map(generate, range(100)) if fails(p) and len(p.steps) > 4)
    assert len(fuzz.shrink(program, fails).steps) == 1
