"""Inputs at the limits in docs/limits.md work, and those past them are refused, under caps."""

import json
import re
import resource
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tallow
from commands import compile_text, run, tool
from harness import check
from tallow._bindings.compiler import trim_compiler


def caps(stack_bytes=8 << 20, seconds=5):
    """For a tool: 1 GiB of address space, of which MLIR's libraries take a third."""

    def apply():
        limits = {"AS": 1 << 30, "CPU": seconds, "STACK": stack_bytes, "CORE": 0}
        for name, limit in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))

    return {"preexec_fn": apply}


def branches(depth):
    opening = (f"%r{i} = scf.if %c -> f32 {{\n" for i in range(depth))
    closing = (
        f"scf.yield %r{i} : f32 }} else {{ scf.yield %x : f32 }}\n" for i in range(depth, 0, -1)
    )
    return f"""func.func @f(%c: i1, %x: f32) -> f32 {{
      {"".join(opening)} %r{depth} = arith.negf %x : f32
      {"".join(closing)} return %r0 : f32 }}"""


def calls(depth, each=1):
    bodies = ("".join([f"call @f{i + 1}() : () -> ()\n"] * each) for i in range(depth))
    functions = (f"func.func @f{i}() {{ {body} return }}" for i, body in enumerate([*bodies, ""]))
    return "\n".join(functions)


def holding(attribute):
    return f"func.func @f() attributes {{a = {attribute}}} {{ return }}"


def aliases(count, spelling):
    lines = (f"#a{i + 1} = {spelling.format(f'#a{i}')}" for i in range(count))
    return "\n".join(["#a0 = 0", *lines, holding(f"#a{count}")])


def lists(depth):
    return f"func.func private @g(!torch.{'list<' * depth}int{'>' * depth})"


def negation(spelled, op):
    return f"func.func @f(%x: {spelled}) -> {spelled} {{ %y = {op}\n return %y : {spelled} }}"


def torch_negation(sizes):
    spelled = f"!torch.vtensor<{sizes},f32>"
    return negation(spelled, f"torch.aten.neg %x : {spelled} -> {spelled}")


def builtin_negation(sizes):
    spelled = f"tensor<{''.join(f'{size}x' for size in sizes)}f32>"
    return negation(spelled, f"arith.negf %x : {spelled}")


def two_products(side):
    """Both are alive at once."""
    t = f"!torch.vtensor<[{side},{side}],f32>"
    products = (
        "%a = torch.aten.mm %x, %x",
        "%b = torch.aten.mm %a, %x",
        "%y = torch.aten.mm %a, %b",
    )
    body = "\n".join(f"{product} : {t}, {t} -> {t}" for product in products)
    return f"func.func @f(%x: {t}) -> {t} {{ {body}\n return %y : {t} }}"


WITHIN = {
    "regions": branches(63),
    "calls": calls(63),
    "brackets": holding("[" * 999 + "]" * 999),
    "brackets in text": "// " + "(" * 2000 + "\n" + holding('"\\"' + "[" * 2000 + '"'),
    "comparisons": holding(f"[{', '.join(['affine_set<(i) : (i >= 0, i <= 9)>'] * 2000)}]"),
    "torch rank": torch_negation([1, 2] * 8),
    "builtin rank": builtin_negation([1, 2] * 8),
    "tensor": builtin_negation([2**38]),
    "empty tensor": torch_negation([0, 2**24, 2**24]),
}

PAST = {
    "regions": (branches(64), "regions and calls nest deeper than the limit of 64"),
    "calls": (calls(5000), "regions and calls nest deeper than the limit of 64"),
    "inlining": (calls(60, each=2), "more ops than the limit of 1000000"),
    "region brackets": (
        branches(50000),
        ":1001: error: brackets nest deeper than the limit of 1000",
    ),
    "brackets": (holding("[" * 10**6), "brackets nest deeper than the limit of 1000"),
    "nested aliases": (aliases(50000, "[{0}]"), "brackets nest deeper than the limit of 1000"),
    "doubling aliases": (aliases(60, "[{0}, {0}]"), "more aliases than the limit of 1000000"),
    "torch containers": (lists(33), "types nest more than 32 deep"),
    "torch rank": (torch_negation([1] * 17), "more than 16 dims"),
    "vast torch rank": (torch_negation([1] * 10**5), "more than 16 dims"),
    "builtin rank": (builtin_negation([1] * 17), "rank 17: the limit is 16"),
    "vast builtin rank": (builtin_negation([1] * 10**5), "more sizes than the limit of 16"),
    "tensor": (builtin_negation([2**38 + 1]), "more than the limit of 1099511627776 bytes"),
    "overflow": (builtin_negation([2**62] * 3), "more than the limit of 281474976710656"),
    "empty overflow": (torch_negation([0, 2**63 - 1]), "more than the limit of 281474976710656"),
    "arena": (two_products(2**19), "alive here need more than the limit of 1099511627776 bytes"),
}


@pytest.mark.parametrize("name", WITHIN)
def test_ir_at_a_limit_compiles(name, tmp_path):
    compile_text(WITHIN[name], tmp_path, **caps())


