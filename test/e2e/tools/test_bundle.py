"""The archive that scripts/bundle builds, run by itself on the mock driver and on lavapipe."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import time

import pytest
import torch

import tallow
from bench.bundle import __main__ as builder
from bench.bundle import adopt
from bench.bundle.export import ENTRIES
from bench.bundle.remote.cases import CASES, fused
from bench.bundle.remote.jobs import Job, Runner, Status, WrongError
from bench.bundle.remote.programs import DATA_FILE, IR_FILE, TARGETS
from tallow._bindings.abi import BUILD
from tallow._bindings.compiler import Program, pipeline_for

pytestmark = pytest.mark.usefixtures("mock_driver")

REPORT = "tallow-gpu-report.txt"


def build(folder, *options):
    builder.main(["-o", str(folder / "bundle.tar.xz"), "--local", "--toy", *options])
    with tarfile.open(folder / "bundle.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / builder.NAME


def run_alone(bundle, *options, **environment):
    """Gives the status and the report. The bundle's packages come ahead of installed ones."""
    (report := bundle.parent / REPORT).unlink(missing_ok=True)
    environment = {k: x for k, x in os.environ.items() if k != "MOCK_CUDA_PTXAS"} | environment
    command = [sys.executable, "-E", bundle, *options]
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=bundle.parent
    )
    assert report.read_text() == done.stdout, done.stderr
    return done.returncode, done.stdout


@pytest.mark.sweep
def test_the_timed_cases_compile_at_full_size(tmp_path):
    names = [name for name, case in CASES.items() if case.peer] + ["decode_1b_f16"]
    builder.write_cases(tmp_path, names, is_toy=False)
    for name, target in itertools.product(names, ("sm_90a", "sm_80", "vulkan")):
        program = Program((tmp_path / "cases" / name / IR_FILE).read_bytes())
        program.run(pipeline_for(TARGETS[target].compiled_for))
        program.write_shared_object(path := tmp_path / f"{name}.{target}.so")
        assert path.stat().st_size


def test_jobs_that_hang_crash_or_fail_cost_no_other_its_turn(tmp_path):
    def wrong(_):
        raise WrongError("the sum is 5")

    def hang(_):
        time.sleep(600)

    def see_report(_):
        return str((tmp_path / REPORT).read_text().count("FAILED"))

    with (tmp_path / REPORT).open("w") as report:
        runner = Runner(report, tmp_path, 600)
        jobs = (
            Job("hang", hang, 0.5),
            Job("crash", lambda _: os.abort(), 60),
            Job("wrong", wrong, 60),
        )
        runner.run([*jobs, Job("raise", lambda _: 1 / 0, 60)], 2)
        runner.run([Job("after", see_report, 60), Job("needy", see_report, 60, "crash")], 1)
        runner.run([Job("late", see_report, 60)], 1, last_start=runner.start)
    patterns = {
        "hang": (Status.FAILED, r"did not end within"),
        "crash": (Status.FAILED, r"crashed: Aborted.*in <lambda>"),
        "wrong": (Status.FAILED, r"^the sum is 5$"),
        "raise": (Status.FAILED, r"ZeroDivisionError"),
        "after": (Status.OK, r"^4$"),
        "needy": (Status.SKIPPED, r"it needs crash"),
        "late": (Status.SKIPPED, r"no time"),
    }
    for name, (status, pattern) in patterns.items():
        outcome = runner.outcomes[name]
        assert outcome.status == status and re.search(pattern, outcome.text, re.DOTALL), outcome


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """A run in which one target cannot start, one op's record is spoiled, and a case is tuned."""
    bundle = build(tmp_path_factory.mktemp("bundle"), "--cases", "elementwise", "sorts_float32")
    data = torch.load(path := bundle / "cases" / "sorts_float32" / DATA_FILE)
    data["expected"][data["labels"].index("searchsorted")][7] += 1
    torch.save(data, path)
    options = "--targets", "sm_90a", "sm_80", "--seconds=6000", "--limit=600"
    return *run_alone(bundle, *options, MOCK_CUDA_CAPABILITY="86"), bundle.parent / REPORT


