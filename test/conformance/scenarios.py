"""Generates modules that have state, as Python source, with a sequence of things to do to them.

All is in float64 and free of comparisons, so that no difference can be put down to rounding.
"""

import copy
import random
import textwrap
from dataclasses import dataclass, replace

import torch

import tallow
from conformance.state import state_of
from tallow.dynamo import tallow_backend
from tallow.testing import difference

WIDTH = 4
ROWS = (0, 1, 1, 2, 3, 4, 6)
DTYPE = torch.float64

# How a module holds the vector {s}. {t} is one that it holds already.
MEMBERS = (
    "self.register_buffer('{s}', vector())",
    "self.register_buffer('{s}', vector())",
    "self.register_buffer('{s}', vector(), persistent=False)",
    "self.{s} = vector()",
    "self.register_buffer('{s}', store[{i}:{i} + 4])",
    "self.{s} = store[{i}::2][:4]",
    "self.register_buffer('{s}', self.{t})",
    "self.{s} = self.{t}",
)
# Each line gives rows or a vector, or only has an effect. {r} is rows, {v} and {w} are vectors,
# {s} is state, and {i} is a small number.
ROW_STEPS = """
    {r} + {v} | ({r} * {v}).tanh() | self.linear({r}) | self.norm({r}) | self.drop({r})
    self.act(self.drop({r})) | {r}.relu_() | {r}.add_({v}.clone()) | {r}.mul_(0.5) | {r}.clone()
    {r}[:{i}] | {r}[{i}:] | {r}[-{i}:] | {r}[:-{i}] | {r}[::2] | {r}.flip(0) | {r}.detach()
    {r}.contiguous() | {r}.t().contiguous().t() | {r}.t().flatten().view(4, {r}.shape[0]).t()
    {r} - {r}.mean(0) if {r}.shape[0] > 1 else {r} * 2 | {r} if {r}.shape[0] == 1 else -{r}
    {r} / max({r}.shape[0], 1) | {r} * {r}[:2].shape[0] | {r} * (3 if self.training else 1)
    torch.cat([{v}[None], {r}]) | {r}.cumsum(0) | {r}.to(torch.float64) | {r} * self.gain
"""
VECTOR_STEPS = """
    {r}.sum(0) | ({v} * {w}).sin() | {v} - {w} | self.{s} | self.{s} | self.{s} * 0.5 + {v}
    {r}.amax(0) if {r}.numel() else {v} + 1 | {r}[0] if {r}.shape[0] else {v}
    {v}.view(2, 2).view(4) | {v}.detach() | {v}.flip(0)
    self.linear({v} + v) | self.linear.bias * v | {v}.sub_(1) | self.{s}.add_({v}.clone())
"""
EFFECTS = """
    self.{s} = {v} | self.{s} = {v} + self.{s} | self.{s} += {v}.tanh() | self.{s}.mul_(0.5)
    self.{s}.data.sub_({v}.clone()) | self.{s}[1:] = {v}[:3].clone() | self.{s}.copy_({v} * 2)
    self.{s}, self.{t} = self.{t}, self.{s} | self.last = {r} | cache[0] = cache[0] + {v}
    cache[0].add_(1) | {r}[:, {i}].zero_() | {r}[:1].neg_()
"""
CHANGES = """
    m.train() | m.eval() | m.norm.train() | m.gain = {i} + 0.5 | m.{s}.fill_({i})
    m.{s} = torch.full((4,), {i}.0, dtype=torch.float64) | m.linear.weight.data.mul_(1.5)
    m.linear.load_state_dict({{k: x.flip(0) for k, x in m.linear.state_dict().items()}})
    m.linear.bias[{i}] += 1 | m.linear.bias = nn.Parameter(m.linear.bias * 2)
    m.norm.reset_running_stats() | results and results[-1]['returned'][0].add_(1)
"""
SOURCE = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.gain = nn.Linear(4, 4).double(), nn.BatchNorm1d(4).double(), 2
        self.drop, self.act = nn.Dropout({dropout}), nn.ReLU(inplace=True)
        store = torch.randn(12, dtype=torch.float64)
{members}

    def forward(self, r, v, cache):
{steps}
        return {results}
