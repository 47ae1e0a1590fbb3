"""Malformed torch IR gives a result or a diagnostic: no crash, no hang, and no invalid output.

Set TALLOW_FUZZ_SEED and TALLOW_FUZZ_ROUNDS to search further than the default does.
"""

import os
import random
import re
import subprocess

import pytest

from fuzz.torch_ir import DTYPES, INTS, SIZES, lit_functions, random_calls
from tallow._bindings.abi import BUILD

SEED = int(os.environ.get("TALLOW_FUZZ_SEED", "0"))
ROUNDS = int(os.environ.get("TALLOW_FUZZ_ROUNDS", "1"))

TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
STAGES = "canonicalize,torch-refine-types,convert-torch-to-scf,convert-torch-to-linalg"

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


def mutated_lit_tests(count, seed):
    rng = random.Random(seed)
    return [mutated(rng, mutated(rng, text)) for text in lit_functions() for _ in range(count)]


@pytest.mark.parametrize(
    ("generate", "count", "pipeline"),
    [
        (random_calls, 1, TO_LINALG),
        (random_calls, 1, STAGES),
        (random_calls, 1, "torch-decompose-complex-ops"),
        (random_calls, 1, "tallow-cpu-pipeline"),
        (mutated_lit_tests, 2, TO_LINALG),
        (mutated_lit_tests, 2, STAGES),
        (mutated_lit_tests, 1, "tallow-cpu-pipeline"),
    ],
)
def test_no_input_breaks_the_compiler(generate, count, pipeline):
    cases = generate(count * ROUNDS, SEED)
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
