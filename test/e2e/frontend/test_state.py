"""State is carried from call to call however the model keeps it, or the model is refused."""

import collections
import copy
import functools
import gc
import itertools
import pickle
import random
import time
import types
import weakref

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import tallow
from architectures import build as build_architecture
from harness import Net, check, check_calls
from tallow.testing import difference


def stream(count=4, shape=(4,)):
    return [(torch.randn(shape),) for _ in range(count)]


def recur(m, x):
    m.h = torch.tanh(m.h + x)
    return m.h


def holding(step, as_buffer, **tensors):
    def build():
        own = copy.deepcopy(tensors)
        return Net(step, own) if as_buffer else Net(step, **own)

    return build


@pytest.fixture(params=[True, False], ids=["buffer", "attribute"])
def as_buffer(request):
    return request.param


def test_a_result_that_is_also_state_is_not_overwritten(as_buffer):
    check_calls(holding(recur, as_buffer, h=torch.zeros(4)), *stream())


def test_state_in_nested_modules_with_the_same_names(as_buffer):
    cell = holding(recur, as_buffer, h=torch.zeros(4))
    check_calls(
        lambda: Net(
            lambda m, x: recur(m, m.inner(x)),
            {"h": torch.ones(4)},
            inner=nn.Sequential(cell(), cell()),
        ),
        *stream(),
    )


def test_delay_lines_and_swaps(as_buffer):
    def step(m, x):
        oldest, m.a, m.b, m.c, m.d = m.a, m.b, x, m.d, m.c + 1
        return oldest, m.c * 2

    tensors = {name: torch.randn(4) for name in "abcd"}
    check_calls(holding(step, as_buffer, **tensors), *stream(5))


def test_state_that_starts_as_one_tensor():
    def step(m, x):
        m.h, m.c = m.h + x, m.c * 2 + m.first
        return m.h - m.c

    def build():
        start = torch.ones(4)
        return Net(step, {"first": start, "h": start}, c=start)

    check_calls(build, *stream())


def test_state_that_parts_without_being_read():
    def step(m, x):
        m.a, m.b, m.spare, m.zero = m.b, x, m.table, torch.zeros(4)
        return x + 1

    def build():
        start = torch.ones(4)
        return Net(step, {"a": start, "table": torch.randn(4)}, b=start, zero=torch.ones(4))

    check_calls(build, *stream(3))


def test_an_assignment_leaves_another_name_for_the_old_tensor():
    def step(m, x):
        m.last = x
        return m.first * 2

    def build():
        start = torch.ones(4)
        return Net(step, first=start, last=start)

    check_calls(build, *stream(2))


def test_the_caller_may_reset_state(as_buffer):
    def step(m, x):
        m.total += x
        return recur(m, m.total) * 2

    def reset(m):
        m.h, m.total = torch.full((4,), 0.5), torch.ones(4)

    first, second, third = stream(3)
    build = holding(step, as_buffer, h=torch.zeros(4), total=torch.zeros(4))
    check_calls(build, first, second, reset, third, lambda m: m.h.zero_(), first)


def test_a_streaming_lstm_keeps_a_tuple():
    def step(m, x):
        y, m.state = m.lstm(x, m.state)
        return y

    def build():
        return Net(
            step, lstm=nn.LSTM(3, 5).eval(), state=(torch.zeros(1, 2, 5), torch.zeros(1, 2, 5))
        )

    check_calls(build, *stream(3, (4, 2, 3)))


def test_state_in_containers_and_objects():
    class Slotted:
        __slots__ = ("h",)

    def step(m, x):
        m.window.append(x * 2)
        m.table["sum"] = m.table["sum"] + m.window[0]
        m.items[1].add_(x)
        m.space.h = m.space.h - x
        m.slotted.h = m.slotted.h * 0.5 + x
        return m.table["sum"] + m.items[1] + m.space.h + m.slotted.h

    def build():
        slotted = Slotted()
        slotted.h = torch.ones(4)
        return Net(
            step,
            window=collections.deque([torch.zeros(4), torch.ones(4)], maxlen=2),
            table={"sum": torch.zeros(4)},
            items=[None, torch.zeros(4)],
            space=types.SimpleNamespace(h=torch.zeros(4)),
            slotted=slotted,
        )

    check_calls(build, *stream())


