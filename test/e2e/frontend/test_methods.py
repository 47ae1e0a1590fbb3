"""`compile_methods`: any order of calls gives what it gives in eager, or the model is refused."""

import copy
import gc
import pickle
import random
import weakref

import pytest
import torch
import transformers as hf
from torch import nn
from torch.export import Dim

import tallow
from conformance.state import state_of
from tallow.testing import difference

X = torch.arange(4.0)


def model_with(buffers=(), **members):
    """Gives what builds such a module. Its functions are its methods, and the rest is copied."""
    methods = {name: x for name, x in members.items() if isinstance(x, type(model_with))}
    attributes = {name: x for name, x in members.items() if name not in methods}
    kind = type("Model", (nn.Module,), methods)

    def build():
        model = kind()
        own_buffers, own = copy.deepcopy((dict(buffers), attributes))
        for name, tensor in own_buffers.items():
            model.register_buffer(name, tensor)
        for name, value in own.items():
            setattr(model, name, value)
        return model

    return build


@pytest.fixture(params=["buffer", "attribute"])
def holding(request):
    def holding(tensors, **members):
        is_buffer = request.param == "buffer"
        return model_with(tensors, **members) if is_buffer else model_with(**tensors, **members)

    return holding


def check_methods(build, examples, also=(), **options):
    """Calls the methods in a random order: compiled, in a context of that, and eagerly."""
    model, twin = build(), build()
    compiled = tallow.compile_methods(model, examples, **options)
    assert difference(state_of(model), state_of(twin)) is None
    sides = {"eager": twin, "compiled": compiled, "context": compiled.new_context()}
    calls = [*examples.items(), *also]
    history = {side: [] for side in sides}
    with torch.no_grad():
        for name, args in calls + random.Random(0).choices(calls, k=24):
            args = [torch.randn_like(x) if x.is_floating_point() else x for x in args]
            for side, owner in sides.items():
                history[side].append(copy.deepcopy(getattr(owner, name)(*copy.deepcopy(args))))
            assert difference(state_of(model), state_of(twin)) is None, name
    for side in list(sides)[1:]:
        assert difference(history[side], history["eager"]) is None, side
    return compiled


def add(m, x):
    m.total.add_(x)


def peek(m):
    return m.total * 2


def clear(m):
    m.total.zero_()


Accumulator = model_with({"total": torch.ones(4)}, add=add, peek=peek, clear=clear)
ACCUMULATE = {"add": (X,), "peek": (), "clear": ()}


@pytest.mark.every_target
def test_one_method_writes_what_another_only_reads(each_target, tmp_path):
    compiled = check_methods(Accumulator, ACCUMULATE)
    compiled.clear(), compiled.add(X)
    compiled.save(tmp_path)
    loaded = tallow.load(tmp_path)
    assert list(loaded) == list(ACCUMULATE) and loaded.add(X) is None
    assert loaded.peek().tolist() == (4 * X).tolist() and compiled.peek().equal(2 * X)
    assert tallow.load(tmp_path, function="peek")().equal(2 * X)


def test_reads_that_the_tracer_would_fold(holding):
    def advance(m):
        m.position += 1

    def row(m):
        return m.table * m.position.item(), m.position, m.table[m.position % 5]

    build = holding(
        {"position": torch.tensor(0)}, table=torch.randn(5, 2), row=row, advance=advance
    )
    check_methods(build, {"row": (), "advance": ()})


def test_an_assignment_is_state_even_if_its_method_never_reads_it(holding):
    def encode(m, x):
        m.memory = m.layer(x)

    def decode(m, x):
        return m.layer(x) + m.memory

    def restart(m):
        m.memory = m.layer.bias * 1

    methods = {"encode": encode, "decode": decode, "restart": restart}
    build = holding({"memory": torch.zeros(4)}, layer=nn.Linear(4, 4), **methods)
    check_methods(build, {"decode": (X,), "encode": (X,), "restart": ()})


def test_one_method_assigns_what_another_writes_in_place(holding):
    def renew(m):
        m.total = torch.full((4,), 3.0)

    build = holding({"total": torch.ones(4)}, add=add, peek=peek, renew=renew)
    check_methods(build, {"add": (X,), "peek": (), "renew": ()})


