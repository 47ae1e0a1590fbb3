"""tallow.compile_onnx and tallow.onnx_backend as users call them, on good files and on bad ones."""

import copy
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from onnx import helper

import tallow
from onnx_graphs import check_onnx, floats, model_of
from tallow import onnx_backend
from tallow.__main__ import main

W = floats(4, 3)


def layer():
    text = """(float[batch, 4] x, float[batch, 3] shift) => (float[batch, 3] y, int64[2] shape) {
        product = MatMul(x, w)
        y = Add(product, shift)
        shape = Shape(y)
    }"""
    return model_of(text, w=W)


def assert_is_layer(function, batch=5):
    x, shift = floats(batch, 4), floats(batch, 3)
    y, shape = function(x, shift)
    np.testing.assert_allclose(y.numpy(), x @ W + shift, 1e-5, 1e-5, strict=True)
    assert shape.tolist() == [batch, 3]


@pytest.fixture(scope="module")
def compiled():
    return tallow.compile_onnx(layer(), cpu="host")


def test_inputs_are_arrays_or_tensors_by_position_or_by_name(compiled):
    for batch in (0, 1, 7):
        assert_is_layer(compiled, batch)
    assert_is_layer(lambda x, shift: compiled(shift=shift, x=np.asfortranarray(x).astype(">f4")))
    assert_is_layer(
        lambda x, shift: compiled(np.broadcast_to(x, x.shape), shift[::-1].copy()[::-1])
    )
    y, _ = compiled(torch.ones(2, 4), shift=torch.zeros(2, 3))
    torch.testing.assert_close(y, torch.ones(2, 4) @ torch.from_numpy(W))


def test_wrong_arguments_are_named(compiled):
    with pytest.raises(tallow.ArgumentError, match=r"shift.shape\[0\] is 3, but x.shape\[0\] = 2"):
        compiled(floats(2, 4), floats(3, 3))
    with pytest.raises(tallow.ArgumentError, match="'x' has dtype torch.float64"):
        compiled(np.zeros((2, 4)), floats(2, 3))


def test_a_saved_module_is_called_in_the_same_way(compiled, tmp_path):
    compiled.save(tmp_path)
    assert_is_layer(tallow.load(tmp_path))
    assert_is_layer(pickle.loads(pickle.dumps(compiled)))


def test_the_command_takes_a_file(tmp_path, capsys):
    onnx.save(layer(), path := tmp_path / "Layer.ONNX")
    assert main([str(path), "-o", str(tmp_path / "saved"), "--cpu", "host"]) == 0
    assert_is_layer(tallow.load(tmp_path / "saved"))
    path.write_bytes(path.read_bytes()[:50])
    assert main([str(path), "-o", str(tmp_path / "other")]) == 1
    assert "truncated" in capsys.readouterr().err


def test_sizes_fix_named_dims():
    compiled = tallow.compile_onnx(layer().SerializeToString(), sizes={"batch": 5})
    assert_is_layer(compiled)
    with pytest.raises(tallow.ArgumentError, match=r"shape \[5, 4\]"):
        assert_is_layer(compiled, 2)
    with pytest.raises(tallow.ArgumentError, match=r"'rows', but the model has only \['batch'\]"):
        tallow.compile_onnx(layer(), sizes={"rows": 5})


def test_a_dynamic_size_of_one_broadcasts():
    text = """(float[a, b, c] x, float[d, e, f] y) => (
        float[] sum, float[] fixed, float[] product, float[] wide, float[] derived
    ) {
        sum = Add(x, y)
        is_less = Less(x, w)
        fixed = Where(is_less, sum, y)
        turned = Transpose<perm=[0, 2, 1]>(x)
        product = MatMul(sum, turned)
        shape = Shape(y)
        wide = Expand(x, shape)
        rest = Slice(fixed, one, end, one)
        derived = Mul(rest, fixed)
    }"""
    model = model_of(text, w=floats(4), one=[1], end=[99])
    shapes = ((2, 2, 4), (1, 2, 1)), ((1, 1, 4), (3, 2, 4)), ((0, 2, 4), (1, 1, 4))
    check_onnx(model, *((floats(*x), floats(*y)) for x, y in shapes))


