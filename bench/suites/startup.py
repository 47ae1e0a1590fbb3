"""From `import` to the first result in a new process, which should take under half ORT's time."""

import compileall
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import tallow
import tallow_runtime
from bench.harness.measure import install_extra, interleave
from bench.workloads import WORKLOADS

_MOST_SHARE = 0.5

# Whether the ONNX model has its weights in a second file, which ONNX Runtime maps. Published ones
# of this size are a single file.
_HAS_EXTERNAL_DATA = {"minilm": False, "minilm_external_data": True}

NAMES = list(_HAS_EXTERNAL_DATA)
COLUMNS = ["tallow ms", "onnxruntime ms", "numpy alone ms", "share", "verdict"]

# Each runs in the folder of the files, with its library's default settings.
_PROGRAMS = {
    "tallow": """
import tallow_runtime
y = tallow_runtime.load("module", threads=threads)(x)
""",
    "onnxruntime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession("model.onnx", options)
y = session.run(None, {session.get_inputs()[0].name: x})[0]
""",
    "numpy": "y = None",
}
_FRAME = """
import time
threads, start = {threads}, time.perf_counter()
import numpy
x = numpy.load("x.npy")
{program}
print(time.perf_counter() - start)
assert y is None or numpy.allclose(y, numpy.load("y.npy"), rtol=1e-3, atol=1e-4)
"""


def _seconds(program: str, folder: str) -> float:
    source = _FRAME.format(program=program, threads=torch.get_num_threads())
    return float(subprocess.check_output([sys.executable, "-c", source], cwd=folder))


def prepare(name: str, folder: Path) -> None:
    model, (x,) = WORKLOADS["minilm"]()
    tallow.compile(model.eval(), (x,)).save(folder / "module")
    external = _HAS_EXTERNAL_DATA[name]
    torch.onnx.export(model, (x,), folder / "model.onnx", external_data=external, verbose=False)
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", model(x).detach().numpy())


def measure(name: str, rounds: int) -> list[str]:
    install_extra("bench")
    compileall.compile_dir(tallow_runtime.__path__[0], quiet=1)  # as pip did for the peer
    with tempfile.TemporaryDirectory() as folder:
        prepare(name, Path(folder))
        timers = {side: functools.partial(_seconds, x, folder) for side, x in _PROGRAMS.items()}
        interleave(timers, 1)  # It brings the files into the page cache.
        seconds = interleave(timers, rounds)
    share = seconds["tallow"] / seconds["onnxruntime"]
    verdict = "met" if share < _MOST_SHARE else "open"
    return [*(f"{seconds[side] * 1e3:.0f}" for side in _PROGRAMS), f"{share:.2f}", verdict]