def test_methods_without_arguments_swap_and_read_state(holding):
    def swap(m):
        m.total, m.spare = m.spare, m.total

    tensors = {"total": X * 2, "spare": X + 1}
    build = holding(tensors, swap=swap, add=add, both=lambda m: (m.spare, m.total - m.spare))
    check_methods(build, {"swap": (), "add": (X,), "both": ()})


def test_a_reset_to_the_tensor_that_is_there_already(holding):
    def step(m, x):
        m.h = torch.tanh(m.h + x)
        return m.h

    def reset(m):
        m.h = m.first

    first = torch.randn(4)
    build = holding({"first": first, "h": first}, step=step, reset=reset)
    check_methods(build, {"reset": (), "step": (X,)})


def test_a_list_and_its_items_are_assigned_by_different_methods():
    def step(m, x):
        m.layers[0] = m.layers[0] + x
        m.layers[1].add_(m.layers[0])
        return m.layers[1] * 1

    def reset(m):
        m.layers = [torch.zeros(4), torch.ones(4)]

    build = model_with(layers=[torch.randn(4), torch.randn(4)], step=step, reset=reset)
    compiled = check_methods(build, {"step": (X,), "reset": ()})
    gc.collect()  # The state outlives the model.
    for _ in range(2):
        compiled.reset()
        assert compiled.step(X).equal(X + 1) and compiled.step(X).equal(3 * X + 1)


def test_a_dict_that_methods_reach_by_different_paths():
    def step(m, x):
        m.first["h"] = m.first["h"] + x

    table = {"h": torch.ones(4)}
    build = model_with(first=table, second=table, step=step, read=lambda m: m.second["h"] * 2)
    check_methods(build, {"step": (X,), "read": ()})


def test_methods_that_see_different_views_of_one_storage(holding):
    def write(m, x):
        m.whole[1].add_(x)

    def bump(m):
        m.corner.mul_(-1)

    whole = torch.randn(3, 4)
    tensors = {"column": whole[:, 2], "whole": whole, "corner": whole[1:, 1:3]}
    build = holding(tensors, write=write, bump=bump, read=lambda m: (m.column + 1, m.column))
    check_methods(build, {"read": (), "write": (X,), "bump": ()})


def test_state_with_two_names_and_permuted_strides():
    def write(m, x):
        m.grid.add_(x)

    grid = torch.randn(4, 3).t()
    build = model_with({"grid": grid}, aliases=[grid], write=write, read=lambda m: m.aliases[0] + 1)
    assert list(check_methods(build, {"read": (), "write": (X,)}).state) == ["grid"]


def test_a_parameter_that_one_method_trains():
    def learn(m, x):
        m.layer.weight.data.sub_(0.1 * x)

    build = model_with(layer=nn.Linear(4, 3), learn=learn, forward=lambda m, x: m.layer(x))
    check_methods(build, {"forward": (X,), "learn": (X,)})


def test_state_that_is_read_only_at_a_small_size(holding):
    def run(m, x):
        return x + m.total if x.shape[0] == 1 else x * 2

    build = holding({"total": torch.ones(4)}, add=add, run=run)
    examples, shapes = {"run": (torch.ones(3, 4),), "add": (X,)}, {"run": ({0: Dim("n")},)}
    check_methods(build, examples, [("run", (torch.ones(1, 4),))], dynamic_shapes=shapes)


def test_any_object_may_have_the_methods():
    class Plain:
        def __init__(self):
            torch.manual_seed(0)
            self.layer, self.total = nn.Linear(4, 4), torch.zeros(4)

        def __call__(self, x, *, scale):
            self.total += self.layer(x) * scale

        peek = peek

    plain, twin = Plain(), Plain()
    examples, keywords = {"__call__": (X,), "peek": ()}, {"__call__": {"scale": torch.ones(())}}
    compiled = tallow.compile_methods(plain, examples, kwargs=keywords)
    for each in (compiled, twin):
        each(X, scale=torch.tensor(3.0))
    torch.testing.assert_close(compiled.peek(), twin.peek())


