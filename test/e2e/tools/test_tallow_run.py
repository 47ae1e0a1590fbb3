"""tallow-run: .npy files, comparisons, and the search for a wrong number."""

import io
import re

import numpy as np
import pytest
import torch

import tallow
from commands import compile_text, outputs, run, tool

TYPES = {
    "bool": "i1",
    "uint8": "i8",
    "uint16": "i16",
    "uint32": "i32",
    "uint64": "i64",
    "int8": "i8",
    "int16": "i16",
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
    "complex64": "complex<f32>",
    "complex128": "complex<f64>",
}
FLOAT8S = {
    "f8E4M3FN": torch.float8_e4m3fn,
    "f8E5M2": torch.float8_e5m2,
    "f8E4M3FNUZ": torch.float8_e4m3fnuz,
    "f8E5M2FNUZ": torch.float8_e5m2fnuz,
    "f8E8M0FNU": torch.float8_e8m0fnu,
}


def identity(name, type_):
    sign = " {tallow.unsigned}" if name.startswith("uint") else ""
    sign = f" {{tallow.float8 = {name}}}" if name in FLOAT8S else sign
    return f"func.func @{name}(%x: {type_}{sign}) -> ({type_}{sign}) {{ return %x : {type_} }}\n"


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    types = {name: f"tensor<?x?x?x{element}>" for name, element in TYPES.items()}
    types |= {"bf16": "tensor<?xbf16>", "point": "tensor<f32>", "row": "tensor<?xf32>"}
    types |= {"number": "i8", "deep": f"tensor<{'?x' * 16}f32>"}
    types |= {"uint64_number": "i64", "f8E5M2": "i8"}
    types |= {name: "tensor<?xi8>" for name in FLOAT8S if name not in types}
    return compile_text("".join(map(identity, types, types.values())), tmp_path_factory.mktemp("m"))


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


@pytest.fixture
def copy_file(copies, tmp_path):
    """Gives the bytes of the output, or the message."""

    def copy_file(function, contents, status=0):
        source, target = tmp_path / "in.npy", tmp_path / "out.npy"
        source.write_bytes(contents)
        files = f"--input=@{source}", f"--output=@{target}"
        printed = run(copies, (), f"--function={function}", *files, status=status)
        return printed if status else target.read_bytes()

    return copy_file


@pytest.mark.parametrize("dtype", TYPES)
def test_every_form_of_npy_comes_back_as_numpy_writes_it(copy_file, dtype):
    x = (np.arange(24).reshape(2, 3, 4) * 10.25).astype(np.int64 if "int" in dtype else dtype)
    x = (x - 3j * x[::-1] if "complex" in dtype else x).astype(dtype)
    swapped = x.astype(x.dtype.newbyteorder(">"))
    forms = npy(x), npy(swapped, (2, 0)), npy(np.asfortranarray(x), (3, 0))
    for contents in (*forms, npy(np.asfortranarray(swapped))):
        assert copy_file(dtype, contents) == npy(x)
    assert copy_file(dtype, npy(x[:, :0])) == npy(x[:, :0])


def test_headers_of_every_length_are_numpys(copy_file):
    assert copy_file("point", npy(np.float32(2.5))) == npy(np.float32(2.5))
    assert copy_file("row", npy(np.ones(1234, "f4"))) == npy(np.ones(1234, "f4"))
    for digits in range(16):
        x = np.empty((1, 0, 10**digits, *[1] * 13), "f4")
        assert copy_file("deep", npy(x)) == npy(x)


def with_header(header, data=bytes(8)):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def test_headers_of_other_writers_are_read(copy_file):
    header = '{"shape":(2L,),\t"fortran_order" : True,"descr":"=f4"}\r\n'
    assert copy_file("row", with_header(header)) == npy(np.zeros(2, "f4"))


def test_bf16_travels_as_its_bits(copy_file):
    bits = np.arange(65536, dtype=np.uint16)
    for form in (bits, bits.view("i2"), bits.view("V2"), bits.astype(">u2")):
        assert copy_file("bf16", npy(form)) == npy(bits.view("V2"))
    assert "should be of bf16, but is of f16" in copy_file("bf16", npy(bits.view("f2")), status=1)


