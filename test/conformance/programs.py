"""Generates random programs, as Python source, whose right answer is not a matter of rounding.

A step is tried in eager as it is drawn. A value is exact if no step before it rounded; only exact
values reach steps that would blow a rounding error up, such as comparisons and casts.
"""

import math
import random
import warnings
from dataclasses import dataclass, replace

import torch

from tallow.testing import widen

DTYPES = "float32 float32 float32 int64 int64 bool half bfloat16 double int32 uint8 int8".split()
SIZES = (0, 1, 1, 2, 2, 3, 3, 3, 4, 5, 7, 8, 9, 17, 33)
LAYOUTS = ("dense", "dense", "dense", "transposed", "strided", "offset")
LIMIT = 2048  # on finite floats, which keeps float16 from overflowing

# In a step {x}, {y} and {z} are values, {d} and {e} dims, {i} and {j} indices, {n} a small count,
# {s} a number, {k} a truth value and {t} a dtype.
STABLE = """
    -{x} | {x}.abs() | {x} * {y} | {x} * {s} | {x}.relu() | torch.maximum({x}, {y})
    torch.minimum({x}, {y}) | {x}.clamp(-1, 2) | {x}.amax({d}, {k}) | {x}.amin({d}, {k})
    {x}.transpose({d}, {e}) | {x}.reshape(-1) | {x}.flatten({d}) | {x}.unsqueeze({d})
    {x}.squeeze({d}) | {x}.select({d}, {i}) | {x}[{i}:{j}] | {x}[..., {i}::{n}] | {x}.flip({d})
    {x}.expand({n}, *{x}.shape) | {x}.reshape({n}, -1) | {x}.diagonal({i}, {d}, {e}) | {x}.clone()
    {x}.unfold({d}, {n}, 2) | {x}.chunk({n}, {d})[-1] | {x}.roll({i}, {d}) | {x}.contiguous()
    {x}.repeat_interleave({n}, {d}) | {x}.repeat({n}, *[1] * {x}.dim()) | {x}.tril({i})
    torch.cat([{x}, {y}], {d}) | torch.stack([{x}, {y}], {d}) | F.pad({x}, ({i}, {j}), value=1)
    {x}.index_select({d}, torch.tensor([0, {n}, 0])) | {x}[torch.tensor([{i}, {j}])]
"""
ROUNDING = """
    {x}.tanh() | {x}.sigmoid() | {x}.erf() | F.gelu({x}) | F.silu({x}) | {x}.abs().sqrt()
"""
EXACT_OPERANDS = """
    {x} + {y} | {x} - {y} | {x} + {s} | {s} - {x} | torch.add({x}, {y}, alpha={i}) | {x} ** 2
    {x} // {y} | {x} % {y} | {x} % {s} | {x}.fmod({y}) | {x}.div({s}, rounding_mode="trunc")
    {x} < {y} | {x} >= {s} | {x} == {y} | {x} != {s} | {x} & {y} | {x} ^ {y} | ~{x}
    {x}.logical_or({y}) | {x}.isnan() | {x}.isinf() | {x}.sign() | {x}.floor() | {x}.round()
    torch.where({z} > 0, {x}, {y}) | {x}.masked_fill({y} < 1, {s}) | {x}.nan_to_num(1, 2, -2)
    {x}.sum({d}, {k}) | {x}.sum() | {x}.prod({d}) | {x}.cumsum({d}) | {x}.any({d}) | {x}.all()
    {x}.argmax({d}, {k}) | {x}.argmin() | {x}.max({d}).indices | {x}.min({d}).values
    {x}.sort(dim={d}, descending={k}, stable=True).indices | {x} @ {y} | {x} @ {x}.mT
    {x}.gather({d}, {x}.argsort(dim={d}, stable=True)) | {x}.clamp(0, 100).nan_to_num().to({t})
    {x}.index_add({d}, torch.tensor([0, 0]), {x}.narrow({d}, 0, 2)) | {x}.bool() | {x}.double()
    {x}.add_({y}.clone()) | {x}.mul_({s}) | {x}.sub_({s}) | {x}.clamp_(min={s}) | {x}.neg_()
    {x}[{i}].fill_({n}) | {x}[..., {i}:].zero_() | {x}.masked_fill_({y} > 0, {n}) | {x}.relu_()
    {x}.transpose({d}, {e})[{i}:].mul_(2) | {x}.copy_({x}.flip({d}))
    {x}.select({d}, {i}).add_({n}) | {x}.index_put_((torch.tensor([{i}]),), {x}[{j}].clone())
"""
EXACT_OPERANDS_ROUNDING = """
    {x} / {s} | {x} / ({y}.abs() + 1) | {x}.exp() | {x}.log() | {x}.sin() | {x}.mean({d}, {k})
    {x}.softmax({d}) | {x}.log_softmax({d}) | {x}.logsumexp({d}) | {x}.var({d})
"""


