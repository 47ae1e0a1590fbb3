"""The CUDA runtime, against a mock driver that runs nothing until it is waited for."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_int, c_int64, c_uint64, c_void_p

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

import commands
import mock_cuda
import tallow
from mock_cuda.tensors import CudaTensor, to_gpu, use_stream
from tallow._bindings import cuda, runtime

pytestmark = pytest.mark.usefixtures("mock_driver")


def layers(x, w):
    """Several kernels, of which only the first and the last see the caller's addresses."""
    return ((x.relu() @ w).softmax(0) @ w).softmax(0) * 2


def examples(rows=8):
    return torch.randn(rows, 16), torch.randn(16, 16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("layers")
    tallow.compile(layers, examples(), target="cuda").save(path)
    return path


@pytest.fixture
def stream(monkeypatch):
    use_stream(monkeypatch, handle := mock_cuda.new_stream())
    return handle


def warm(folder):
    """A module that has made its memory and its graph, as after a warm-up."""
    compiled = tallow.load(folder)
    for _ in range(3):
        compiled(*map(to_gpu, examples())).cpu()
    return compiled


def test_cuda_tensors_are_used_in_place_on_the_current_stream(folder, stream):
    compiled, args = warm(folder), examples()
    on_gpu = list(map(to_gpu, args))
    with mock_cuda.counting() as counts:
        result = compiled(*on_gpu)
    assert (counts["host_copy_bytes"], counts["waits"], counts["live_allocations"]) == (0, 0, 1)
    assert result.is_cuda
    assert mock_cuda.download(torch.empty(8, 16), result.data_ptr()).isnan().all()
    assert_close(result.cpu(), layers(*args))


def test_a_graph_is_replayed_with_the_addresses_of_each_call(folder, stream):
    compiled, calls = warm(folder), [examples() for _ in range(3)]
    with mock_cuda.counting() as counts:
        results = [compiled(*map(to_gpu, args)) for args in calls]
    assert (counts["graph_launches"], counts["graphs_built"], counts["launches"]) == (3, 0, 0)
    for result, args in zip(results, calls, strict=True):
        assert_close(result.cpu(), layers(*args))


def test_a_graph_is_built_for_the_second_call_and_needs_no_update_for_cpu_tensors(folder):
    compiled, seen = tallow.load(folder), []
    for _ in range(4):
        args = examples()
        with mock_cuda.counting() as counts:
            assert_close(compiled(*args), layers(*args))
        seen.append((counts["graphs_built"], counts["graph_launches"]))
    assert seen == [(0, 0), (1, 1), (0, 1), (0, 1)]
    assert counts["graph_updates"] == 0


def test_dynamic_sizes_and_results_of_unknown_size(stream):
    def program(x, w):
        return layers(x, w), x.nonzero()

    shapes = ({0: torch.export.Dim("rows")}, None)
    compiled = tallow.compile(program, examples(), dynamic_shapes=shapes, target="cuda")
    for rows in (8, 300, 3, 300):
        x, w = examples(rows)
        results = compiled(to_gpu(x.relu()), to_gpu(w))
        assert_close([result.cpu() for result in results], list(program(x.relu(), w)))


def test_a_call_on_another_stream_waits_for_the_memory_that_it_reuses(folder, monkeypatch, stream):
    compiled, args = warm(folder), examples()
    first = compiled(*map(to_gpu, args))
    use_stream(monkeypatch, mock_cuda.new_stream())
    compiled(*map(to_gpu, examples())).cpu()
    assert_close(first.cpu(), layers(*args))  # without a wait for the first stream


def test_a_context_waits_for_its_own_calls_on_any_stream(monkeypatch, stream):
    model = torch.nn.Module()
    model.total = torch.nn.Buffer(torch.zeros(8, 16))
    model.forward = lambda x: model.total.add_(x) * 2
    x, _ = examples()
    first = tallow.compile(model, (x,), target="cuda").new_context()
    second, on_gpu = first.new_context(), to_gpu(x)
    for context in (first, second, first, second):
        context(on_gpu).cpu()
    with mock_cuda.counting() as counts:
        results = [first(on_gpu)]
        use_stream(monkeypatch, mock_cuda.new_stream())
        results += second(on_gpu), first(on_gpu)
    assert counts["waits"] == 0
    assert_close(first.state["total"], 4 * x)
    assert_close(second.clone_context().state["total"], 3 * x)


def test_a_misaligned_tensor_is_staged(folder, stream):
    x, w = examples()
    assert_close(tallow.load(folder)(to_gpu(x, offset=4), to_gpu(w)).cpu(), layers(x, w))


def test_a_call_can_be_captured_in_the_callers_graph(folder, stream):
    compiled, (x, w) = warm(folder), examples()
    on_gpu, graph = (to_gpu(torch.zeros_like(x)), to_gpu(w)), c_void_p()
    mock_cuda.call("cuStreamBeginCapture_v2", stream, 0)
    result = compiled(*on_gpu)
    mock_cuda.call("cuStreamEndCapture", stream, byref(graph))
    mock_cuda.upload(on_gpu[0].data_ptr(), x, stream)
    executable = mock_cuda.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    mock_cuda.call("cuGraphLaunch", executable, stream)
    assert_close(result.cpu(), layers(x, w))


def test_a_captured_graph_keeps_its_memory_after_a_larger_call(stream):
    def program(x):
        return x.cumsum(1)[:, -1] + 1

    small, large = torch.ones(300, 1024), torch.ones(700, 1024)
    shapes = ({0: torch.export.Dim("rows")},)
    compiled = tallow.compile(program, (small,), dynamic_shapes=shapes, target="cuda")
    on_gpu, graph = to_gpu(small), c_void_p()
    compiled(on_gpu).cpu()
    mock_cuda.call("cuStreamBeginCapture_v2", stream, 0)
    result = compiled(on_gpu)
    mock_cuda.call("cuStreamEndCapture", stream, byref(graph))
    assert_close(compiled(large), program(large))
    executable = mock_cuda.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    mock_cuda.call("cuGraphLaunch", executable, stream)
    assert_close(result.cpu(), program(small))


def test_a_failed_check_is_raised_and_cannot_be_captured(stream):
    table, good, bad = torch.randn(5, 4), torch.tensor([4, 0]), torch.tensor([1, 5])
    compiled = tallow.compile(lambda x, i: x[i], (table, good), target="cuda")
    with pytest.raises(tallow.ExecutionError, match="out of"):
        compiled(to_gpu(table), to_gpu(bad))
    on_gpu = to_gpu(table), to_gpu(good)
    mock_cuda.call("cuStreamBeginCapture_v2", stream, 0)
    with pytest.raises(tallow.DeviceError, match="cannot be captured"):
        compiled(*on_gpu)
    mock_cuda.call("cuStreamEndCapture", stream, byref(c_void_p()))
    assert_close(compiled(*on_gpu).cpu(), table[good])


def test_random_ops_cannot_be_captured(stream, monkeypatch):
    compiled = tallow.compile(torch.rand_like, (torch.ones(2),), target="cuda")
    for question in ("is_initialized", "is_current_stream_capturing"):
        monkeypatch.setattr(torch.cuda, question, lambda: True)
    with pytest.raises(tallow.DeviceError, match="random ops cannot be captured"):
        compiled(to_gpu(torch.ones(2)))


def test_threads_call_at_once(folder):
    compiled, calls = tallow.load(folder), [examples() for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda args: compiled(*args), calls))
    assert_close(results, [layers(*args) for args in calls])


