"""What torch-mlir's FX importer and its ONNX front end write lowers, and gives the right answer."""

import numpy as np
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch.export import Dim
from torch_mlir import fx

import tallow
from conformance import forms
from conformance.front_ends import import_onnx
from harness import Net, assert_agrees
from op_calls import cases_of, check_cases
from ops.form_cases import CALLS


def test_python_numbers_and_complex_casts_of_the_importer():
    net = Net(lambda _, x: (x * (-x.shape[0] % 3), torch.fft.fft2(x.to(torch.complex64)).real))
    x = torch.randn(8, 2)
    text = str(fx.export_and_import(net, x, dynamic_shapes=[({0: Dim.DYNAMIC},)]))
    assert_agrees(tallow.compile_mlir(text), net, torch.randn(4, 2))


def test_numbers_that_the_importer_leaves_beside_tensors():
    def step(_, x):
        mask = x > 0
        return torch.nn.functional.pad(x, (2, 1), "reflect"), mask + True, mask * False

    net = Net(step)
    text = str(fx.export_and_import(net, torch.randn(2, 8), dynamic_shapes=[({1: Dim.DYNAMIC},)]))
    assert_agrees(tallow.compile_mlir(text), net, torch.randn(2, 5))


QUICK_FORMS = [
    "aten.amin",
    "aten.diag_embed",
    "aten.rot90",
    "aten.nll_loss_forward",
    "*.*quantize_per_channel",
]


@pytest.mark.parametrize("pattern", QUICK_FORMS)
def test_each_form_of_an_op(pattern):
    corpus = forms.Corpus([pattern], "float32").add_written_calls().cases()
    assert corpus
    for *_, case in corpus.values():
        assert forms.check([(case, form) for form in forms.forms_of(case)]) is None


@pytest.mark.parametrize("pipeline", ["", "torch-decompose-complex-ops"])
def test_narrow_integers_get_eagers_dtype(pipeline):
    calls = [x for x in CALLS if x.name in ("aten.einsum", "aten.masked_fill.Scalar")]
    check_cases(cases_of(calls, torch.float32), dynamic=True, pipeline=pipeline)


def check_nodes(nodes, inputs):
    """Each node is an op's name, the names of its inputs, and its attributes."""
    made = [
        helper.make_node(op, names, [f"y{i}"], **own) for i, (op, names, own) in enumerate(nodes)
    ]

    def model(outputs):
        ports = [[port(*item) for item in side.items()] for side in (inputs, outputs)]
        graph = helper.make_graph(made, "main", *ports)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])

    names = [node.output[0] for node in made]
    expected = ReferenceEvaluator(model(dict.fromkeys(names, np.zeros(())))).run(None, inputs)
    compiled = tallow.compile_mlir(import_onnx(model(dict(zip(names, expected, strict=True)))))
    actual = compiled(*map(torch.from_numpy, inputs.values()))
    for node, result, wanted in zip(nodes, actual, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, err_msg=str(node), strict=True)


def port(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


@pytest.fixture
def image():
    return np.random.default_rng(0).standard_normal((1, 2, 6, 7), np.float32) - 2


def test_onnx_pools(image):
    window = {"kernel_shape": [3, 2]}
    averages = [
        {},
        {"strides": [2, 3], "pads": [1, 1, 1, 1]},
        {"pads": [2, 0, 0, 1], "count_include_pad": 1},
        {"auto_pad": "SAME_UPPER", "strides": [2, 2]},
        {"dilations": [2, 2], "pads": [1, 1, 1, 1]},
    ]
    maxima = [{"auto_pad": "SAME_UPPER"}, {"kernel_shape": [3, 3], "pads": [2, 2, 2, 2]}]
    nodes = [("AveragePool", ["x"], window | own) for own in averages]
    check_nodes(nodes + [("MaxPool", ["x"], window | own) for own in maxima], {"x": image})


def test_onnx_resizes(image):
    transformation = "coordinate_transformation_mode"
    modes = [
        {"mode": "nearest"},
        {"mode": "nearest", "nearest_mode": "ceil", transformation: "asymmetric"},
        {"mode": "linear"},
        {"mode": "linear", transformation: "half_pixel_symmetric"},
        {"mode": "linear", transformation: "align_corners"},
        {"mode": "cubic", transformation: "pytorch_half_pixel"},
    ]
    scales = np.array([1, 1, 1.75, 0.625], np.float32)
    check_nodes([("Resize", ["x", "", "s"], own) for own in modes], {"x": image, "s": scales})


def test_onnx_integers_and_axes(image):
    inputs = {
        "x": image,
        "axis": np.array([-2]),
        "i": np.array([7, -7, 2**60 + 1]),
        "j": np.array([2, 2, 1]),
        "u": np.array([2**63 + 5, 3], np.uint64),
        "v": np.array([4, 2**63], np.uint64),
        "bits": np.array([62, 1], np.uint64),
        "w": np.array([2**31 + 1, 3], np.uint32),
    }
    nodes = [
        ("ReduceSum", ["x", "axis"], {}),
        ("Hardmax", ["x"], {}),
        ("Clip", ["x"], {}),
        ("Div", ["i", "j"], {}),
        ("Less", ["u", "v"], {}),
        ("Max", ["u", "v"], {}),
        ("Sub", ["u", "v"], {}),
        ("Add", ["w", "w"], {}),
        ("Div", ["u", "v"], {}),
        ("Mod", ["u", "v"], {}),
        ("BitShift", ["u", "bits"], {"direction": "RIGHT"}),
    ]
    check_nodes(nodes, inputs)


def test_onnx_pads_any_dim(image):
    nodes = [("Pad", ["x", "pads"], {"mode": mode}) for mode in ("edge", "reflect", "wrap")]
    check_nodes(nodes, {"x": image, "pads": np.array([0, 1, 5, 2, 0, 1, 1, 0])})


def test_onnx_quantises_ties_to_even_before_the_zero_point():
    inputs = {
        "x": np.array([0.25, 0.75, -0.25, 1e6], np.float32),
        "scale": np.array(0.5, np.float32),
        "zero": np.array(3, np.uint8),
    }
    check_nodes([("QuantizeLinear", list(inputs), {}), ("Neg", ["x"], {})], inputs)