_total = torch.zeros(4)


def test_state_in_closures_and_globals():
    def build():
        h, count, norm = torch.zeros(4), torch.zeros(()), nn.BatchNorm1d(2)

        def f(x):
            nonlocal h
            h = h + x
            count.add_(1)
            return h * count, norm(x.view(2, 2)), norm.running_mean + 0

        return f

    check_calls(build, *stream())

    def add_to_global(x):
        global _total
        _total = _total + x
        return _total * 2

    compiled = tallow.compile(add_to_global, (torch.ones(4),))
    assert [compiled(torch.ones(4))[0].item() for _ in range(3)] == [2, 4, 6]
    assert _total.tolist() == [3] * 4


def test_state_that_only_a_partial_or_a_bound_method_leads_to():
    class Slotted:
        __slots__ = ("h",)
        step = recur

    def step(table, x, *, space):
        table["h"] = table["h"] + recur(space, x)
        return table["h"]

    def build():
        slotted, space = Slotted(), types.SimpleNamespace(h=torch.ones(4))
        slotted.h = torch.zeros(4)
        return slotted.step, functools.partial(step, {"h": torch.zeros(4)}, space=space)

    for function, twin in zip(build(), build(), strict=True):
        compiled = tallow.compile(function, (torch.ones(4),))
        for (x,) in stream(3):
            torch.testing.assert_close(compiled(x), twin(x))


def test_state_outlives_its_model(as_buffer):
    model = holding(recur, as_buffer, h=torch.zeros(4))()
    twin, alive = copy.deepcopy(model), weakref.ref(model)
    compiled = tallow.compile(model, (torch.ones(4),))
    del model
    gc.collect()
    assert alive() is None
    for (x,) in stream():
        torch.testing.assert_close(compiled(x), twin(x))


def test_writes_through_data(as_buffer):
    def step(m, x):
        m.mean.data.mul_(0.5).add_(x.data)
        m.mean.data = m.mean.data.float()
        m.layer.weight.data.clamp_(-0.1, 0.1)
        x.data[0] = 3
        return m.layer(x - m.mean)

    def build():
        model = holding(step, as_buffer, mean=torch.ones(4))()
        model.layer = nn.Linear(4, 2)
        return model

    check_calls(build, *stream())


def test_tensors_that_share_memory(as_buffer):
    def step(m, x):
        m.whole[1].add_(x)
        m.corner.mul_(2)
        m.twin.sub_(1).detach()
        m.whole[:, 0].copy_(x[:3])
        m.left.add_(x[:2])
        return m.column + 0, m.whole.sum(), m.one * 2, m.right - m.left

    def build():
        whole, one, halves = torch.randn(3, 4), torch.ones(2), torch.zeros(2, 2)
        tensors = {
            "unused": whole[2],
            "column": whole[:, 2],
            "whole": whole,
            "corner": whole[1:, 1:3],
            "one": one,
            "twin": one,
        }
        tensors |= {"left": halves[:, 0], "right": halves[:, 1]}
        return Net(step, tensors) if as_buffer else Net(step, **tensors)

    check_calls(build, *stream())


@pytest.mark.parametrize("start", [0, 1])
def test_memory_that_is_shared_for_one_call_is_refused(start):
    def step(m, x):
        m.a.add_(x)
        m.b = m.b * 2
        return m.b

    store = torch.zeros(5)
    with pytest.raises(tallow.CompileError, match="'a', which shares memory with 'b' only until"):
        tallow.compile(Net(step, {"a": store[:4], "b": store[start:][:4]}), (torch.ones(4),))


def test_a_tied_weight_that_is_written():
    def build():
        table, head = nn.Embedding(7, 4, max_norm=0.7), nn.Linear(4, 7)
        head.weight = table.weight
        return nn.Sequential(table, head)

    check_calls(build, (torch.tensor([1, 2]),), (torch.tensor([6, 1]),))