@dataclass(frozen=True)
class Template:
    text: str
    needs_exact: bool
    rounds: bool


TEMPLATES = [
    Template(text.strip(), needs_exact, rounds)
    for table, needs_exact, rounds in (
        (STABLE, False, False),
        (ROUNDING, False, True),
        (EXACT_OPERANDS, True, False),
        (EXACT_OPERANDS_ROUNDING, True, True),
    )
    for line in table.strip().splitlines()
    for text in line.split(" | ")
]


@dataclass(frozen=True)
class Input:
    name: str
    shape: tuple
    dtype: str
    layout: str
    special: bool  # holds NaN and infinity
    seed: int

    def make(self):
        dtype, generator = getattr(torch, self.dtype), torch.Generator().manual_seed(self.seed)
        values = torch.randint(-8, 9, self.shape, generator=generator)
        if dtype.is_floating_point:
            values = values / 2
            for code, special in ((4, math.inf), (-4, -math.inf), (3.5, math.nan)):
                values[(values == code) & self.special] = special
        values = values > 0 if dtype is torch.bool else values.to(dtype)
        if self.layout == "transposed" and values.dim():
            return values.transpose(0, -1).contiguous().transpose(0, -1)
        if self.layout in ("strided", "offset"):
            dim = -1 if self.layout == "strided" else 0
            return torch.stack([values, values], dim).select(dim, 1)
        return values


@dataclass(frozen=True)
class Step:
    name: str
    template: Template
    fields: tuple  # pairs, for the template

    @property
    def text(self):
        return self.template.text.format(**dict(self.fields))

    @property
    def operands(self):
        return [
            name for key, name in self.fields if key in "xyz" and f"{{{key}}}" in self.template.text
        ]


def _evaluate(text, values):
    return eval(text, {"torch": torch, "F": torch.nn.functional, **values})