"""


def _choices(table):
    return [text.strip() for line in table.strip().splitlines() for text in line.split(" | ")]


@dataclass(frozen=True)
class Call:
    rows: int
    is_transposed: bool = False
    seed: int = 0

    def arguments(self):
        generator = torch.Generator().manual_seed(self.seed)
        rows, *vectors = (
            torch.randn(shape, dtype=DTYPE, generator=generator)
            for shape in ((self.rows, WIDTH), WIDTH, WIDTH)
        )
        return rows.t().contiguous().t() if self.is_transposed else rows, vectors[0], vectors[1:]


@dataclass(frozen=True)
class Scenario:
    route: str  # "tallow.compile" or "torch.compile"
    members: tuple
    steps: tuple
    results: tuple
    events: tuple  # a `Call`, or a statement about the model `m`
    dropout: float
    is_training: bool
    is_dynamic: bool

    def source(self):
        members, steps = (
            textwrap.indent("\n".join(x), " " * 8) for x in (self.members, self.steps)
        )
        results = f"[{', '.join(self.results)}]"
        return SOURCE.format(members=members, steps=steps, results=results, dropout=self.dropout)

    def __str__(self):
        head = f"# {self.route}, training={self.is_training}, dynamic={self.is_dynamic}"
        return "\n".join([head, self.source().strip(), *map(str, self.events)])

    def build(self):
        scope = {"torch": torch, "nn": torch.nn, "vector": lambda: torch.randn(WIDTH, dtype=DTYPE)}
        exec(self.source(), scope)
        torch.manual_seed(0)
        return scope["Model"]().train(self.is_training)

    def trial(self):
        """Whether eager can make the first call."""
        try:
            return isinstance(self.events[0], Call) and _can_run(self.build(), self.events[0])
        except (AttributeError, IndexError):
            return False

    def simpler(self):
        for part in ("events", "steps", "results", "members"):
            items = getattr(self, part)
            for i in reversed(range(len(items))):
                if len(items) > 1:
                    yield replace(self, **{part: items[:i] + items[i + 1 :]})
        for i, step in enumerate(self.steps):
            name, _, text = step.partition(" = ")
            if name[1:].isdecimal() and text != name[0]:
                yield replace(
                    self, steps=(*self.steps[:i], f"{name} = {name[0]}", *self.steps[i + 1 :])
                )


def generate(seed):
    rng = random.Random(f"scenario {seed}")
    states, members = [], []
    for name in "abc"[: rng.randint(1, 3)]:
        kind = rng.choice(MEMBERS if states else MEMBERS[:-2])
        members.append(kind.format(s=name, t=states and rng.choice(states), i=rng.randint(0, 4)))
        states.append(name)
    values = {"r": ["r"], "v": ["v", "cache[0]"]}

    def fill(table):
        fields = {
            key: rng.choice(values[kind] + values[kind][-1:] * 2)
            for key, kind in ("rr", "vv", "wv")
        }
        fields |= {key: rng.choice(states) for key in "st"}
        return rng.choice(_choices(table)).format(i=rng.randint(1, 3), **fields)

    def call(rows):
        return Call(rows, rng.random() < 0.1, rng.randrange(1000))

    is_dynamic, first = rng.random() < 0.6, call(rng.choice((5, 7)))
    events = [first]
    for _ in range(rng.randint(2, 4)):
        events += [fill(CHANGES)] if rng.random() < 0.35 else []
        events.append(call(rng.choice(ROWS) if is_dynamic else first.rows))
    route = "torch.compile" if rng.random() < 0.25 else "tallow.compile"
    settings = rng.choice((0.0, 1.0)), rng.random() < 0.4, is_dynamic
    scenario = Scenario(route, tuple(members), (), ("r",), tuple(events), *settings)
    length = rng.randint(3, 7)
    while len(scenario.steps) < length:
        kind, name = rng.choice("rrvve"), None
        if kind == "e":
            step = fill(EFFECTS)
        else:
            name = f"{kind}{len(scenario.steps)}"
            step = f"{name} = {fill(ROW_STEPS if kind == 'r' else VECTOR_STEPS)}"
        if (longer := replace(scenario, steps=(*scenario.steps, step))).trial():
            scenario = longer
            values.get(kind, []).append(name)
    everything = [*values["r"], *values["v"], *(f"self.{name}" for name in states)]
    results = dict.fromkeys([values["r"][-1], values["v"][-1], rng.choice(everything)])
    return replace(scenario, results=tuple(results))


def _can_run(model, call):
    try:
        with torch.no_grad():
            copy.deepcopy(model)(*call.arguments())
    except (RuntimeError, ValueError, IndexError, NameError):
        return False
    return True


def _compile(scenario, model):
    if scenario.route == "torch.compile":
        torch.compiler.reset()
        return torch.compile(model, backend=tallow_backend, dynamic=scenario.is_dynamic)
    rows = {0: torch.export.Dim.AUTO} if scenario.is_dynamic else None
    return tallow.compile(
        model, scenario.events[0].arguments(), dynamic_shapes=(rows, None, [None])
    )


@torch.no_grad()
def play(scenario, refusals):
    """How it differs from eager, if it does. Each call that is refused is added to `refusals`.

    After every event it compares all results so far, with their arguments, and the state.
    """
    model, twin = scenario.build(), scenario.build()
    compiled, has_changed, ours, theirs = None, False, [], []
    for i, event in enumerate(scenario.events):
        if isinstance(event, str):
            has_changed = True
            for m, results in ((model, ours), (twin, theirs)):
                exec(event, {"torch": torch, "nn": torch.nn, "m": m, "results": results})
        elif _can_run(twin, event):
            arguments = event.arguments()
            try:
                try:
                    compiled = compiled if i else _compile(scenario, model)
                    returned = compiled(*arguments)
                except tallow.ChangedError:
                    if not has_changed:
                        raise
                    if not _can_run(twin, scenario.events[0]):
                        return None
                    compiled, has_changed = _compile(scenario, model), False
                    returned = compiled(*arguments)
            except tallow.CompileError as error:
                if "shares memory" not in str(error):
                    raise
                refusals.append(str(error))
                return None
            except tallow.ArgumentError as error:
                refusals.append(str(error))
                if not i:
                    raise
            else:
                ours.append({"returned": returned, "arguments": arguments})
                arguments = event.arguments()
                theirs.append({"returned": twin(*arguments), "arguments": arguments})
        if fault := difference([ours, state_of(model)], [theirs, state_of(twin)]):
            return f"after event {i}: {fault}"
    return None
