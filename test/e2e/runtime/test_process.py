"""Tallow inside a process that is interrupted, forks, exits or has few CPUs."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.export import Dim

import tallow
from tallow._bindings import compiler, runtime

ROOT = Path(__file__).parents[3]
SIZE = 256


class Counting(nn.Module):
    """It has state, a dynamic result, and enough work for several threads."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.eye(SIZE))
        self.calls, self.twice = nn.Buffer(torch.zeros(1)), nn.Buffer(torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        self.twice += 2
        return x @ self.weight, self.twice - 2 * self.calls


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("counting")
    tallow.compile(Counting(), (torch.ones(8, SIZE),), dynamic_shapes=({0: Dim.AUTO},)).save(path)
    return path


PRELUDE = f"""
import atexit, os, signal, sys, threading, time, traceback, torch
torch.set_num_threads(3)
x = torch.arange(64.0 * {SIZE}).view(64, -1)
NEGATE = '''func.func @f(%x: f32) -> f32 {{
  %y = arith.negf %x : f32
  return %y : f32
}}'''

def check(f):
    y, drift = f(x)
    assert y.tolist() == x.tolist() and drift.item() == 0

def in_child(work, leave=os._exit):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        leave(0)
    assert os.waitpid(child, 0)[1] == 0

def forever(work):
    def loop():
        while True:
            work()
    threading.Thread(target=loop, daemon=True).start()
"""


def script(text, *arguments, **options):
    """Gives what it printed. It must not complain."""
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(text), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert not done.returncode and not done.stderr, done.stderr
    return done.stdout


# Interrupts.


class AlarmError(Exception):
    pass


def interrupt(work, seconds):
    """Repeats the work until a signal's handler raises, which must reach here."""
    raised = []

    def handle(*_):
        raised.append(True)
        raise AlarmError

    before = signal.signal(signal.SIGALRM, handle)
    try:
        with pytest.raises(AlarmError):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while not raised:
                work()
    finally:
        signal.signal(signal.SIGALRM, before)


def test_an_interrupt_in_a_call_is_raised(folder):
    loaded, x = tallow.load(folder), torch.randn(64, SIZE)
    for microseconds in range(1, 1500, 5):
        interrupt(lambda: loaded(x), microseconds / 1e6)
    y, drift = loaded(x)
    assert torch.equal(y, x) and drift == 0


def test_an_interrupt_in_a_visitor_or_a_release_is_raised(folder):
    for microseconds in range(1, 1000, 25):
        interrupt(compiler.lowered_ops.__wrapped__, microseconds / 1e6)
        interrupt(lambda: runtime.Module.from_folder(folder), microseconds / 1e6)


@pytest.mark.parametrize("error", [KeyboardInterrupt, StopIteration])
def test_an_exception_in_progress_leaves_the_old_module(tmp_path, error):
    model, x, module = nn.Linear(4, 4), torch.randn(2, 4), tmp_path / "module"
    tallow.compile_mlir("func.func @f() { return }").save(module)
    before = {path: path.read_bytes() for path in module.iterdir()}
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w.safetensors")
    for is_last in (False, True):

        def progress(written, total, is_last=is_last):
            if (written == total) == is_last:
                raise error

        with pytest.raises(error):
            tallow.compile_checkpoint(model.to("meta"), (x,), tmp_path, module, progress=progress)
        assert {path: path.read_bytes() for path in module.iterdir()} == before


# The end of an object, and of the process.


def test_a_cycle_of_garbage_may_call_from_its_finalizer(folder):
    class Holder:
        def __del__(self):
            survivors.append((self.loaded, self.loaded(x)[0]))

    survivors, x, holder = [], torch.randn(3, SIZE), Holder()
    holder.loaded, holder.itself = tallow.load(folder), holder
    del holder
    gc.collect()
    assert torch.equal(survivors[0][1], x) and torch.equal(survivors[0][0](x)[0], x)
    survivors.clear()
    gc.collect()
    assert str(folder) not in Path("/proc/self/maps").read_text()


def test_calls_and_saves_work_at_exit(folder, tmp_path):
    printed = script(
        """
        def at_exit():
            check(loaded)
            foreign.save(sys.argv[2])
            print(tallow.load(sys.argv[2])(1.0), tallow.compile_mlir(NEGATE)(2.0))
        atexit.register(at_exit)
        import tallow

        class Holder:
            def __del__(self):
                print(self.loaded(self.x)[0].shape[0])

        loaded, foreign = tallow.load(sys.argv[1]), tallow.compile_mlir(NEGATE, cpu="generic")
        holder = Holder()
        holder.loaded, holder.x = loaded, x
        big = torch.ones(4096, x.shape[1])
        forever(lambda: loaded(big))
        """,
        folder,
        tmp_path,
    )
    assert printed.splitlines()[0] == "-1.0 -2.0"


# Forks.


def test_a_child_works_whatever_its_parent_was_doing(folder, tmp_path):
    script(
        """
        import tallow
        def use_pytorch():
            assert torch.ones(1 << 20).exp_().sum() > 0

        def load_and_compile():
            check(tallow.load(sys.argv[1]))
            assert len(os.listdir("/proc/self/task")) == 3
            use_pytorch()
            assert tallow.compile_mlir(NEGATE)(2.0) == -2

        use_pytorch()
        in_child(load_and_compile)
        loaded, foreign = tallow.load(sys.argv[1]), tallow.compile_mlir(NEGATE, cpu="generic")
        check(loaded)
        in_child(lambda: in_child(lambda: check(loaded)), leave=sys.exit)
        foreign.save(sys.argv[2] + "/foreign")

        def call_and_save():
            check(loaded)
            loaded.save(sys.argv[2] + "/module")
            load_and_compile()

        forever(lambda: loaded(x))
        forever(lambda: loaded.save(sys.argv[2] + "/module"))
        forever(lambda: tallow.compile_mlir(NEGATE))
        for _ in range(6):
            in_child(call_and_save)
            check(loaded)
        os._exit(0)
        """,
        folder,
        tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )


def test_a_fork_waits_for_another_threads_trace_and_an_exit_for_its_call():
    script(
        """
        import tallow
        def slow(x):
            is_tracing.set()
            time.sleep(0.2)
            return -x

        is_tracing = threading.Event()
        threading.Thread(target=tallow.export_mlir, args=(slow, (x,))).start()
        is_tracing.wait()
        in_child(lambda: tallow.compile(torch.neg, (x,))(x))
        static = tallow.compile(torch.neg, (x,))
        forever(lambda: static(x))
        """
    )


def test_a_child_may_be_the_first_to_import_tallow(folder):
    script(
        """
        def work():
            import tallow
            loaded = tallow.load(sys.argv[1])
            for _ in range(3):
                check(loaded)
            assert len(os.listdir("/proc/self/task")) == 3
            in_child(lambda: check(loaded))

        torch.ones(1 << 20).exp_()
        in_child(work)
        """,
        folder,
    )


def test_a_child_is_refused_a_gpu_that_its_parent_has_used(tmp_path):
    for target in ("vulkan", "cuda"):
        tallow.compile(torch.neg, (torch.ones(4),), target=target).save(tmp_path / target)
    printed = script(
        """
        import tallow
        def call():
            for module in (modules.pop(), tallow.load(folder)):
                try:
                    print(module(torch.ones(4)).sum().item(), flush=True)
                except tallow.DeviceError as error:
                    print("forked" in str(error), flush=True)
                module.save(folder)

        for folder in sys.argv[1:]:
            modules = [tallow.load(folder)]
            in_child(call)
            modules[0](torch.ones(4))
            in_child(call)
            call()
        """,
        tmp_path / "vulkan",
        tmp_path / "cuda",
    )
    assert printed.split() == ["-4.0", "-4.0", "True", "True", "-4.0", "-4.0"] * 2


# The number of threads.


def test_the_default_follows_the_environment_and_the_affinity(monkeypatch):
    default, cpus = runtime.library().tallow_default_threads, os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})
    try:
        for setting, expected in {"": 1, "5": 5, "3,2": 3, "0": 1, "-2": 1, "many": 1}.items():
            monkeypatch.setenv("OMP_NUM_THREADS", setting)
            assert default() == expected
    finally:
        os.sched_setaffinity(0, cpus)