def test_a_size_broadcasts_even_if_only_the_shape_is_read():
    text = "(float[n] x, float[m] y) => (int64[1] shape) { sum = Add(x, y) shape = Shape(sum) }"
    check_onnx(model_of(text), (floats(1), floats(3)), (floats(3), floats(1)))


def test_a_saved_module_broadcasts_if_it_was_compiled_to(tmp_path):
    model = model_of("(float[n] x, float[m] y) => (float[] z) { [add] z = Add(x, y) }")
    x, y = torch.ones(1), torch.arange(3.0)
    onnx.save(model, path := tmp_path / "add.onnx")
    assert main([str(path), "-o", str(tmp_path / "saved"), "--cpu", "host", "--broadcast"]) == 0
    assert tallow.load(tmp_path / "saved")(x, y).equal(x + y)

    compiled = tallow.compile_onnx(model, cpu="host")
    model.graph.node[0].op_type = "Sub"
    assert copy.deepcopy(compiled)(x, y).equal(x + y)
    with pytest.raises(tallow.ExecutionError, match="'add'.*equal or 1|equal or 1.*'add'"):
        compiled(torch.ones(2), y)
    with pytest.raises(tallow.ExecutionError, match="broadcast=True"):
        pickle.loads(pickle.dumps(compiled))(x, y)


SUM = "(float[2, 3] x, int64[1] axes) => (float[] y) { [total] y = ReduceSum(x, axes) }"


def test_an_axis_that_is_an_input_must_be_given():
    with pytest.raises(tallow.CompileError, match=r"'total'.*the axes.*\['axes'\] in `constants`"):
        tallow.compile_onnx(model_of(SUM))
    compiled = tallow.compile_onnx(model_of(SUM), constants={"axes": [1]})
    assert compiled(torch.ones(2, 3)).tolist() == [[3], [3]]


def test_the_backend_follows_the_values_that_it_specialised_on():
    prepared, x = onnx_backend.prepare(model_of(SUM)), floats(2, 3)
    for axis in (0, 1, 0):
        results = prepared.run({"x": x + axis, "axes": np.array([axis])})
        np.testing.assert_allclose(results["y"], (x + axis).sum(axis, keepdims=True), 1e-5)
    with pytest.raises(tallow.ArgumentError, match="expected the inputs"):
        prepared.run([x])


def test_the_backend_lets_a_call_override_an_initializer():
    model = model_of("(float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=floats(2))
    prepared, x = onnx_backend.prepare(model), np.ones(2, np.float32)
    np.testing.assert_equal(prepared.run([x])[0], x + floats(2))
    np.testing.assert_equal(prepared.run({"x": x, "w": x})[0], x + x)


def test_the_backend_runs_a_lone_node_in_a_dtype_that_numpy_lacks():
    x = np.array([-1, 2], ml_dtypes.bfloat16)
    (y,) = onnx_backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [x])
    assert (y.dtype, y.tolist()) == (x.dtype, [0, 2])


def test_nodes_need_not_be_sorted():
    model = layer()
    nodes = list(model.graph.node)[::-1]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    assert_is_layer(tallow.compile_onnx(model))