def test_a_run_reports_what_fails_and_times_the_rest(outcome):
    status, report, _ = outcome
    assert status == 1
    assert re.search(r"FAILED +start sm_90a: .* sm_90a, but Mock GPU is sm_86", report, re.DOTALL)
    assert re.search(
        r"FAILED +check sorts_float32 on sm_80: 1 of \d+ are wrong\s+searchsorted", report
    )
    assert re.search(r"ok +time elementwise on sm_80: .*% of a copy \(target 90%: no GPU\)", report)
    assert report.endswith(" ok, 2 failed, 0 skipped\n")


def compiler_with_table(table):
    """Links the compiler again as the build does, with another table of tuned configs."""
    library = (BUILD / "lib" / "libTallow.so").resolve()
    listing = ["ninja", "-C", BUILD, "-t", "commands", f"lib/{library.name}"]
    commands = subprocess.check_output(listing, text=True).splitlines()
    compiling = next(x for x in commands if x.endswith(adopt.TABLE.name))
    old = re.search(r"-o (\S+)", compiling)[1]
    new, linked = table.with_suffix(".o"), table.with_name(library.name)
    compiling = compiling.replace(old, str(new)).replace(str(adopt.TABLE), shlex.quote(str(table)))
    linking = commands[-1].replace(old, str(new)).replace(f"-o lib/{library.name}", f"-o {linked}")
    linking = re.sub(r"\S*--dependency-file\S*|-Xlinker(?= --dependency-file)", "", linking)
    subprocess.run(f"{compiling} && {linking}", shell=True, cwd=BUILD, check=True)
    return linked


def test_tuned_configs_come_back_as_the_defaults_of_their_chip_and_class(outcome, tmp_path):
    *_, report = outcome
    table = shutil.copy(adopt.TABLE, tmp_path)
    for _ in range(2):
        assert adopt.adopt(report, tmp_path / "Tuned.c", with_vulkan=False) == 1
    [(_, _, tuned, _)] = adopt.read_configs(report)
    assert (tmp_path / "Tuned.c").read_text().count("// Mock GPU") == 1
    library = compiler_with_table(tmp_path / os.path.basename(table))

    def config(rows, chip, **environment):
        text = tallow.export_mlir(fused, (torch.randn(rows, 64), torch.randn(rows, 64)))
        passes = "--tallow-torch-to-linalg-pipeline", "--tallow-gpu-kernels-pipeline"
        command = [BUILD / "bin" / "tallow-opt", *passes]
        command.append(f"--tallow-configure-kernels=target=cuda chip={chip}")
        printed = subprocess.check_output(command, input=text, text=True, env=environment)
        return re.search(r"tallow.config = (\{.*?\})", printed)[1]

    rebuilt = {"LD_PRELOAD": str(library)}
    assert config(64, "sm_80", **rebuilt) == config(50, "sm_80", **rebuilt) == tuned
    assert config(64, "sm_80") != tuned
    assert config(64, "sm_89", **rebuilt) == config(64, "sm_89")
    assert config(640, "sm_80", **rebuilt) == config(640, "sm_80")


def test_a_report_is_read_as_editors_save_it_and_a_damaged_one_changes_nothing(outcome, tmp_path):
    _, text, report = outcome
    (edited := tmp_path / "edited.txt").write_text(text, "utf-8-sig", newline="\r\n")
    assert adopt.read_configs(edited) == adopt.read_configs(report)
    shutil.copy(adopt.TABLE, table := tmp_path / "Tuned.c")
    for damaged, message in (text.replace("} |", ""), "not a whole line"), ("", "not a report"):
        edited.write_text(damaged)
        with pytest.raises(SystemExit, match=message):
            adopt.adopt(edited, table, with_vulkan=True)
    assert table.read_text() == adopt.TABLE.read_text()


@pytest.mark.sweep
def test_every_case_passes_at_toy_sizes(tmp_path):
    cases = [x for x in ENTRIES if not x.endswith(("base_f16", "prefill_f16"))]  # with Inductor
    status, report = run_alone(build(tmp_path), "--seconds=3000", "--limit=300", "--cases", *cases)
    assert status == 0 and report.endswith(" 0 failed, 0 skipped\n"), report
