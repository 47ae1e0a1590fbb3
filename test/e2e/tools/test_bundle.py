"""The archive that scripts/bundle builds, run by itself on the mock driver and on lavapipe."""

import os
import re
import subprocess
import sys
import tarfile

import pytest
import torch

from bench.bundle import __main__ as builder
from bench.bundle import run
from bench.bundle.cases import CASES, Case, fused, on_random


def build(folder, monkeypatch, *options):
    monkeypatch.setattr(sys, "argv", ["bundle", "-o", str(folder / "bundle.tar.gz"), *options])
    builder.main()
    with tarfile.open(folder / "bundle.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / builder.NAME


def run_alone(bundle, *options, **environment):
    """The bundle's own packages come ahead of any that are installed."""
    command = [sys.executable, "-E", bundle, *options]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.usefixtures("mock_driver")
def test_it_checks_each_target_and_names_one_that_cannot_run(tmp_path, monkeypatch):
    bundle = build(tmp_path, monkeypatch, "--cases", "convolutions_f32")
    assert not list(bundle.rglob("libTallow.so*"))
    done = run_alone(bundle, MOCK_CUDA_CAPABILITY="86")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(
        r"sm_80 on Mock GPU:\s+convolutions_f32 +ok\n"
        r"sm_90a cannot run here: .* sm_90a, but Mock GPU is sm_86\n"
        r"vulkan on .*:\s+convolutions_f32 +ok\n2 of 2 passed",
        done.stdout,
    )


@pytest.mark.usefixtures("mock_driver")
@pytest.mark.parametrize(("peer", "figure"), [("eager", "ms for eager"), ("copy", "for a copy")])
def test_it_times_a_right_case_and_fails_a_wrong_one(tmp_path, monkeypatch, capsys, peer, figure):
    right = Case("case", on_random(fused, (4, 8), (4, 8)), peer=peer)
    wrong = Case("case", on_random(torch.add, (4, 8), (4, 8)), peer=peer)
    for case in (run.PROBE, right):
        builder.compile_case(case, ["sm_80"], tmp_path)
    monkeypatch.setattr(run, "ROOT", tmp_path)
    monkeypatch.setattr(run, "ROUND_SECONDS", 0.001)
    assert run.run_target("sm_80", [right, wrong]) == [True, False]
    assert re.search(f"ok: .* {figure}.*\n.*FAILED: in call 1, result", capsys.readouterr().out)


@pytest.mark.sweep
@pytest.mark.usefixtures("mock_driver")
def test_the_whole_bundle_builds_and_its_small_cases_pass(tmp_path, monkeypatch):
    small = [name for name, case in CASES.items() if not case.peer]
    done = run_alone(build(tmp_path, monkeypatch), "--cases", *small)
    assert f"{3 * len(small)} of {3 * len(small)} passed" in done.stdout, done.stdout + done.stderr
