"""Sizes 0 and 1, and slices that reach past the end, give eager's answer from the one compile."""

import random
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tallow
from commands import outputs, run
from harness import Net, check, check_calls

ROWS = ({0: Dim.AUTO},)


def rows(*counts, width=4):
    return [(torch.randn(n, width),) for n in counts]


def check_rows(f, *counts, dynamic_shapes=ROWS):
    first, *others = rows(*counts)
    return check(f, *first, dynamic_shapes=dynamic_shapes, also=others)


@pytest.mark.parametrize(
    "dim", [Dim.AUTO, Dim.DYNAMIC, Dim("n", max=64)], ids=["auto", "dynamic", "named"]
)
def test_python_branches_on_small_sizes(dim):
    def f(x):
        n = x.shape[0]
        return (
            x - x.mean(0) if n > 1 else x * 3,
            x.sum(0) if n != 1 else x[0] * 7,
            x.new_full((4,), -1.0) if x.numel() == 0 else x.amax(0),
            x.sum() / max(n, 1),
            x * min(n, 2),
            x + (1 if n else 5),
            n >= 2,
            "many" if n > -1 else "none",
        )

    check_rows(f, 5, 2, 1, 0, 9, dynamic_shapes=({0: dim},))


@pytest.mark.parametrize(("line", "traces"), [("assert", 1), ("_ =", 2)])
def test_an_assertion_of_contiguity_costs_no_trace(line, traces):
    # pytest would rewrite an `assert` in this file.
    source = f"def f(x):\n {line} x.is_contiguous()\n return -x"
    exec(compile(source, "model.py", "exec"), scope := {})
    with mock.patch("torch.export.export", wraps=torch.export.export) as export:
        tallow.export_mlir(scope["f"], rows(5)[0], dynamic_shapes=({0: Dim("n", min=1)},))
    sizes = {call.args[1][0].shape[0] for call in export.call_args_list}
    assert len(sizes) == traces


@pytest.mark.every_target
def test_branches_on_two_sizes():
    def f(x):
        n, m = x.shape
        y = x + 1 if n * m == 1 else x - 1
        return y * 2 if m == 1 else y * 3 if n > 1 else y * 4

    shapes = [(n, m) for n in (0, 1, 2, 5) for m in (0, 1, 2, 3)]
    dims = ({0: Dim("n"), 1: Dim("m")},)
    check(f, torch.randn(3, 4), dynamic_shapes=dims, also=[(torch.randn(x),) for x in shapes])


def test_a_branch_on_a_derived_size_and_a_dynamic_number():
    def f(x, y, k):
        return (y.sum(0) if y.shape[0] > 1 else -y.sum(0)) + x.sum(0) * k

    n = Dim("n", max=50)
    calls = [
        (torch.randn(i, 2), torch.randn(2 * i + 1, 2), k)
        for i, k in ((4, 3), (1, 5), (0, 1), (2, 0))
    ]
    check(f, *calls[0], dynamic_shapes=({0: n}, {0: 2 * n + 1}, Dim.DYNAMIC), also=calls[1:])


def test_branches_with_weights_and_state():
    def step(m, x):
        h = m.first(x)
        if x.shape[0] > 1:
            m.mean.mul_(0.5).add_(h.mean(0))
            return m.many(h - h.mean(0))
        return m.one(h - m.mean) + torch.tensor([1.0, 2.0, 3.0])

    def build():
        layers = {"first": nn.Linear(4, 8), "many": nn.Linear(8, 3), "one": nn.Linear(8, 3)}
        return Net(step, {"mean": torch.zeros(8)}, **layers)

    check_calls(build, *rows(4, 1, 3, 1, 0), dynamic_shapes=(ROWS,))


def test_a_result_that_is_a_view_at_some_sizes_only():
    def f(x):
        return (
            (x, x * 2, x[: x.shape[0] - 1]) if x.shape[0] > 1 else (x + 1, x.flip(1)[:], x.t().t())
        )

    compiled = check_rows(f, 4, 1, 0)
    for (x,), shares in zip(rows(3, 1), ([True, False, True], [False, False, True]), strict=True):
        assert [y.data_ptr() == x.data_ptr() for y in compiled(x)] == shares


def test_a_result_that_is_a_weight_at_one_size():
    spare = torch.randn(4)
    compiled = check_rows(lambda x: x[0] if x.shape[0] else spare, 3, 1, 0)
    assert compiled(torch.ones(0, 4)) is spare


def test_a_batch_norm_learns_nothing_from_no_rows():
    check_calls(lambda: nn.BatchNorm1d(4), *rows(3, 0, 2), dynamic_shapes=ROWS)
    check_calls(lambda: nn.BatchNorm1d(4), *rows(0))


def test_a_setting_that_only_a_small_size_depends_on():
    compiled = check_rows(lambda x: x @ x.T if x.shape[0] == 1 else x + 1, 3, 1)
    with torch.autocast("cpu"), pytest.raises(tallow.ArgumentError, match="autocast"):
        compiled(torch.ones(1, 4))


def test_a_result_that_comes_twice_from_a_branch_is_one_tensor():
    compiled = check_rows(lambda x: [x.amax(0) if x.numel() else x.sum(0)] * 2, 3, 0)
    for (x,) in rows(2, 0):
        first, second = compiled(x)
        assert first is second


def test_a_weight_that_only_a_small_size_uses_is_watched():
    model = Net(
        lambda m, x: m.one(x) if len(x.shape) and x.shape[0] == 1 else x, one=nn.Linear(4, 4)
    )
    compiled = tallow.compile(model, *rows(3), dynamic_shapes=(ROWS,))
    model.one.bias.data += 1
    with pytest.raises(tallow.ChangedError, match="one.bias"):
        compiled(torch.randn(1, 4))


