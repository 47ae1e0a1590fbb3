"""Pretrained encoders and ResNet-50 in int8, against ONNX Runtime's and OpenVINO's int8."""

import argparse
import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

import tallow
from bench.harness import comparing, int8_peers, samples
from bench.harness.comparing import Race, Session
from bench.harness.comparisons import Comparison
from bench.harness.int8_peers import Setting, Source
from bench.harness.measure import install_extra, interleave, median_seconds
from bench.harness.worker import Worker, WorkerError
from bench.workloads import FirstOutput

_CALIBRATION, _HELD_OUT, _ROUNDS = 32, 12, 15
_WARM_UP_SECONDS, _ROUND_SECONDS = 0.02, 0.1
_LEAST_SPEED_UP = 1.3
_FLOAT, _INT8 = "Tallow in float32", "Tallow"


class _Workload(NamedTuple):
    hub_name: str
    tokens: int = 0  # none for a model of images
    is_transformer: bool = True  # Tallow calibrates only the others.


_WORKLOADS = {
    "bert_base": _Workload("google-bert/bert-base-uncased", 128),
    "minilm": _Workload("sentence-transformers/all-MiniLM-L6-v2", 32),
    "vit_base": _Workload("google/vit-base-patch16-224"),
    "resnet50": _Workload("microsoft/resnet-50", is_transformer=False),
}
NAMES = list(_WORKLOADS)


def _model(workload: _Workload) -> torch.nn.Module:
    if workload.tokens:
        model = hf.AutoModel.from_pretrained(workload.hub_name, add_pooling_layer=False)
    else:
        model = hf.AutoModelForImageClassification.from_pretrained(workload.hub_name)
    return FirstOutput(model).eval().requires_grad_(False)


def _inputs(workload: _Workload, count: int, *, held_out: bool) -> list[torch.Tensor]:
    if workload.tokens:
        tokenizer = hf.AutoTokenizer.from_pretrained(workload.hub_name)
        return samples.passages(tokenizer, count, workload.tokens, held_out=held_out)
    settings = hf.ImageProcessingMixin.get_image_processor_dict(workload.hub_name)[0]
    return samples.photographs(
        count, settings["image_mean"], settings["image_std"], held_out=held_out
    )


class _Process:
    """One way to run a workload. The first writes the inputs and eager's results for the rest."""

    _call: Callable[[Any], Any]

    def write_samples(self, workload: _Workload, path: Path) -> str:
        """Gives a digest of the calibration data."""
        calibration = _inputs(workload, _CALIBRATION, held_out=False)
        inputs, model = _inputs(workload, _HELD_OUT, held_out=True), _model(workload)
        torch.save((calibration, inputs, torch.cat([model(x) for x in inputs])), path)
        return hashlib.sha256(torch.cat(calibration).numpy().tobytes()).hexdigest()

    def start_tallow(self, workload: _Workload, path: Path, *, quantizes: bool) -> None:
        calibration, self._inputs, self._expected = torch.load(path)
        model = _model(workload)
        if quantizes:
            data = None if workload.is_transformer else calibration
            model = tallow.quantize(model, "int8", calibration=data)
        self._call = tallow.compile(model, (self._inputs[0],))

    def start_peer(
        self, workload: _Workload, path: Path, setting: Setting, folder: Path, threads: int
    ) -> None:
        calibration, inputs, self._expected = torch.load(path)
        if not (done := folder / "done").exists():
            setting.convert(Source(_model(workload), calibration, workload.is_transformer), folder)
            done.touch()
        self._call, self._inputs = setting.load(folder, threads), [x.numpy() for x in inputs]

    def distance(self, threads: int) -> float:
        """From the float results, over their norm."""
        torch.set_num_threads(threads)
        results = torch.cat([torch.as_tensor(self._call(x)).clone() for x in self._inputs])
        return float((results - self._expected).norm() / self._expected.norm())

    def time_round(self) -> float:
        call = partial(self._call, self._inputs[0])
        median_seconds(call, _WARM_UP_SECONDS)
        return median_seconds(call, _ROUND_SECONDS)


def _prepare(session: Session) -> Race:
    workload, options = _WORKLOADS[session.name], session.options
    path, workers = session.scratch / "samples.pt", {_FLOAT: session.worker("float", _Process)}
    digest = workers[_FLOAT].ask(_Process.write_samples, workload, path)
    peers, failures = {}, []
    for setting in int8_peers.SETTINGS:
        if setting.needs_transformer and not workload.is_transformer:
            continue
        title, label = f"{setting.peer} ({setting.name})", f"{setting.peer}-{setting.name}"
        key = int8_peers.PACKAGES, workload, title, digest
        folder = comparing.cache_folder(options, f"{session.name}-int8", *key)
        worker = session.worker(label, _Process)
        try:
            worker.ask(_Process.start_peer, workload, path, setting, folder, options.threads)
            workers[title], peers[title] = worker, setting.peer
        except WorkerError as error:
            failures.append(f"{title} fails with ``{error}``")
    if not peers:
        raise WorkerError("; ".join(failures))
    if not options.compile_only:
        workers[_INT8] = session.worker("tallow", _Process)
        for title in (_INT8, _FLOAT):
            workers[title].ask(_Process.start_tallow, workload, path, quantizes=title == _INT8)
    return partial(_race, workers, peers, failures, options)


def _race(
    workers: dict[str, Worker[_Process]],
    peers: dict[str, str],
    failures: list[str],
    options: argparse.Namespace,
) -> tuple[list[Comparison], str]:
    distances = {name: x.ask(_Process.distance, options.threads) for name, x in workers.items()}
    timers = {name: partial(x.ask, _Process.time_round) for name, x in workers.items()}
    seconds = interleave(timers, options.rounds or _ROUNDS)
    by_speed = sorted(peers, key=seconds.__getitem__)
    quickest_of_each = {peers[name]: name for name in reversed(by_speed)}.values()
    quickest, nearest = by_speed[0], min(quickest_of_each, key=distances.__getitem__)
    ours, theirs, in_float = (1 / seconds[name] for name in (_INT8, quickest, _FLOAT))
    rows = [
        Comparison("calls a second", ours, theirs, quickest, _LEAST_SPEED_UP, in_float=in_float),
        Comparison("distance", distances[_INT8], distances[nearest], nearest, most=1),
    ]
    figures = (
        f"{name} {seconds[name] * 1e3:.3g} ms" + f" at {distances[name]:.3f}" * (name != _FLOAT)
        for name in (_INT8, _FLOAT, *by_speed)
    )
    return rows, f"{'; '.join([*figures, *failures])}."


def run(names: Sequence[str], options: argparse.Namespace) -> int:
    if not options.report:
        install_extra("bench-quantized")
    return comparing.run(names, options, _prepare)