def test_values_that_the_model_leaves_behind():
    features = {}

    def step(m, x):
        m.last, m.rows, m.was_called = (m.layer(x), x.argmax().item()), x.shape[0], True
        return m.last[0].relu()

    def build():
        layer = nn.Linear(4, 2)
        layer.register_forward_hook(lambda module, _, y: features.update({id(module): y}))
        return Net(step, layer=layer, was_called=False)

    check_calls(
        build, (torch.randn(3, 4),), (torch.randn(5, 4),), dynamic_shapes=(({0: Dim("n")},),)
    )
    torch.testing.assert_close(*features.values())


def test_caches_and_reparametrised_weights_are_no_state():
    def step(m, x):
        if m.table is None or m.length < x.shape[0]:
            m.length, m.table = x.shape[0], torch.arange(x.shape[0])[:, None] * m.layer.bias
        m.mask = m.mask.to(x.device)
        _ = random.random() < 0.1 if m.training else np.random.uniform()
        return m.layer(x) * m.mask + m.table[: x.shape[0]]

    layer = nn.utils.weight_norm(nn.Linear(4, 2))
    model = Net(step, layer=layer, table=None, length=0, mask=torch.tensor([1.0, 0.0])).eval()
    compiled = tallow.compile(model, (torch.randn(3, 4),), dynamic_shapes=(({0: Dim("n")},),))
    assert model.table is None
    with torch.no_grad():
        for x in (torch.randn(5, 4), torch.randn(2, 4), torch.randn(7, 4)):
            torch.testing.assert_close(compiled(x), model(x))


def test_a_cached_function_is_left_usable():
    ramp = functools.cache(torch.arange)
    check(lambda x: x + ramp(4), torch.ones(4))


def test_containers_that_are_arguments():
    def f(x, cache, log):
        cache[0] = cache[0] + x
        cache[1]["new"] = cache[1].pop("old") * 2
        log.append(x.sum())
        return cache[0] * 2

    arguments = torch.randn(3), [torch.randn(3), {"old": torch.randn(2)}], []
    compiled = check(f, *arguments)
    inner = arguments[1][1]
    compiled(*arguments)
    assert arguments[1][1] is inner and list(inner) == ["new"]


def test_a_cache_of_transformers_is_updated_in_place():
    model, inputs = build_architecture("llama")
    ids = inputs()["input_ids"]
    with torch.no_grad():
        ours = model(ids, use_cache=True).past_key_values
        theirs = copy.deepcopy(ours)
        compiled = tallow.compile(
            model, (ids[:, :2],), {"past_key_values": ours, "use_cache": True}
        )
        assert ours.get_seq_length() == 9
        actual = compiled(ids[:, :2], past_key_values=ours, use_cache=True)
        expected = model(ids[:, :2], past_key_values=theirs, use_cache=True)
    assert isinstance(ours, hf.DynamicCache) and ours.get_seq_length() == 11
    assert difference((actual, ours), (expected, theirs)) is None


def count_calls(m, x):
    m.count += 1
    return x * 2 if m.count % 100 == 0 else x


def remember_first(m, x):
    m.h = x if m.h is None else m.h
    return x + m.h


def grow(m, x):
    m.past = torch.cat([m.past, x])
    return m.past.sum()


def initialise_once(m, x):
    if not m.count:
        m.scale.copy_(x.std())
        m.count = 1
    return x / m.scale


def draw_once(m, x):
    m.h = torch.randn(4) if m.h is None else m.h
    return x + m.h


def assign_data(m, x):
    m.scale.data = m.scale + x.sum()
    return x * m.scale


def keep_object(m, x):
    m.h = torch.distributions.Normal(x, 1.0, validate_args=False)
    return x + 1


def count_in_function(m, x):
    count_in_function.calls = getattr(count_in_function, "calls", 0) + 1
    return x