@pytest.mark.parametrize("name", [x for x in FLOAT8S if x != "f8E5M2"])
def test_float8_travels_as_its_bits_and_prints_as_numbers(copies, copy_file, tmp_path, name):
    bits = np.array([0, 1, 7, 8, 9, 0x55, 0x7B, 0x7C, 0x7E, 0x7F, 0x80, 0x81, 0xFE, 0xFF], "u1")
    for form in (bits, bits.view("i1"), bits.view("V1")):
        assert copy_file(name, npy(form)) == npy(bits.view("V1"))
    assert "dtype '|V1'" in copy_file("row", npy(bits.view("V1")), status=1)
    printed = run(copies, (), f"--function={name}", f"--input=@{tmp_path / 'in.npy'}")
    values = torch.from_numpy(bits).view(FLOAT8S[name]).tolist()
    assert printed.split(" = ")[1].split() == [f"{x:.4g}" for x in values]


def test_numbers_stand_for_float8_and_uint64_scalars(copies):
    for given, taken in {"1.125": "1", "-1.375": "-1.5", "-inf": "-inf", "nan": "nan"}.items():
        assert run(copies, (), "--function=f8E5M2", f"--input={given}").endswith(f"= {taken}\n")
    assert "not a value" in run(copies, (), "--function=f8E5M2", "--input=6e4", status=1)
    most = 2**64 - 1
    assert run(copies, (), "--function=uint64_number", f"--input={most}").endswith(f"= {most}\n")
    assert "not a value" in run(copies, (), "--function=uint64_number", "--input=-1", status=1)