def test_values_that_are_left_behind_follow_eager():
    def step(m, x):
        m.phase, m.last = "running", x * 2
        return x + 1

    def reset(m):
        m.phase, m.last = "idle", None

    model = model_with(phase="idle", last=None, step=step, reset=reset)()
    compiled = tallow.compile_methods(model, {"step": (X,), "reset": ()})
    for _ in range(2):
        compiled.step(X)
        assert model.phase == "running" and model.last.equal(X * 2)
        compiled.reset()
        assert (model.phase, model.last) == ("idle", None)


def setter(**values):
    def change(m, x):
        for name, value in values.items():
            setattr(m, name, value(m, x))

    return change


@pytest.mark.parametrize(
    ("change", "use", "cause"),
    [
        (setter(flag=lambda *_: True), lambda m, x: -x if m.flag else x + 1, "depends on 'flag'"),
        (setter(kept=lambda _, x: x), lambda m, x: x + (1 if m.kept is None else m.kept), "'kept'"),
        (setter(total=lambda _, x: x[:1] * 2), lambda m, x: x + m.total, "depends on 'total'"),
        (setter(rows=lambda _, x: x.nonzero().shape[0]), lambda m, x: x * (m.rows > 9), "'rows'"),
        (lambda m, x: m.options.update(scale=3), lambda m, x: x * m.options["scale"], "options"),
        (lambda m, x: m.norm.train() and None, lambda m, x: m.norm(x), "'norm.training'"),
        (setter(total=lambda m, _: m.first), add, "makes 'total' and a weight share memory"),
        (setter(first=lambda m, _: m.total), lambda m, x: m.total.add_(m.first), "share memory"),
    ],
)
def test_what_a_context_could_not_repeat_is_refused(change, use, cause):
    plain = {"flag": False, "kept": None, "rows": 0, "options": {"scale": 1}}
    tensors = {"total": torch.ones(4), "first": torch.ones(4)}
    model = model_with(tensors, norm=nn.Dropout().eval(), change=change, use=use, **plain)()
    with pytest.raises(tallow.CompileError, match=cause):
        tallow.compile_methods(model, {"use": (X,), "change": (X,)})
    assert all(getattr(model, name) == value for name, value in plain.items())


@pytest.mark.parametrize("use", [peek, lambda m: setattr(m, "total", m.total * 2)])
def test_state_that_takes_a_dynamic_size_is_refused(use):
    model = model_with({"total": X}, change=setter(total=lambda _, x: x + 1), use=use)()
    shapes = {"change": ({0: Dim("n")},)}
    with pytest.raises(tallow.CompileError, match="'use': it depends on 'total', which calling"):
        tallow.compile_methods(model, {"use": (), "change": (X,)}, dynamic_shapes=shapes)


def test_each_method_is_guarded():
    def scaled(m, x):
        return m.layer(x + m.total) * m.scale

    members = {"layer": nn.Linear(4, 2), "scale": 2, "add": add, "scaled": scaled}
    model = model_with({"total": torch.ones(4)}, **members)()
    compiled = tallow.compile_methods(model, {"add": (X,), "scaled": (X,)})
    model.total = torch.zeros(4)
    model.add(X), compiled.add(X)
    torch.testing.assert_close(compiled.scaled(X), model.scaled(X))
    model.scale = 3
    with pytest.raises(tallow.ChangedError, match="'scale' is 3"):
        compiled.scaled(X)
    model.scale, model.layer = 2, copy.deepcopy(model.layer)  # The same program, traced again.
    torch.testing.assert_close(compiled.scaled(X), model.scaled(X))
    with pytest.raises(tallow.ArgumentError, match="must not share memory with 'x'"):
        compiled.add(model.total)
    model.layer.bias.data.add_(1)
    with pytest.raises(tallow.ChangedError, match="'layer.bias' has changed"):
        compiled.scaled(X)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_each_method_is_seeded():
    def fill(m):
        m.total.uniform_()

    build = model_with({"total": X}, fill=fill, noisy=lambda m: m.total + torch.rand(4))
    compiled = tallow.compile_methods(build(), {"fill": (), "noisy": ()})

    def draw(owner, seed):
        torch.manual_seed(seed)
        owner.fill()
        return owner.noisy().tolist()

    assert draw(compiled, 1) == draw(compiled.new_context(), 1) != draw(compiled, 2)