def test_a_module_gives_its_memory_back(folder):
    gc.collect()
    with mock_cuda.counting() as counts:
        tallow.load(folder)(*examples())
        gc.collect()
    assert counts["live_allocations"] == 0


def test_other_targets_refuse_cuda_tensors(stream):
    with pytest.raises(tallow.ArgumentError, match="is on device cuda:0, but a dense CPU tensor"):
        tallow.compile(torch.neg, (torch.ones(2),))(to_gpu(torch.ones(2)))


# Compiling for CUDA tensors.


def test_weights_may_be_on_the_gpu(stream):
    model, x = torch.nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 4)
    text = tallow.export_mlir(model, (x,), embed_weights=False)
    weights = {name: to_gpu(weight) for name, weight in model.state_dict().items()}
    assert_close(tallow.compile_mlir(text, weights=weights, target="cuda")(x), model(x))


def test_a_program_that_is_traced_on_the_gpu_compiles():
    def program(x, w):
        steps = torch.arange(x.shape[0], device=x.device).unsqueeze(1)
        heads = (x + steps).view(1, 1, 8, 16).double()
        attended = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return torch.nn.functional.batch_norm(x, w.sum(0), w.abs().sum(0)), attended.float()

    args = examples()
    with FakeTensorMode():
        traced = tuple(torch.empty(x.shape, device="cuda") for x in args)
    assert_close(tallow.compile(program, traced, target="cuda")(*args), program(*args))


@pytest.mark.parametrize(
    ("capability", "target"), [((9, 0), "cuda:sm_90a"), ((7, 5), "cuda:sm_75"), ((12, 0), "CUDA")]
)
def test_the_chip_is_that_of_pytorchs_gpu(monkeypatch, capability, target):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert (cuda.choose_target("CUDA"), cuda.choose_target("cuda:sm_80")) == (target, "cuda:sm_80")