@dataclass(frozen=True)
class Program:
    inputs: tuple
    steps: tuple

    def source(self):
        """It returns the values that no step reads, so that the others can be fused away."""
        read = {name for step in self.steps for name in step.operands}
        results = [step.name for step in self.steps if step.name not in read]
        header = f"def f({', '.join(x.name for x in self.inputs)}):"
        body = [f"    {step.name} = {step.text}" for step in self.steps]
        return "\n".join([header, *body, f"    return [{', '.join(results)}]"])

    def function(self):
        scope = {"torch": torch, "F": torch.nn.functional}
        exec(self.source(), scope)
        return scope["f"]

    def arguments(self):
        return [x.make() for x in self.inputs]

    def __str__(self):
        return "\n".join([*(f"# {x}" for x in self.inputs), self.source()])

    def simpler(self):
        """Yields programs that are one change smaller. Not all of them are valid."""
        inputs, steps = self.inputs, self.steps
        for i in reversed(range(len(steps))):
            before, step, after = steps[:i], steps[i], steps[i + 1 :]
            for operand in dict.fromkeys(step.operands):
                rewired = [
                    replace(
                        s, fields=tuple((k, operand if v == step.name else v) for k, v in s.fields)
                    )
                    for s in after
                ]
                yield Program(inputs, (*before, *rewired))
        for i, x in enumerate(inputs):
            yield Program(inputs[:i] + inputs[i + 1 :], steps)
            for change in ({"layout": "dense"}, {"special": False}, {"dtype": "float32"}):
                yield Program((*inputs[:i], replace(x, **change), *inputs[i + 1 :]), steps)
        for size in sorted({size for x in inputs for size in x.shape if size > 2}, reverse=True):
            shapes = [tuple((n + 1) // 2 if n == size else n for n in x.shape) for x in inputs]
            halved = (replace(x, shape=shape) for x, shape in zip(inputs, shapes, strict=True))
            yield Program(tuple(halved), steps)

    def trial(self):
        """The values after an eager run, or None if a step fails or its answer is open to doubt."""
        values = {x.name: x.make() for x in self.inputs}
        rounded = set()
        try:
            with warnings.catch_warnings(action="ignore"):
                is_sound = all(_try_step(step, values, rounded) for step in self.steps)
        except (RuntimeError, IndexError, TypeError, ValueError, KeyError):
            return None
        return values if is_sound else None


def _is_valid_when_filled(step, operands):
    """Eager returns early for an empty tensor, without looking at its dtype or the indices."""
    filled = {name: x.new_ones([n or 1 for n in x.shape]) for name, x in operands.items()}
    try:
        _evaluate(step.text, filled)
    except (RuntimeError, IndexError) as error:
        return not isinstance(error, NotImplementedError | IndexError)
    return True


def _try_step(step, values, rounded):
    operands = {name: values[name] for name in step.operands}
    inexact = [x for x in operands.values() if x.untyped_storage()._cdata in rounded]
    if inexact and step.template.needs_exact:
        return False
    if any(x.numel() == 0 for x in operands.values()) and not _is_valid_when_filled(step, operands):
        return False
    versions = [x._version for x in operands.values()]
    precise = _evaluate(step.text, widen(operands))
    result = values[step.name] = _evaluate(step.text, operands)
    for x, version in zip(operands.values(), versions, strict=True):
        if x._version != version and 0 in x.stride():
            return False  # The order of writes to overlapping elements is unspecified.
    if result.numel() > 20_000 or result.dim() > 6 or any(x.dtype != result.dtype for x in inexact):
        return False
    is_same = torch.equal(result.double().nan_to_num(0.3), precise.double().nan_to_num(0.3))
    if not result.is_floating_point():
        return is_same
    if inexact or step.template.rounds or not is_same:
        rounded.add(result.untyped_storage()._cdata)
    return bool(((precise.abs() <= LIMIT) | ~precise.isfinite()).all()) and torch.equal(
        result.isfinite(), precise.isfinite()
    )


def generate(seed):
    rng = random.Random(seed)
    base = [rng.choice(SIZES) for _ in range(rng.choice((0, 1, 2, 2, 2, 3, 3, 4)))]
    while math.prod(base) > 4000:
        base.pop()
    inputs = []
    for name in "abc"[: rng.randint(1, 3)]:
        kept = base[rng.choice((0, 0, rng.randint(0, len(base)))) :]
        shape = tuple(1 if rng.random() < 0.15 else size for size in kept)
        dtype, layout = rng.choice(DTYPES), rng.choice(LAYOUTS)
        inputs.append(Input(name, shape, dtype, layout, rng.random() < 0.25, rng.randrange(1000)))

    program, length = Program(tuple(inputs), ()), rng.randint(2, 7)
    while len(program.steps) < length:
        names = [item.name for item in program.inputs + program.steps]
        fields = {
            "x": rng.choice(names + names[-1:] * len(names)),
            **{key: rng.choice(names) for key in "yz"},
            **{key: rng.randint(-2, 2) for key in "deij"},
            "n": rng.randint(1, 3),
            "s": rng.choice((2, -3, 1, 0.5, -1.5, 2.0)),
            "k": rng.random() < 0.5,
            "t": f"torch.{rng.choice(DTYPES)}",
        }
        step = Step(f"v{len(program.steps)}", rng.choice(TEMPLATES), tuple(fields.items()))
        longer = Program(program.inputs, (*program.steps, step))
        if longer.trial():
            program = longer
    return program