def test_a_failed_check_names_its_node():
    model = model_of("(float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    model.graph.node[0].name = "/embeddings/Gather"
    with pytest.raises(tallow.ExecutionError, match=r"node '/embeddings/Gather' \(Gather\)"):
        tallow.compile_onnx(model)(floats(3), np.array([0, 3]))


def test_random_ops_follow_the_seed_of_pytorch():
    text = "(float[n] x) => (float[n] y, float[n] z) { y = RandomNormalLike<mean=3.0, scale=2.0>(x)"
    compiled = tallow.compile_onnx(
        model_of(text + " z = RandomNormalLike<mean=3.0, scale=2.0>(x) }")
    )
    torch.manual_seed(1)
    y, z = compiled(torch.zeros(10000))
    assert (y.mean(), y.std()) == pytest.approx((3, 2), abs=0.1) and not y.equal(z)
    torch.manual_seed(1)
    assert compiled(torch.zeros(10000))[0].equal(y)


# Refusals


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ("y = com.acme.Foo(x)", {"domains": ', "com.acme" : 1'}, "domain 'com.acme' is unknown"),
        ("y = Relu(x)", {"opset": 99}, "opset 99 of ai.onnx, which is too new"),
        ("y = Foo(x)", {}, "not supported in opset 21"),
        ("y = com.microsoft.Foo(x)", {}, "not supported"),
        ("y = Relu<slope=2>(x)", {}, "unexpected keyword argument 'slope'"),
        ("y = Cast<to=8>(x)", {}, "type STRING"),
        ("y = Softmax<axis=4>(x)", {}, "axis 4 is out of range"),
        ("y = Add(x, w)", {"w": floats(3)}, "sizes 2 and 3 do not match"),
        ("y = Add(x, w)", {"w": np.ones(2)}, "differ in dtype"),
    ],
)
def test_a_refusal_names_the_node(nodes, options, message):
    model = model_of(f"(float[2] x) => (float[2] y) {{ [culprit] {nodes} }}", **options)
    with pytest.raises(tallow.CompileError, match=f"node 'culprit'.*{message}"):
        tallow.compile_onnx(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [("y = Relu(z)", "nothing gives the value 'z'"), ("z = Relu(y) y = Relu(z)", "on itself")],
)
def test_a_broken_graph_is_refused(nodes, message):
    with pytest.raises(tallow.ModuleError, match=message):
        tallow.compile_onnx(model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_a_damaged_file_is_refused(tmp_path):
    path, whole = tmp_path / "model.onnx", layer().SerializeToString()
    with pytest.raises(tallow.FileError, match="model.onnx"):
        tallow.compile_onnx(path)
    for data in (b"", b"<html>", whole[:2], whole[:60], whole[:-1], b"version https://git-lfs"):
        path.write_bytes(data)
        with pytest.raises(tallow.ModuleError, match="model.onnx"):
            tallow.compile_onnx(path)
    model = layer()
    model.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(tallow.ModuleError, match="tensor 'w' is damaged"):
        tallow.compile_onnx(model)


# External data


def save_with_data(path, location, **entries):
    model = layer()
    (weight,) = model.graph.initializer
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_under_the_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"head" + W.tobytes() + b"tail")
    path = save_with_data(tmp_path / "model.onnx", "data/w", offset=4, length=W.nbytes)
    assert_is_layer(tallow.compile_onnx(path))
    with pytest.raises(tallow.ArgumentError, match="pass the model's path"):
        tallow.compile_onnx(onnx.load(path, load_external_data=False))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    """That is how Hugging Face's cache holds them."""
    blob, snapshot = save_with_data(tmp_path / "blobs/1", "w"), tmp_path / "snapshot"
    blob.with_name("2").write_bytes(W.tobytes())
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/1")
    (snapshot / "w").symlink_to("../blobs/2")
    assert_is_layer(tallow.compile_onnx(snapshot / "model.onnx"))


@pytest.mark.parametrize(
    "location", ["../w", "a/../../w", "{}/w", "link", "up/w", "../model2/w", ""]
)
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    path = save_with_data(tmp_path / "model/model.onnx", location.format(tmp_path))
    (tmp_path / "model2").mkdir()
    for name in ("w", "model2/w"):
        (tmp_path / name).write_bytes(W.tobytes())
    path.with_name("link").symlink_to(tmp_path / "w")
    path.with_name("up").symlink_to("..")
    with pytest.raises(tallow.ModuleError, match="must lie in or under the model's folder"):
        tallow.compile_onnx(path)


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "missing"}, tallow.FileError, "No such file"),
        ({"location": "."}, tallow.ModuleError, "not a regular file"),
        ({"location": "w", "length": 2**40}, tallow.ModuleError, "truncated"),
        ({"location": "w", "offset": "x"}, tallow.ModuleError, "no valid offset"),
        ({"location": "w", "offset": 4}, tallow.ModuleError, "damaged"),
    ],
)
def test_damaged_external_data_is_refused(tmp_path, entries, error, message):
    (tmp_path / "w").write_bytes(W.tobytes())
    with pytest.raises(error, match=message):
        tallow.compile_onnx(save_with_data(tmp_path / "model.onnx", **entries))
