"""Malformed torch IR gives a result or a diagnostic: no crash, no hang, and no invalid output.

Set TALLOW_FUZZ_SEED and TALLOW_FUZZ_ROUNDS to search further than the default does.
"""

import os
import random
import re
import subprocess
from pathlib import Path

import pytest

from tallow.abi import BUILD
from tallow.compiler import lowered_ops

ROOT = Path(__file__).resolve().parents[2]
SEED = int(os.environ.get("TALLOW_FUZZ_SEED", "0"))
ROUNDS = int(os.environ.get("TALLOW_FUZZ_ROUNDS", "1"))

TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
STAGES = "canonicalize,torch-refine-types,convert-torch-to-scf,convert-torch-to-linalg"
DTYPES = ["f32", "f64", "f16", "bf16", "si64", "si32", "ui8", "i1", "complex<f32>"]
SIZES = ["0", "1", "1", "2", "2", "3", "4", "?", "?"]
INTS = [0, 0, 1, 1, 1, 2, 2, 3, -1, -1, -2, 4, 6, 17, -17, 2**31, 2**63 - 1, -(2**63)]
FLOATS = ["0.0", "0.5", "2.0", "-1.0", "1.0e300", "0x7FF0000000000000", "0x7FF8000000000000"]
WORDS = ["", "none", "mean", "sum", "floor", "tanh", "constant", "reflect", "same", "ij,jk", "%s"]

# Messages that blame the compiler: its own, and the verifiers' about the ops that it made.
SELF_INFLICTED = re.compile(
    r"error: (.*internal error|'(arith|math|complex|tensor|linalg|scf|cf|vector|llvm)\.[\w.]+' op"
    r"|operand #\d+ does not dominate).*"
)


def find_fault(cases, pipeline):
    command = [BUILD / "bin" / "tallow-opt", f"--pass-pipeline=builtin.module({pipeline})"]
    command += ["--split-input-file", "--mlir-print-op-on-diagnostic=false", "-o", os.devnull]
    source = "\n// -----\n".join(cases).encode()
    try:
        done = subprocess.run(command, input=source, capture_output=True, timeout=20 + len(cases))
    except subprocess.TimeoutExpired:
        return "a hang"
    if done.returncode not in (0, 1):
        return f"exit status {done.returncode}"
    blame = SELF_INFLICTED.search(done.stderr.decode(errors="replace"))
    return blame and blame[0]


def faults(cases, pipeline):
    """Describes each case that the pipeline mishandles. Cases run together until one does."""
    fault = find_fault(cases, pipeline)
    if not fault:
        return []
    if len(cases) > 1:
        half = len(cases) // 2
        return faults(cases[:half], pipeline) + faults(cases[half:], pipeline)
    is_about_the_input = fault.startswith("error") and fault == find_fault(cases, "")
    return [] if is_about_the_input else [f"{fault} from\n{cases[0]}"]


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


def random_calls(count):
    rng = random.Random(SEED)
    lowered = set(lowered_ops())
    table = (ROOT / "lib/Dialect/Torch/Schemas.inc").read_text()
    cases = []
    for op, *lists in re.findall(r'^\{"torch\.(.*?)", "(.*?)", "(.*?)"', table, re.MULTILINE):
        kinds = [[p.split()[0] for p in re.split(r", (?![^\[]*\])", text) if p] for text in lists]
        if op in lowered:
            cases += [RandomCall(rng, op, *kinds).text for _ in range(count)]
    return cases


MUTATIONS = [
    (r"(?<=[\[,])(\d+|\?)(?=[\],])", lambda rng, _: rng.choice([*SIZES, str(2**62)])),
    (r"(?<=vtensor<)\[[\d?,]*\]", lambda rng, _: rng.choice(["*", "[]", "[?]", "[2,?,3]"])),
    (r"(?<=\],)\w+(?=>)", lambda rng, _: rng.choice([*DTYPES, "unk", "ui64"])),
    (r"(?<=constant\.int )-?\d+", lambda rng, _: str(rng.choice(INTS))),
    (r"!torch\.(int|float|bool|none)\b", lambda rng, _: f"!torch.{rng.choice(['int', 'number'])}"),
    (r"(?<=torch\.)vtensor(?!\.)", lambda *_: "tensor"),
    (r"%\w+(?=[ ,)])", lambda rng, text: rng.choice(re.findall(r"%\w+", text))),
    (r", %\w+", lambda *_: ""),
]


def mutated(rng, text):
    """A type is mostly changed wherever it is written, or else the parser would catch it."""
    pattern, replace = rng.choice(MUTATIONS)
    matches = list(re.finditer(pattern, text))
    if not matches:
        return text
    match = rng.choice(matches)
    new = replace(rng, text)
    for whole in re.finditer(r"!torch\.v?tensor<.*?>+", text):
        if whole.start() <= match.start() < whole.end() and rng.random() < 0.9:
            changed = text[whole.start() : match.start()] + new + text[match.end() : whole.end()]
            return text.replace(whole[0], changed)
    return text[: match.start()] + new + text[match.end() :]


def mutated_lit_tests(count):
    rng = random.Random(SEED)
    functions = []
    for path in sorted(
        [*ROOT.glob("test/Conversion/**/*.mlir"), *ROOT.glob("test/Dialect/**/*.mlir")]
    ):
        text = re.sub(r"(?m)^ *//.*\n", "", path.read_text())
        for alias, spelled in re.findall(r"(?m)^(!\w+) = (.*)$", text):
            text = re.sub(rf"{alias}\b(?![. ]=|\.)", spelled, text)
        functions += re.findall(r"(?ms)^func\.func @.*?^}", text)
    return [mutated(rng, mutated(rng, text)) for text in functions for _ in range(count)]


@pytest.mark.parametrize(
    ("generate", "count", "pipeline"),
    [
        (random_calls, 2, TO_LINALG),
        (random_calls, 1, STAGES),
        (random_calls, 1, "tallow-cpu-pipeline"),
        (mutated_lit_tests, 4, TO_LINALG),
        (mutated_lit_tests, 2, STAGES),
        (mutated_lit_tests, 1, "tallow-cpu-pipeline"),
    ],
)
def test_no_input_breaks_the_compiler(generate, count, pipeline):
    cases = generate(count * ROUNDS)
    assert len(cases) > 100
    found = [f for i in range(0, len(cases), 128) for f in faults(cases[i : i + 128], pipeline)]
    assert not found, "\n\n".join(found)


@pytest.mark.parametrize(
    ("step", "count", "message"),
    [
        ("torch.prim.ListConstruct {0}, {0} : (!list, !list) -> !list", 60, "more than 1024 lists"),
        ("torch.derefine {0} : !list to !list", 30000, "more than 1024 lists"),
        ("torch.aten.add.t {0}, {0} : !list, !list -> !list", 60, "at most 65536 elements"),
    ],
)
def test_runaway_lists_are_refused(step, count, message):
    steps = "\n".join(f"%{i + 1} = {step.format(f'%{i}')}" for i in range(count))
    source = f"""
        !list = !torch.list<any>
        func.func @f(%n: !torch.int) -> !torch.int {{
          %0 = torch.prim.ListConstruct %n : (!torch.int) -> !list
          {steps}
          %length = torch.aten.len.t %{count} : !list -> !torch.int
          return %length : !torch.int
        }}"""
    command = [BUILD / "bin" / "tallow-opt", f"--{TO_LINALG}"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1 and message in done.stderr