def test_names_that_the_result_has_itself(tmp_path):
    def adding(number):
        return lambda m, x: x + number

    names = ["forward", "save", "state", "new_context", "_private", "main", "free", 'a "b"', "é"]
    members = {name: adding(i) for i, name in enumerate(names)}
    compiled = tallow.compile_methods(model_with(**members)(), dict.fromkeys(names, (X,)))
    compiled.save(tmp_path)
    for each in (compiled, tallow.load(tmp_path), copy.deepcopy(compiled)):
        assert [each[name](X)[0] for name in each] == list(range(len(names)))
        assert each(X).equal(X) and each.state(X).equal(X + 2) and each._private(X).equal(X + 4)
        assert not each["state"].state
    with pytest.raises(AttributeError, match="no method 'absent', but only"):
        _ = compiled.absent


def test_a_lone_method_stays_a_method(tmp_path):
    compiled = tallow.compile_methods(model_with(main=lambda m, x: -x)(), {"main": (X,)})
    loaded = pickle.loads(pickle.dumps(compiled))
    assert loaded.main(X).equal(-X) and pickle.loads(pickle.dumps(loaded.main))(X).equal(-X)
    with pytest.raises(tallow.ArgumentError, match=r"call one of the methods \['main'\]"):
        loaded(X)


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ({}, {}, "`methods` must be a dict"),
        (["peek"], {}, "`methods` must be a dict"),
        ({"absent": ()}, {}, "the Model has no method 'absent'"),
        ({"total": ()}, {}, "no method 'total'"),
        ({"add": X}, {}, "method 'add': `args` must be a tuple"),
        ({"add": (X,)}, {"kwargs": {"add": [1]}}, "method 'add': `kwargs` must be a dict"),
        ({"add": (X,)}, {"kwargs": {"x": X}}, "`kwargs` has 'x'"),
        ({"add": (X,)}, {"dynamic_shapes": {"x": None}}, "`dynamic_shapes` has 'x'"),
        ({"add": (X,)}, {"dynamic_shapes": [None]}, "`dynamic_shapes` must be a dict"),
        ({"add": (X,)}, {"dynamic_shapes": {"add": {"y": None}}}, "method 'add': `dynamic_shapes`"),
    ],
)
def test_wrong_arguments(methods, options, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        tallow.compile_methods(Accumulator(), methods, **options)


@pytest.mark.parametrize("sparsify", [False, True])
def test_a_weight_is_stored_once_under_any_names(tmp_path, sparsify):
    first, second = nn.Linear(256, 256, bias=False), nn.Linear(256, 256, bias=False)
    first.weight.data *= torch.rand(256, 256) < 0.02
    second.weight = first.weight
    methods = {"one": lambda m, x: m.first(x), "many": lambda m, x: m.second(x)}
    build = model_with(first=first, second=second, **methods)
    examples = {"one": (torch.ones(1, 256),), "many": (torch.ones(40, 256),)}
    check_methods(build, examples, sparsify=sparsify).save(tmp_path)
    (weights,) = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size < first.weight.nbytes * (0.2 if sparsify else 1.2)


class Chat(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        config = hf.LlamaConfig(**sizes, **heads, vocab_size=99, tie_word_embeddings=True)
        self.model = hf.LlamaForCausalLM(config).eval()
        self.cache = hf.StaticCache(config, max_cache_len=128)
        self.cache.early_initialization(1, 2, 8, torch.float32, torch.device("cpu"))

    def prefill(self, ids):
        self.cache.reset()
        return self.decode(ids)

    def decode(self, ids):
        return self.model(ids, past_key_values=self.cache, use_cache=True).logits

    def length(self):
        return self.cache.get_seq_length()


def test_a_static_cache_of_transformers():
    ids = torch.randint(99, (1, 9))
    examples = {"prefill": (ids[:, :4],), "decode": (ids[:, 4:5],), "length": ()}
    also = [("prefill", (ids,)), ("prefill", (ids[:, :1],))]
    shapes = {"prefill": ({1: Dim("n", max=64)},)}
    state = check_methods(Chat, examples, also, dynamic_shapes=shapes).state
    assert set(state) == {f"cache.layers[0].{x}" for x in ("keys", "values", "cumulative_length")}