@pytest.mark.parametrize("dim", [Dim.AUTO, Dim("n")], ids=["auto", "named"])
def test_slices_are_clamped(dim):
    def f(x):
        bounds = [(None, 2), (None, 5), (-3, None), (1, None), (4, None), (1, -1), (2, 5), (-6, -2)]
        parts = [x[a:b] for a, b in bounds] + [x[::2], x[1::3], x[:-3:2]]
        return [(y * 2, y.shape[0], y.sum(0) / max(y.shape[0], 1)) for y in parts]

    check_rows(f, 9, *range(9), 20, dynamic_shapes=({0: dim},))


def test_slices_that_are_combined_and_written():
    def f(x):
        y = x.clone()
        y[1:] += x[:-1]
        y[:3] *= 2
        return x[1:] - x[:-1], torch.cat([x[3:], x[:3]]) + x, y, (x[2:] @ x[:4].T).relu()

    check_rows(f, 8, *range(6))


def test_a_slice_in_a_graph_that_is_traced_twice():
    check_rows(lambda x: (x.add_(1), x[-3:].clone().relu_(), x[:4] * 2), 7, 3, 2, 1, 0)


def test_chunks():
    check_rows(
        lambda x: (x.chunk(2)[0] + 1, torch.cat([y * 2 for y in x.chunk(2)[::-1]])),
        7,
        *range(7),
        10,
    )


def test_single_rows_broadcast_and_may_be_empty():
    check_rows(lambda x: (x - x[:1], x[-1:] * 2, x[2:3] + 1), 6, 3, 2, 1, 0)


def test_a_slice_whose_length_must_be_constant():
    def f(x):
        first, second = x[:2]
        return first * second + x[1:].sum(0)

    compiled = check_rows(f, 5, 2, 3)
    with pytest.raises(tallow.Error):
        compiled(torch.randn(1, 4))


def test_sizes_inside_a_branch_and_a_users_decomposition():
    @torch.library.custom_op("small_sizes::centre", mutates_args=())
    def centre(x: torch.Tensor) -> torch.Tensor:
        return x - x.mean(0) if len(x) > 1 else x + 1

    centre.register_fake(torch.empty_like)
    tallow.register_decomposition(centre)(lambda x: x - x.mean(0) if x.shape[0] > 1 else x + 1)
    check_rows(centre, 4, 1, 2)

    def f(x):
        scale = lambda x: x * 2 if x.shape[0] > 1 else x * 5  # noqa: E731
        return torch.cond(x.square().sum() >= 0, scale, lambda x: x - 1, (x,))

    check_rows(f, 4, 1, 2)


def test_a_copy_that_becomes_a_view_at_one_size():
    def f(x):
        y = x * 2
        y.t().contiguous().add_(1)
        y.t().reshape(-1).mul_(3)
        return y

    check_rows(f, 3, 1, 2)
    compiled = check_rows(lambda x: x.t().flatten(), 3, 1)
    for x in (torch.ones(3, 4), torch.ones(1, 4), torch.ones(4, 3).t()):
        assert (compiled(x).data_ptr() == x.data_ptr()) == (
            x.t().flatten().data_ptr() == x.data_ptr()
        )


@pytest.mark.parametrize(
    ("f", "count", "reason"),
    [
        (lambda x: x.squeeze() * 2, 1, "another form"),
        (lambda x: x.t().reshape(-1).add_(1), 1, "writes to other tensors"),
        (lambda x: F.batch_norm(x, None, None, training=True), 1, "more than 1 value per channel"),
        (lambda x: (torch._check(x.shape[0] > 1), x + 1)[1], 1, "x.shape\\[0\\] != 1"),
        (lambda x: x.chunk(2)[1] + 1, 1, "x.shape\\[0\\] = 1"),
        (lambda x: x * (random.random() if x.shape[0] == 1 else 2), 1, "draws from"),
        (lambda x: x.topk(3, 0)[0], 2, "x.shape\\[0\\] = 2"),
    ],
)
@pytest.mark.filterwarnings("ignore:the compiled model will refuse")
def test_what_cannot_be_covered_is_refused(f, count, reason):
    compiled = check_rows(f, 7, 8)
    with pytest.raises(tallow.ArgumentError, match=reason):
        compiled(torch.randn(count, 4))


def test_an_ordinary_model_gets_no_branch():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def f(x):
        y = layer(x)
        return (y if x.shape[1] > 1 else y.contiguous())[:, 0]

    dims = ({0: Dim("batch", min=1), 1: Dim("length", min=1)},)
    assert "prim.If" not in tallow.export_mlir(f, (torch.randn(2, 3, 8),), dynamic_shapes=dims)
    check(f, torch.randn(2, 3, 8), dynamic_shapes=dims, also=[(torch.randn(1, 1, 8),)])


def test_branches_and_guards_hold_without_python(tmp_path):
    def f(x, k):
        assert round(x.shape[0] / 16) == 0
        y = x * 2 if x.shape[0] < 5 else x * 3
        return (y - 1 if x.shape[0] == 1 else y) * k

    dims = ({0: Dim.AUTO}, Dim.DYNAMIC(min=3, max=9))
    tallow.compile(f, (torch.ones(3), 4), dynamic_shapes=dims).save(tmp_path / "module")

    for count in (1, 4, 6):
        [y] = outputs(tmp_path / "module", [np.ones(count, np.float32), np.array(5)])
        assert y.tolist() == f(torch.ones(count), 5).tolist()
    for count, k, guard in ((9, 5, "round(x.shape[0] / 16) == 0"), (2, 10, "k <= 9")):
        assert guard in run(
            tmp_path / "module", [np.ones(count, np.float32), np.array(k)], status=1
        )