# What is missing.


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("TALLOW_CUDA_DRIVER", "libabsent.so.1", "needs NVIDIA's driver.*libabsent.so.1"),
        ("TALLOW_CUDA_DRIVER", "libm.so.6", "libm.so.6 is not a CUDA driver"),
        ("MOCK_CUDA_VERSION", "11080", "is for CUDA 11.8, but one for CUDA 12 or later"),
        ("MOCK_CUDA_DEVICES", "0", "could not find a GPU"),
        ("MOCK_CUDA_CAPABILITY", "75", "compiled for the chip sm_80, but Mock GPU is sm_75"),
        ("MOCK_CUDA_GRID", "0", r"needs \d+ blocks, but a grid of Mock GPU has only 0"),
    ],
)
def test_what_is_missing_is_named(folder, monkeypatch, variable, value, message):
    compiled, args = tallow.load(folder), examples()
    with monkeypatch.context() as changed:
        changed.setenv(variable, value)
        with pytest.raises(tallow.DeviceError, match=message):
            compiled(*args)


def test_tallow_run_names_a_missing_driver(folder, monkeypatch):
    monkeypatch.setenv("TALLOW_CUDA_DRIVER", "libabsent.so.1")
    printed = commands.run(folder, [x.numpy() for x in examples()], "--device=cuda", status=1)
    assert "needs NVIDIA's driver" in printed


def test_an_unknown_chip_is_refused():
    with pytest.raises(tallow.ArgumentError, match="'cuda:sm_75' to 'cuda:sm_90a'"):
        tallow.compile(torch.neg, (torch.ones(2),), target="cuda:sm_999")


# DLPack.


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int * 2),
        ("ndim", c_int),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (
        ("tensor", DLTensor),
        ("context", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
    )


def described(tensor, strides=None):
    """For float32."""
    shape = (c_int64 * tensor.dim())(*tensor.shape)
    strides = strides and (c_int64 * len(strides))(*strides)
    device = (2 if tensor.is_cuda else 1, 0)
    return DLTensor(tensor.data_ptr(), device, tensor.dim(), (2, 32, 1, 0), shape, strides)


def invoke(compiled, stream, *inputs, count=1):
    outputs = (POINTER(DLManagedTensor) * count)()
    options = (c_int64 * 7)(*[0] * 6, stream.value)
    arguments = c_int64(0), (DLTensor * len(inputs))(*inputs), c_int64(len(inputs))
    module = compiled._function.module.handle
    runtime.check(runtime.library().tallow_module_invoke(module, *arguments, outputs, options))
    return outputs


def test_dlpack_outputs_are_on_the_gpu_and_outlive_the_module(tmp_path, stream):
    def program(x, y):
        return y.add_(x), x, x * y

    x, y = torch.randn(2, 3, 5)
    tallow.compile(program, (x, y.clone()), target="cuda").save(tmp_path)
    on_gpu = to_gpu(x), to_gpu(y)
    gc.collect()
    with mock_cuda.counting() as counts:
        outputs = invoke(tallow.load(tmp_path), stream, *map(described, on_gpu), count=3)
        gc.collect()
        for output, expected in zip(outputs, program(x, y), strict=True):
            assert list(output[0].tensor.device) == [2, 0]
            assert_close(mock_cuda.download(x.clone(), output[0].tensor.data, stream), expected)
            output[0].deleter(output)
    assert counts["live_allocations"] == 0
    assert_close(on_gpu[1].cpu(), y)


def test_dlpack_inputs_may_be_pinned_or_managed(folder, stream):
    cpu, gpu, pinned, managed = 1, 2, 3, 13
    compiled, args = tallow.load(folder), examples()
    on_gpu = list(map(to_gpu, args))
    for tensors, kinds, device in [
        (args, (pinned, cpu), cpu),
        (on_gpu, (managed, gpu), gpu),
        (on_gpu, (managed, managed), gpu),
    ]:
        inputs = list(map(described, tensors))
        inputs[0].device[0], inputs[1].device[0] = kinds
        [output] = invoke(compiled, stream, *inputs)
        result, found = torch.empty(8, 16), output[0].tensor
        assert found.device[0] == device
        if device == gpu:
            mock_cuda.download(result, found.data, stream)
        else:
            ctypes.memmove(result.data_ptr(), found.data, result.nbytes)
        assert_close(result, layers(*args))
        output[0].deleter(output)


def test_dlpack_inputs_that_the_gpu_cannot_take_are_refused(folder, stream):
    compiled, (x, w) = tallow.load(folder), examples()
    gpu_x, gpu_w = (CudaTensor(t.shape, t.dtype) for t in (x, w))
    with pytest.raises(tallow.ArgumentError, match="input 0 is not on the GPU of the other"):
        invoke(compiled, stream, described(x), described(gpu_w))
    with pytest.raises(tallow.ArgumentError, match="input 1 is on a GPU, so it must have the str"):
        invoke(compiled, stream, described(gpu_x), described(gpu_w, (1, 16)))
