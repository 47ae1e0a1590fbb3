"""Long chains of slice updates, and joins of many pieces, agree with eager."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import Net, check, check_calls

STEPS = 9


def recurrence(x):
    out, seen = x.clone(), []
    for t in range(1, STEPS):
        seen.append(out[t] * 2)  # It is read after the update, and must have the old values.
        out[t] += 0.5 * out[t - 1]
    return out, sum(seen)


def overlapping(x):
    out = x + 1
    for t in range(6):
        out[t + 1 :, ::2] = out[: -t - 1, ::2].clone()
        if t == 3:
            halfway = out.clone()
    return out, halfway


def through_views(x):
    out = x.clone()
    for t in range(1, 7):
        out[t % 2].T[t] += out[1 - t % 2, :, t - 1]
        out[2:, 1::2][t, :, t] = t
    return out


def through_reshapes(x):
    out = x.clone()
    for t in range(1, 7):
        out.view(-1, 3)[t] += out[t, 0, :3]
        out[t, 1] *= 2
    return out


def computed_pieces(x):
    out, weight = torch.zeros_like(x), x[0].T
    for t in range(6):
        out[t] = (x[t] @ weight).softmax(-1) @ x[t] if t % 2 else F.layer_norm(x[t], x.shape[2:])
    return out


def joins(x):
    rows = [row * t for t, row in enumerate(x[:STEPS].unbind(0))]
    uneven = [x[..., t : 2 * t + 1] + t for t in range(STEPS)]
    return [torch.stack(rows, dim) for dim in range(3)], torch.cat(uneven, -1)


def state_space(x):
    decay = (x[0, :, None, :] * x[:STEPS, :, 0].T[..., None]).sin()
    state, outputs = torch.zeros_like(x[0]), []
    for t in range(STEPS):
        state = decay[:, t] * state + x[t]
        outputs.append(state @ x[t, 0])
    return torch.stack(outputs, -1)


PROGRAMS = [recurrence, through_views, through_reshapes, computed_pieces, state_space]
PROGRAMS += [pytest.param(x, marks=pytest.mark.every_target) for x in (overlapping, joins)]


@pytest.mark.parametrize("program", PROGRAMS)
def test_static_sizes(program):
    check(program, torch.randn(STEPS, 5, 18))


@pytest.mark.parametrize("program", [recurrence, joins])
def test_dynamic_sizes_in_halves(program):
    x, other = (torch.randn(STEPS, rows, 18).bfloat16() for rows in (5, 33))
    check(program, x, dynamic_shapes=({1: Dim("n", min=2)},), also=[(other,)])


@pytest.mark.every_target
def test_state_is_updated_where_it_lies():
    def step(m, x):
        old = m.cache[2] + m.cache[3]
        m.cache[2] = x
        return old, m.cache.sum(0)

    calls = [(torch.randn(20),) for _ in range(3)]
    check_calls(lambda: Net(step, buffers={"cache": torch.randn(5, 20)}), *calls)


def test_an_update_inside_a_row_of_dynamic_length():
    def f(x):
        out = x * 2
        out[:, 1:3] = 0
        return out + out.sum()

    check(f, torch.randn(6, 7, 4), dynamic_shapes=({1: Dim.AUTO},))