ROW = npy(np.ones(4, "f4"))
HEADER = "{'descr': '<f4', 'fortran_order': False, 'shape': %s}"
BAD_FILES = {
    "is not a .npy file": b"",
    "zip archive": b"PK\x03\x04 and so on",
    "format version 4.0": ROW[:6] + b"\x04" + ROW[7:],
    "truncated.* of its header": ROW[:40],
    "truncated: it has 15 of the 16 bytes of its data": ROW[:-1],
    "goes on after": ROW + ROW,
    "structured dtype": npy(np.zeros(2, [("é", "f4")])),
    r"dtype '\|O'": npy(np.array([None])),
    "dtype '<m8'": npy(np.ones(2, "m8")),
    "should be of f32, but is of f64": npy(np.ones(2)),
    "should have rank 1, but has 2": npy(np.ones((2, 2), "f4")),
    "a size was expected": with_header(HEADER % "(-2,)"),
    "does not fit in memory": with_header(HEADER % "(4611686018427387904, 8)"),
    "rank above": with_header(HEADER % str((1,) * 17)),
    "each of descr": with_header("{'shape': (2,)}"),
    "a short string": with_header("{'descr"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(copy_file, message):
    assert re.search(f"in.npy.*{message}", copy_file("row", BAD_FILES[message], status=1))


def test_numbers_stand_for_scalars(copies):
    assert run(copies, (), "--function=point", "--input=-2.5") == "output 0: f32[] = -2.5\n"
    assert run(copies, (), "--function=number", "--input=-128") == "output 0: i8[] = -128\n"
    for number in ("128", "1.5", "nan"):
        printed = run(copies, (), "--function=number", f"--input={number}", status=1)
        assert f"{number} is not a value of i8" in printed


def test_expected_output_compares(copies):
    def compare(actual, expected, *arguments, function="row", status=1):
        arguments = f"--function={function}", *arguments
        return run(copies, [actual], *arguments, expected=[expected], status=status)

    x = np.array([1, np.nan, np.inf, -0.0], "f4")
    assert "matches" in compare(x, x + np.float32(1e-6), status=0)
    assert "2 of 4 elements: at [0] it is 1, not 1.5" in compare(x, x + np.float32(0.5))
    assert "matches" in compare(x, x + np.float32(0.5), "--atol=0.6", status=0)
    assert "at [2] it is inf, not -inf" in compare(x, x * np.array([1, 1, -1, 1], "f4"), "--rtol=9")
    assert "at [1] it is nan, not 0" in compare(x, np.nan_to_num(x), "--atol=1e300")
    assert "it is f32[4], but f32[3] was expected" in compare(x, x[:3])
    assert "it is f32[4], but f64[4] was expected" in compare(x, x.astype("f8"))
    large = np.full((1, 1, 1), 2**62)
    assert f"it is {2**62}, not {2**62 + 1}" in compare(large, large + 1, function="int64")
    precise = np.full((1, 1, 1), 1 / 3)
    assert "matches" in compare(precise.astype("f2"), precise, function="float16", status=0)


def test_mistakes_on_the_command_line_are_explained(copies):
    x = [np.ones(2, "f4")]
    assert "--module is required" in tool("tallow-run", status=2)
    assert "--stop_after=KERNEL" in tool("tallow-run", "--help")
    assert "local-task, vulkan or cuda, not 'tpu'" in run(copies, x, "--device=tpu", status=2)
    assert "--calls must be a positive" in run(copies, x, "--calls=0", status=2)
    assert "must be named; the module has 'bool', 'uint8'" in run(copies, x, status=1)
    assert "no function 'rows'" in run(copies, x, "--function=rows", status=1)
    assert "takes 1 input(s)" in run(copies, x * 2, "--function=row", status=1)
    assert "there are 1 output(s)" in run(copies, x, "--function=row", expected=x * 2, status=1)
    assert "cannot write" in run(copies, x, "--function=row", f"--output=@{copies}", status=1)
    assert "row(f32[?]) -> (f32[?])\n" in run(copies, (), "--list_functions")


class Stages(torch.nn.Module):
    """The back end keeps a convolution's result as f32, with its channels innermost."""

    def __init__(self):
        super().__init__()
        self.first = torch.nn.Conv2d(8, 16, 1, bias=False)
        self.second = torch.nn.Conv2d(16, 16, 1, bias=False)
        self.third = torch.nn.Conv2d(16, 16, 1, bias=False)

    def forward(self, x):
        x = self.first(x)
        x = self.second(x).rsqrt()
        return self.third(x)


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    model = Stages().half().requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(torch.arange(weight.numel()).view_as(weight) % 7 + 1)
    x = (torch.arange(2 * 8 * 3 * 5).view(2, 8, 3, 5) % 11 + 1).half() / 8
    folder = tmp_path_factory.mktemp("stages")
    tallow.compile(model, (x,), dynamic_shapes=[{0: torch.export.Dim("n")}]).save(folder)
    return folder, model, x


def kernel_at(folder, offset):
    """The name of the last kernel of a line of `Stages.forward`."""
    place = f"test_tallow_run.py:{Stages.forward.__code__.co_firstlineno + offset}"
    lines = run(folder, (), "--list_kernels").splitlines()
    assert len({line.split()[0] for line in lines}) == len(lines)
    return [line.split()[0] for line in lines if line.endswith(place)][-1]


def test_a_call_stops_after_a_named_kernel(stages):
    folder, model, x = stages
    (first,) = outputs(folder, [x], f"--stop_after={kernel_at(folder, 1)}")
    torch.testing.assert_close(torch.from_numpy(first), model.first(x), rtol=0, atol=0)
    assert "no kernel 'nothing'" in run(folder, [x], "--stop_after=nothing", status=1)


def test_the_first_kernel_with_a_nan_or_an_infinity_is_found(stages):
    folder, _, x = stages
    assert "no kernel gives NaN or infinity" in run(folder, [x], "--find_nonfinite")
    x, guilty = x.clone(), kernel_at(folder, 2)
    x[1, :, 2, 3] = 0
    assert f"{guilty} gives inf at [1, 0, 2, 3]" in run(folder, [x], "--find_nonfinite", status=1)
    x[1, :, 2, 4] = -1
    printed = run(folder, [x], "--find_nonfinite=NaN", status=1)
    assert f"{guilty} gives nan at [1, 0, 2, 4]" in printed and "test_tallow_run.py" in printed


def test_calls_and_kernels_are_timed(stages):
    folder, model, x = stages
    printed = run(folder, [x], "--benchmark=0.05", "--time_kernels", expected=[model(x)])
    calls = re.search(r"benchmark: (\d+) calls, median [\d.]+ ms", printed)[1]
    shares = re.findall(rf"([\d.]+)% +{calls} ", printed.partition("in all")[0])
    assert len(shares) == len(run(folder, (), "--list_kernels").splitlines())
    assert sum(map(float, shares)) == pytest.approx(100, abs=1)