def test_only_pytorchs_default_count_is_capped(monkeypatch):
    monkeypatch.setattr(runtime, "_PYTORCHS_THREADS", 64)
    monkeypatch.setattr(runtime, "_default_threads", runtime._default_threads.__wrapped__)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    for pytorchs, expected in {64: 3, 8: 8, 1: 1}.items():
        monkeypatch.setattr(torch, "get_num_threads", lambda count=pytorchs: count)
        assert runtime.thread_count() == expected


@pytest.fixture(scope="module")
def cpu_quota(tmp_path_factory):
    library = tmp_path_factory.mktemp("quota") / "quota.so"
    sources = ROOT / "runtime/cpu/quota.c", ROOT / "runtime/base/system.c"
    flags = "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include", "-l:libgomp.so.1"
    subprocess.run(["clang-22", *sources, f"-I{ROOT}/runtime", *flags, "-o", library], check=True)
    return ctypes.CDLL(str(library)).cpu_quota


V1, V2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"
UNLIMITED = 2**31 - 1


def v1_files(group, quota):
    return {f"{group}cpu.cfs_quota_us": quota, f"{group}cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("kind", "root", "groups", "files", "expected"),
    [
        (V2, "/", "0::/", {"cpu.max": "150000 100000"}, 2),
        (V2, "/", "0::/", {"cpu.max": "max 100000"}, UNLIMITED),
        (V2, "/", "0::/a/b", {"a/cpu.max": "3000 1000", "a/b/cpu.max": "max 1000"}, 3),
        (V2, "/", "0::/a/b", {"a/cpu.max": "3000 1000", "a/b/cpu.max": "10 1000"}, 1),
        (V1, "/", "3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/", v1_files("a/", 400000), 4),
        (V1, "/", "2:cpu:/", v1_files("", -1), UNLIMITED),
        (V1, "/docker/x", "2:cpu,cpuacct:/docker/x", v1_files("", 200000), 2),
        ("cgroup cgroup rw,cpuset", "/", "2:cpu:/", v1_files("", 200000), UNLIMITED),
    ],
)
def test_quotas_of_control_groups(cpu_quota, tmp_path, kind, root, groups, files, expected):
    mounts = f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {tmp_path}/fs rw shared:1 - {kind}"
    files = {f"fs/{name}": text for name, text in files.items()}
    for name, text in (files | {"mountinfo": mounts, "cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cpu_quota(bytes(tmp_path)) == expected