@pytest.mark.parametrize("name", PAST)
def test_ir_past_a_limit_is_refused(name, tmp_path):
    text, message = PAST[name]
    (source := tmp_path / "in.mlir").write_text(text)
    assert message in tool("tallow-compile", source, "-o", tmp_path / "m", status=1, **caps())


def test_every_entry_measures_text_before_mlir_reads_it():
    text, message = PAST["brackets"]
    assert message in tool("tallow-opt", input=text.encode(), status=1, **caps())
    assert message in tool(
        "tallow-compile", "-", "-o", "m", input=text.encode(), status=1, **caps()
    )
    with pytest.raises(tallow.CompileError, match=message):
        tallow.compile_mlir(text)


def test_long_arithmetic_on_sizes_needs_little_stack(tmp_path):
    """Minima nest, and a sum has as many terms as there are of them."""
    typed = ": !torch.int, !torch.int -> !torch.int"
    steps = "".join(
        f"""%t{i} = torch.aten.add.int %m{i}, %a {typed}
            %m{i + 1} = torch.prim.min.int %t{i}, %b {typed}
            %s{i + 1} = torch.aten.add.int %s{i}, %m{i + 1} {typed}\n"""
        for i in range(600)
    )
    ports = ", ".join(f"%{name}: !torch.int" for name in ("a", "b", "m0", "s0"))
    text = f"func.func @f({ports}) -> !torch.int {{ {steps} return %s600 : !torch.int }}"
    compile_text(text, tmp_path, **caps(stack_bytes=256 << 10, seconds=60))
    expected = sum(min(3 * i, 1000) for i in range(1, 601))
    run(tmp_path, map(np.int64, (3, 1000, 0, 0)), expected=[np.int64(expected)])


def test_a_model_may_call_more_deeply_than_ir_may_nest():
    def descend(x, depth):
        return descend(x, depth - 1) if depth else x + 1

    assert tallow.compile(lambda x: descend(x, 600), (torch.ones(1),))(torch.ones(1)) == 2


@pytest.fixture
def module(tmp_path):
    return compile_text(builtin_negation(["?"]), tmp_path / "module")


def sparse_file(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def test_headers_past_their_limits_are_refused(module, tmp_path):
    def load(path):
        arguments = "-", "-o", tmp_path / "m", f"--weights={path}"
        return tool("tallow-compile", *arguments, input=b"", status=1, **caps())

    def call(*arguments):
        return tool("tallow-run", f"--module={module}", *arguments, status=1, **caps())

    weights, index, array = (tmp_path / name for name in ("w.safetensors", "w.json", "x.npy"))
    sparse_file(weights, struct.pack("<Q", 10**8 + 1), 10**8 + 9)
    assert "above the limit of 100000000" in load(weights)
    weights.write_bytes(struct.pack("<Q", 10**6) + b"[" * 10**6)
    assert "maximum parsing depth" in load(weights)
    sparse_file(index, b"{", 10**8 + 1)
    assert "above the limit of 100000000" in load(index)
    index.write_text(json.dumps({"weight_map": {"w": "../w.safetensors"}}))
    assert "names no file in its folder for 'w'" in load(index)
    array.write_bytes(b"\x93NUMPY\x02\x00" + struct.pack("<I", 2**32 - 1))
    assert "above the limit of 1048576" in call(f"--input=@{array}")
    sparse_file(module / "manifest.json", b"{", 10**8 + 1)
    assert "above the limit of 100000000" in call()


def test_json_that_does_not_fit_in_memory_is_not_called_damaged(module):
    (module / "manifest.json").write_text(f"[{'{},' * 10**6}0]")

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (64 << 20, 64 << 20))

    assert "out of memory" in tool("tallow-run", f"--module={module}", status=1, preexec_fn=cap)


CATCHING = """
import resource, sys, pytest, tallow

def fill(size):
    return tallow.compile_mlir(f'''func.func @f(%n: index, %v: f32) -> tensor<{size}xf32> {{
      %t = tensor.splat %v{"[%n]" if size == "?" else ""} : tensor<{size}xf32>
      return %t : tensor<{size}xf32> }}''')

dynamic, static = fill("?"), fill(2**28)
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (24 << 20), resource.RLIM_INFINITY))
for call in (dynamic, static, lambda *_: fill(1)):
    with pytest.raises(MemoryError):
        call(2**28, 1.0)
assert dynamic(2, 1.0).tolist() == [1, 1]
resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
assert fill(1)(0, 3.0).tolist() == [3]
"""


def test_python_catches_a_lack_of_memory_and_carries_on():
    done = subprocess.run([sys.executable, "-c", CATCHING], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.sweep
def test_a_thousand_compiles_do_not_grow_memory(tmp_path):
    command = [
        tallow._bindings.abi.BUILD / "bin" / "test-growth",
        tmp_path / "a.so",
        "1000",
        "100000",
    ]
    assert subprocess.run(command).returncode == 0


def test_the_compiler_works_after_its_pages_are_given_back():
    def mapped_kilobytes():
        return int(re.search(r"RssFile:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    tallow.compile(torch.sin, (torch.ones(3),))
    before = mapped_kilobytes()
    trim_compiler()
    assert mapped_kilobytes() < before - 10_000
    check(torch.cos, torch.ones(3))
