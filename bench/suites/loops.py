"""Recurrent layers, and Python loops that update or stack slices, beside the peers in one run."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

import tallow
from bench.harness.backends import PEERS, Call, Job
from bench.harness.measure import time_calls, verify
from bench.workloads import Function, Workload


class _Outputs(nn.Module):
    """Leaves out the last state."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        outputs: Tensor = self.layer(x)[0]
        return outputs


def _layer(kind: type[nn.RNNBase], batch: int, steps: int, size: int, **options: int) -> Workload:
    torch.manual_seed(0)
    layer = kind(size, size, batch_first=True, **options)  # type: ignore[arg-type]
    return _Outputs(layer).eval(), (torch.randn(batch, steps, size),)


def _update(x: Tensor) -> Tensor:
    out = x.clone()
    for t in range(1, len(x)):
        out[t] += 0.5 * out[t - 1]
    return out


def _stack(x: Tensor) -> Tensor:
    return torch.stack([row.sin() for row in x], -1)


def _stack_arguments(*xs: Tensor) -> Tensor:
    return torch.stack(xs, -1)


def _loop(function: Callable[..., Tensor], *shape: int, count: int = 1) -> Workload:
    return Function(function), tuple(torch.randn(shape) for _ in range(count))


_LAYERS = {
    "lstm_1x100x128": partial(_layer, nn.LSTM, 1, 100, 128),
    "lstm_1x100x512": partial(_layer, nn.LSTM, 1, 100, 512),
    "lstm_1x1000x128": partial(_layer, nn.LSTM, 1, 1000, 128),
    "lstm_64x50x256": partial(_layer, nn.LSTM, 64, 50, 256),
    "bilstm_8x50x256": partial(_layer, nn.LSTM, 8, 50, 256, num_layers=2, bidirectional=True),
    "gru_1x100x256": partial(_layer, nn.GRU, 1, 100, 256),
    "gru_32x50x256": partial(_layer, nn.GRU, 32, 50, 256),
    "rnn_16x100x256": partial(_layer, nn.RNN, 16, 100, 256),
}
_LOOPS = {
    "update_100": partial(_loop, _update, 100, 4096),
    "update_200": partial(_loop, _update, 200, 4096),
    "stack_250": partial(_loop, _stack, 250, 32, 64),
    "stack_500": partial(_loop, _stack, 500, 32, 64),
    "stack_500_arguments": partial(_loop, _stack_arguments, 32, 64, count=500),
}
# The settings under which each keeps a recurrent layer as one op of its own.
_PEERS = {"onnxruntime": "opset 23", "openvino": "TorchScript"}

NAMES = [*_LAYERS, *_LOOPS]
COLUMNS = ["compile s", "Tallow ms", "eager", *(PEERS[name].title for name in _PEERS), "over best"]


def _start_peer(peer: str, job: Job) -> Call:
    return PEERS[peer].start(job, PEERS[peer].settings[_PEERS[peer]])


def measure(name: str, rounds: int) -> list[str]:
    build = (_LAYERS | _LOOPS)[name]
    model, inputs = build()
    tallow.compile(Function(_update), (torch.randn(3, 3),))  # The first compile pays for imports.
    start = time.process_time()
    compiled = tallow.compile(model, inputs)
    seconds = time.process_time() - start
    verify(compiled, model, inputs)
    calls: list[Call] = [partial(compiled, *inputs), partial(model, *inputs)]
    with tempfile.TemporaryDirectory() as folder:
        job = Job(build, inputs, Path(folder), torch.get_num_threads())
        calls += [_start_peer(peer, job) for peer in _PEERS if name in _LAYERS]
        times = time_calls(calls, (), rounds)
    cells = [f"{1e3 * x:.3f}" for x in times] + [""] * (2 + len(_PEERS) - len(times))
    return [f"{seconds:.1f}", *cells, f"{min(times[1:]) / times[0]:.2f}"]
