"""Torch IR to start from: the functions of the lit tests, and random calls of every op."""

import random
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DTYPES = ["f32", "f64", "f16", "bf16", "si64", "si32", "ui8", "i1", "complex<f32>"]
DTYPES += ["f8E4M3FN", "ui32", "ui64", "!torch.qint8"]
SIZES = ["0", "1", "1", "2", "2", "3", "4", "?", "?"]
INTS = [0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, 4, 6, 17, -17, 2**31, 2**63 - 1, -(2**63)]
FLOATS = ["0.0", "0.5", "2.0", "-1.0", "1.0e300", "0x7FF0000000000000", "0x7FF8000000000000"]
WORDS = ["", "none", "mean", "sum", "floor", "tanh", "constant", "reflect", "same", "ij,jk", "%s"]


class RandomCall:
    """A function that applies one op to operands which fit its schema, and little else."""

    def __init__(self, rng, op, arguments, results):
        self.rng, self.parameters, self.lines = rng, [], []
        self.sizes = rng.choices(SIZES, k=rng.choice([0, 1, 2, 2, 3, 3, 4, 4, 5]))
        self.dtype = rng.choice(["f32"] * 8 + DTYPES)
        self.length = rng.choice([1, 2, len(self.sizes), max(len(self.sizes) - 2, 0)])
        operands = [self.value(kind) for kind in arguments]
        names, types = (", ".join(operand[i] for operand in operands) for i in (0, 1))
        declared = ", ".join(self.result_type(kind) for kind in results)
        # A function cannot return a list or a number of unknown kind.
        kept = [i for i, kind in enumerate(results) if kind in ("Tensor", "int", "float", "bool")]
        returned = ", ".join(self.result_type(results[i]) for i in kept)
        bound = f"%r:{len(results)} = " if results else ""
        self.lines.append(f'{bound}"torch.{op}"({names}) : ({types}) -> ({declared})')
        self.lines.append(
            f'"func.return"({", ".join(f"%r#{i}" for i in kept)}) : ({returned}) -> ()'
        )
        header = f"func.func @f({', '.join(self.parameters)}) -> ({returned}) {{"
        self.text = "\n  ".join([header, *self.lines]) + "\n}"

    @staticmethod
    def result_type(kind):
        names = {"Tensor": "vtensor", "Scalar": "number", "t": "any", "Any": "any"}
        word = re.match(r"\w+", kind)[0]
        name = names.get(word, word if word in ("float", "bool", "str", "Device") else "int")
        return f"!torch.list<{name}>" if "[" in kind else f"!torch.{name}"

    def parameter(self, spelled):
        self.parameters.append(f"%p{len(self.parameters)}: {spelled}")
        return f"%p{len(self.parameters) - 1}", spelled

    def define(self, text, spelled):
        self.lines.append(f"%v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}", spelled

    def tensor(self):
        rng = self.rng
        sizes = [size if rng.random() < 0.9 else rng.choice(SIZES) for size in self.sizes]
        if rng.random() < 0.25:
            sizes = rng.choice([sizes[1:], sizes[1:2], sizes[::-1], [*sizes, "2"], ["1"] * 16])
        dtype = self.dtype if rng.random() < 0.7 else rng.choice(["si64"] * 6 + DTYPES)
        return self.parameter(f"!torch.vtensor<[{','.join(sizes)}],{dtype}>")

    def list(self, element):
        count = self.length if self.rng.random() < 0.7 else self.rng.choice([0, 1, 2, 3, 4, 6, 17])
        items = [self.value(element) for _ in range(count)]
        names, types = (", ".join(item[i] for item in items) for i in (0, 1))
        inner = self.result_type(element).removeprefix("!torch.")
        spelled = f"!torch.list<optional<{inner}>>" if "?" in element else f"!torch.list<{inner}>"
        return self.define(f"torch.prim.ListConstruct {names} : ({types}) -> {spelled}", spelled)

    def value(self, kind):
        rng = self.rng
        if kind.startswith("Generator") or (kind.endswith("?") and rng.random() < 0.5):
            return self.define("torch.constant.none", "!torch.none")
        if "[" in kind:
            return self.list(kind[: kind.index("[")])
        if kind.rstrip("?") in ("Scalar", "t", "Any"):
            kind = rng.choice(["int", "float", "bool"])
        name = self.result_type(kind).removeprefix("!torch.")
        if name == "vtensor":
            return self.tensor()
        if name in ("int", "float", "bool") and rng.random() < 0.08:
            return self.parameter(f"!torch.{name}")
        choices = {
            "int": INTS[:11] if rng.random() < 0.8 else INTS,
            "float": FLOATS,
            "bool": ["true", "false"],
            "str": [f'"{word}"' for word in WORDS],
            "Device": ['"cpu"'],
        }
        text = f"torch.constant.{name.lower()} {rng.choice(choices[name])}"
        return self.define(text, f"!torch.{name}")


def random_calls(count, seed):
    """For each op that has a lowering."""
    from tallow._bindings.compiler import lowered_ops  # which takes seconds, as it imports PyTorch

    rng = random.Random(seed)
    lowered = set(lowered_ops())
    table = (ROOT / "lib/Dialect/Torch/Schemas.inc").read_text()
    cases = []
    for op, *lists in re.findall(r'^\{"torch\.(.*?)", "(.*?)", "(.*?)"', table, re.MULTILINE):
        kinds = [[p.split()[0] for p in re.split(r", (?![^\[]*\])", text) if p] for text in lists]
        if op in lowered:
            cases += [RandomCall(rng, op, *kinds).text for _ in range(count)]
    return cases


def lit_functions():
    functions = []
    for path in sorted(
        [*ROOT.glob("test/Conversion/**/*.mlir"), *ROOT.glob("test/Dialect/**/*.mlir")]
    ):
        text = re.sub(r"(?m)^ *//.*\n", "", path.read_text())
        for alias, spelled in re.findall(r"(?m)^(!\w+) = (.*)$", text):
            text = re.sub(rf"{alias}\b(?![. ]=|\.)", spelled, text)
        functions += re.findall(r"(?ms)^func\.func @.*?^}", text)
    return functions