def count_in_class(m, x):
    type(m.tally).calls += 1
    return x


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (count_calls, "'count' changes at every call"),
        (count_in_class, "'Tally.calls' changes at every call"),
        (remember_first, "changes 'h', and then its second call differs"),
        (grow, "'past' changes at every call"),
        (initialise_once, "changes 'count'"),
        (draw_once, "changes 'h'"),
        (assign_data, "x.data = y(.|\n)*m.scale.data = "),
        (keep_object, "'h' keeps values"),
        (lambda m, x: m.log.append(x) or x + 1, "'log' keeps values"),
        (lambda m, x: m.log.append(1) or x + 1, "'log' changes at every call"),
        (lambda m, x: x * next(m.counter), "the iterator 'counter'"),
        (lambda m, x: x * time.time_ns(), "uses 'time'"),
        (lambda m, x: x * m.array.__iadd__(1).sum(), "NumPy array 'array'"),
        (count_in_function, "'count_in_function.calls' changes"),
        (lambda m, x: x * random.random(), "draws from the generator of Python"),
        (lambda m, x: x if random.random() < 0.999 else -x, "draws from the generator of Python"),
        (lambda m, x: x.roll(np.random.randint(4)), "draws from the generator of Python or NumPy"),
        (lambda m, x: x * m.dice.uniform(), "draws from 'dice'"),
        (lambda m, x: (torch.manual_seed(0), torch.rand_like(x))[1], "cannot seed"),
        (lambda m, x: (torch.set_rng_state(m.seed), torch.rand_like(x))[1], "cannot seed"),
        (lambda m, x: torch.rand(4, generator=m.generator), "torch.Generator of its own"),
    ],
)
def test_python_state_is_refused_and_left_as_it_was(step, cause):
    class Tally:
        calls = 0

    plain = {
        "count": 0,
        "h": None,
        "log": [],
        "past": torch.zeros(2),
        "tally": Tally(),
        "array": np.zeros(2),
    }
    sources = {
        "counter": itertools.count(),
        "dice": np.random.default_rng(0),
        "generator": torch.Generator(),
    }
    model = Net(step, {"scale": torch.ones(())}, seed=torch.get_rng_state(), **plain, **sources)
    with pytest.raises(tallow.CompileError, match=cause):
        tallow.compile(model, (torch.randn(4),))
    assert all(getattr(model, name) is value for name, value in plain.items())
    assert model.log == [] and Tally.calls == 0 and not model.array.any()


def test_a_size_that_is_kept_for_later_calls_is_refused():
    def step(m, x):
        m.first = x.shape[0] if m.first is None else m.first
        return x * m.first

    with pytest.raises(tallow.CompileError, match="'first' keeps a dynamic size"):
        tallow.compile(Net(step, first=None), (torch.ones(3),), dynamic_shapes=(({0: Dim("n")},),))


def test_views_among_the_results_are_views():
    def step(m, x):
        m.cache.add_(x[0])
        y, z = x * 2, x + 1
        return x.t()[1], m.cache[:2], y, y[:, : x.shape[0]].view(torch.int32), z[1:], z.unbind(1)[0]

    def scribble(results):
        for i, result in enumerate(results):
            result.add_(i)

    model, twin = (Net(step, {"cache": torch.zeros(4)}) for _ in range(2))
    compiled = tallow.compile(model, (torch.randn(3, 4),), dynamic_shapes=(({0: Dim.AUTO},),))
    for x in (torch.randn(2, 4), torch.randn(4, 3).t()):
        ours, theirs = copy.deepcopy(x), copy.deepcopy(x)
        actual, expected = compiled(ours), twin(theirs)
        scribble(actual), scribble(expected)
        assert difference((actual, ours, model.cache), (expected, theirs, twin.cache)) is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_state_of_its_own(duplicate, each_target):
    def step(m, x, seen):
        m.total.add_(x)
        old, m.last, m.h = m.last, x, m.h + m.total
        m.again, m.note = m.h, x * 3
        seen["h"] = m.again + old
        return m.h, old, m.total[1:], x[:2]

    def build():
        return Net(step, {name: torch.ones(4) for name in ("total", "last", "h", "again")})

    def call(function, x):
        return copy.deepcopy((function(x.clone(), seen := {}), seen))

    compiled, twin = tallow.compile(build(), (torch.ones(4), {})), build()
    call(compiled, torch.ones(4)), call(twin, torch.ones(4))
    copies = duplicate(compiled), duplicate(duplicate(compiled)), compiled
    for (x,) in stream(3):
        expected = call(twin, x)
        assert [difference(call(each, x), expected) for each in copies] == [None] * 3


def test_a_function_of_ir_can_be_pickled():
    compiled = tallow.compile_mlir(tallow.export_mlir(torch.neg, (torch.ones(2),)))
    assert pickle.loads(pickle.dumps(compiled))(torch.ones(2)).tolist() == [-1, -1]
