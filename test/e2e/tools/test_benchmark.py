"""The benchmark's own machinery: its counts, its processes and its verdicts. Nothing is timed."""

import argparse
import os
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from bench.__main__ import main
from bench.harness import chart, comparing, report, roofline
from bench.harness.comparisons import Comparison, Comparisons
from bench.harness.measure import interleave
from bench.harness.results import Cost, Entry, Result, Results, Work
from bench.harness.worker import Worker, WorkerError
from bench.models import MODELS
from bench.suites import models
from bench.workloads import WORKLOADS


def test_work_counts_matmuls_and_only_the_weights_that_are_read():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.unused = nn.Embedding(1000, 8), nn.Linear(8, 8)
            self.shared = nn.Linear(8, 8, bias=False)

        def forward(self, ids):
            x = self.shared(self.shared(self.table(ids)))[None, None]
            return F.scaled_dot_product_attention(x, x, x)

    _, work = roofline.count_work(Model(), (torch.arange(5),))
    assert work == Work(flops=2 * (2 * 5 * 8 * 8) + 2 * (2 * 5 * 5 * 8), weight_bytes=4 * (40 + 64))


def test_the_help_describes_the_suites(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["scripts/bench", "--help"])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert {"--turns", "sparse:", "90%"} <= set(capsys.readouterr().out.split())


def test_timers_alternate_and_stop_early_only_after_three_rounds():
    ticks = iter(range(100))
    timers = dict.fromkeys("ab", lambda: next(ticks))
    assert interleave(timers, rounds=5) == {"a": 4, "b": 5}
    assert interleave(timers, rounds=5, seconds=-1) == {"a": 12, "b": 13}


def results(**milliseconds):
    """Every workload with these times, and a failure for None. Its FLOPs take 0.8 ms."""
    entries = {
        name: Entry(cost=Cost(1, 1), seconds=ms / 1e3) if ms else Entry("no kernel")
        for name, ms in milliseconds.items()
    }
    rows = {
        name: Result(Work(80_000_000, 0), dict(entries), 1e11, 1e10, 0.0017) for name in WORKLOADS
    }
    return Results("a CPU", 2, {"torch": "2"}, rows)


def test_targets_are_judged_on_the_workloads_that_they_name():
    made = results(eager=3, inductor=1.9, onnxruntime=1.3, openvino=2, iree=None, tallow=1)
    made.workloads["vit_base"].entries["inductor"] = Entry(cost=Cost(1, 1), seconds=0.0009)
    made.workloads["minilm"].entries["onnxruntime"] = Entry("no kernel")
    verdicts = [(x.figure and round(x.figure, 6), x.verdict) for x in report.targets(made)]
    means = [(3, "met"), (1.9, "open"), (1.3, "met"), (None, "not measured")]
    assert verdicts == [*means, (0.9, "open"), *[(0.8, "met")] * 3, *[(1.7, "open")] * 3]
    del made.workloads["minilm"]
    assert {x.verdict for x in list(report.targets(made))[:5]} == {"not measured"}


def test_held_out_models_are_judged_apart():
    row = results(eager=3, onnxruntime=2, openvino=1.5, tallow=1, dynamic=1.25).workloads["minilm"]
    slow = results(eager=1, onnxruntime=2, openvino=None, tallow=2, dynamic=2).workloads["minilm"]
    rows = {name: slow if model.is_held_out else row for name, model in MODELS.items()}
    made = Results("a CPU", 2, {}, rows)
    figures = [round(x.figure, 6) for x in models.targets(made)]
    assert figures == [1.5, 1.5, 0.8, 0.8, 0.5, 0.5, 1, 1]
    assert 3 * sum(model.is_held_out for model in MODELS.values()) >= len(MODELS) >= 20
    assert "OpenVINO fails" in models.markdown(made)
    del rows["unet"]
    assert [x.figure is None for x in models.targets(made)] == [True] * 4 + [False] * 4


def test_results_survive_their_file_and_show_failures(tmp_path):
    made, path = results(eager=3, iree=None, tallow=1), tmp_path / "results.json"
    made.save(path)
    assert Results.load(path) == made
    assert "IREE fails with ``no kernel`` on `matmul_1024`" in report.markdown(made)
    assert "Verdict" in report.verdicts(report.targets(made)) and "Verdict" not in report.markdown(
        made
    )
    labels = [element.text for element in ElementTree.fromstring(chart.svg(made))]
    assert labels.count("3.00") == labels.count("IREE fails") == len(WORKLOADS)
    path.write_text("[]")
    with pytest.raises(ValueError, match="cannot read results"):
        Results.load(path)


def test_quantized_runs_replace_only_their_own_workloads(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    flags = dict.fromkeys(("report", "publish", "compile_only"), False)
    options = argparse.Namespace(results=tmp_path / "bench.json", threads=2, **flags)
    speed = Comparison("calls a second", 30, 20, "a peer", least=1.3, in_float=10)
    error = Comparison("distance", 0.03, 0.02, "a peer", most=1)

    def fail(_session):
        raise WorkerError("no kernel")

    assert comparing.run("abc", options, lambda x: lambda: ([speed, error], x.name)) == 0
    assert comparing.run("b", options, fail) == 1
    assert "b: FAILED: no kernel" in capsys.readouterr().out
    kept = Comparisons.load(tmp_path / "bench-quantized.json")
    assert kept.workloads == {"a": [speed, error], "c": [speed, error]}
    assert kept.notes == {"a": "a", "c": "c"}
    assert (speed.verdict, error.verdict) == ("met", "open")
    labels = [x.text for x in ElementTree.parse(tmp_path / "bench-quantized.svg").getroot()]
    assert labels.count("1.50") == labels.count("0.50") == 2


def test_publishing_rewrites_one_part_of_the_page(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(before := report.PAGE.read_text())
    report.publish("--publish", "first table", "a.svg", "drawing", page)
    report.publish("--suite quantized --publish", "second table", "b.svg", "drawing", page)
    assert page.read_text().count(" table\n\n<!-- to here -->") == 2
    assert before[before.index("### The method") : before.index("## Quantised")] in page.read_text()


def test_a_worker_is_stopped_between_requests_and_its_failures_are_reported(tmp_path):
    with Worker(os.getpid, tmp_path / "log", limit=600) as worker:
        status = Path(f"/proc/{worker.ask(int)}/status")
        deadline = time.monotonic() + 60
        while "(stopped)" not in status.read_text():
            assert time.monotonic() < deadline
        with pytest.raises(WorkerError, match="TypeError: .* has no len"):
            worker.ask(len)
        with pytest.raises(WorkerError, match="died with status -9"):
            worker.ask(os.kill, 9)
    assert not status.exists()
    with (
        Worker(os.getpid, tmp_path / "log", limit=0.2) as worker,
        pytest.raises(WorkerError, match="over"),
    ):
        worker.ask(time.sleep)  # for as many seconds as its pid
