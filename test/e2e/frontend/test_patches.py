"""Tallow's patches of PyTorch last for one compile, and act on the compiling thread alone."""

import contextlib
import math
import random
import sys
import threading
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import pytest
import torch
from torch import nn
from torch._decomp import decomposition_table
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.compiler import is_compiling, is_exporting
from torch.export import Dim
from torch.fx._symbolic_trace import is_fx_tracing
from torch.fx.experimental import proxy_tensor

import tallow
from tallow import _torch
from tallow.dynamo import tallow_backend

aten = torch.ops.aten
X = torch.randn(3, 4)
SECONDS = 120  # after which a thread is taken to hang


class Model(nn.Module):
    """It calls `hook` in the middle of its forward pass."""

    def __init__(self, hook=lambda: None):
        super().__init__()
        self.first = self.second = nn.Linear(4, 4)
        self.hook = hook

    def forward(self, x):
        y = self.first(x)
        self.hook()
        y[1:].mul_(2)  # This calls for a second trace,
        return nn.functional.mish(self.second(y))  # and this for a decomposition.


@torch.library.custom_op("test_patches::negate", mutates_args=())
def negate(x: torch.Tensor) -> torch.Tensor:
    return -x


negate.register_fake(torch.empty_like)


def namespaces():
    """Every function, class and switch that PyTorch's modules and classes hold, and its tables."""
    found = {("warnings", i): x for i, x in enumerate(warnings.filters)}
    for title, module in list(sys.modules.items()):
        if title.partition(".")[0] not in ("torch", "builtins", "math", "random"):
            continue
        found[title] = type(module)
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if name.startswith("__compiled_fn"):  # TorchDynamo's results
                continue
            if callable(value) or type(value) is bool or name == "default_generator":
                found[title, name] = value
            if type(value) is types.FunctionType:
                found[title, name, "code"] = value.__code__
            elif issubclass(type(value), type):
                found |= {(value, key): x for key, x in vars(value).items() if callable(x)}
    for op in decomposition_table.keys() | {aten._sparse_mm.default, aten.dropout.default}:
        found |= {(op, key): kernel for key, kernel in op.py_kernels.items()}
    found |= {(op, "decomposition"): x for op, x in decomposition_table.items()}
    return found | {(op, "fake"): x for op, x in fake_impls.op_implementations_dict.items()}


def changed(before):
    now = namespaces()
    return {key for key in before.keys() | now.keys() if before.get(key) is not now.get(key)}


def settled_namespaces():
    """The first compile imports parts of PyTorch, which fill its tables."""
    tallow.export_mlir(Model(), (X,), dynamic_shapes=({0: Dim.AUTO},))
    return namespaces()


@contextlib.contextmanager
def held(compile_with):
    """Holds a compile, on another thread, at the place where it first calls its argument."""
    has_arrived, may_go = threading.Event(), threading.Event()

    def hook():
        has_arrived.set()
        assert may_go.wait(SECONDS)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(compile_with, hook)
        future.add_done_callback(lambda _: has_arrived.set())
        try:
            assert has_arrived.wait(SECONDS) and not future.done(), future.exception()
            yield
        finally:
            may_go.set()
        future.result(SECONDS)


def in_forward(hook):
    model = Model(hook)
    with torch.no_grad():
        torch.testing.assert_close(tallow.compile(model, (X,))(X), model(X))


def in_decomposition(hook):
    tallow.register_decomposition(negate)(lambda x: hook() or x.neg())
    torch.testing.assert_close(tallow.compile(lambda x: negate(x), (X,))(X), -X)


# What is left afterwards.


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_everything_is_the_original_after_a_compile(error):
    def hook():
        during.put([FakeTensorMode.dispatch, vars(nn.Linear).get("__getattribute__")])
        if error:
            raise error

    during, before = SimpleQueue(), settled_namespaces()
    with pytest.raises((tallow.ExportError, error)) if error else contextlib.nullcontext():
        tallow.export_mlir(Model(hook), (X,), dynamic_shapes=({0: Dim.AUTO},))
    dispatch, getattribute = during.get_nowait()
    assert dispatch is not before[FakeTensorMode, "dispatch"] and getattribute
    assert not changed(before)


def test_everything_is_the_original_after_torch_compile():
    def train():
        torch.compiler.reset()
        torch.compile(nn.Linear(4, 4).forward, backend=tallow_backend)(X).sum().backward()

    train()
    before = namespaces()
    train()
    assert not changed(before)


def test_a_session_removes_the_patches_that_an_interrupt_left():
    original = FakeTensorMode.dispatch
    with _torch.tracing_session(), _torch.patch_fake_dispatch(lambda *_: "outer"):
        (abandoned := _torch.patch_fake_dispatch(lambda *_: "inner")).__enter__()
        kept = FakeTensorMode.dispatch
    assert FakeTensorMode.dispatch is original
    abandoned.__exit__(None, None, None)
    assert FakeTensorMode.dispatch is original
    with (mode := FakeTensorMode()):
        fake = torch.empty(2)
    assert kept(mode, aten.neg.default, (), (fake,)).shape == (2,)


def test_no_corrected_result_stays_in_the_cache_of_fake_tensors():
    def stock_dtype():
        with FakeTensorMode():
            return aten.threshold_backward(torch.ones(2).half(), torch.ones(2), 0).dtype

    FakeTensorMode.cache_clear()
    before = stock_dtype()
    args = torch.ones(2).half(), torch.ones(2)
    text = tallow.export_mlir(lambda g, x: aten.threshold_backward(g, x, 0), args)
    assert "-> !torch.vtensor<[2],f32> attributes" in text
    assert stock_dtype() is before is torch.float16


def sparse_patches():
    kernels = aten._sparse_mm.default.py_kernels
    functions = FakeTensorMode._dispatch_impl, proxy_tensor.extract_val, *kernels.values()
    return sum(x.__module__.startswith("tallow") for x in functions)


@pytest.mark.parametrize(("is_sparse", "expected"), [(False, 0), (True, 3)])
def test_only_a_sparse_model_gets_the_sparse_patches(is_sparse, expected):
    def model(x):
        y = matrix @ x
        counts.put(sparse_patches())
        return y

    matrix = X.T.relu().to_sparse_csr() if is_sparse else X.T
    counts = SimpleQueue()  # Tallow would undo a change to a list.
    torch.testing.assert_close(tallow.compile(model, (X,))(X), matrix @ X)
    assert counts.get_nowait() == expected and not sparse_patches()


# What other threads see meanwhile.


def eager_behaviour():
    torch.manual_seed(0)
    random.seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.warn("a LeafSpec of the user's", stacklevel=1)
    model, image = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout()), torch.randn(2, 3, 8, 8)
    return [
        model(image).tolist(),
        type(model[0]),
        torch.rand(2, generator=torch.random.default_generator).tolist(),
        (random.random(), max(torch.arange(3)).item(), repr(math.pow(2, 3)), len(caught)),
        (is_compiling(), is_exporting(), is_fx_tracing(), torch.is_grad_enabled()),
        (torch.backends.mkldnn.enabled, torch._C._get_nnpack_enabled()),
    ]


def traced_behaviour():
    class Quirks(nn.Module):
        """Tallow's tracer treats each of these ops otherwise."""

        def forward(self, x):
            mask = aten.threshold_backward(x.half(), x, 0)
            return mask, nn.functional.dropout(x, training=False), x[1:].contiguous() + 1

    program = torch.export.export(Quirks(), (X,), dynamic_shapes=({0: Dim.AUTO},))
    graphs = [program.graph, program.run_decompositions().graph]
    torch.compiler.reset()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    compiled = torch.compile(
        lambda x: model(x) * max(len(x), 2), backend="aot_eager", fullgraph=True
    )
    nodes = [(x.target, str(x.meta.get("val"))) for graph in graphs for x in graph.nodes]
    return nodes, compiled(X).tolist(), torch._dynamo.utils.counters["stats"].pop("unique_graphs")


@pytest.mark.parametrize("compile_with", [in_forward, in_decomposition])
def test_other_threads_see_stock_pytorch(compile_with):
    earlier = torch.compile(lambda x: x + 1, backend="eager")
    expected = eager_behaviour(), traced_behaviour() and traced_behaviour()
    with held(compile_with):
        torch.testing.assert_close(earlier(X), X + 1)
        torch._dynamo.utils.counters.clear()
        assert (eager_behaviour(), traced_behaviour()) == expected


def test_a_compile_may_run_in_the_middle_of_another_threads_export():
    with held(lambda hook: torch.export.export(Model(hook), (X,))):
        in_forward(lambda: None)


def test_the_model_sees_that_it_is_exported():
    def model(x):
        flags = is_compiling(), is_exporting(), is_fx_tracing()
        return x * sum(flags), max(x, -x), x * math.pow(x.shape[0], 2)

    compiled, x = tallow.compile(model, (X,), dynamic_shapes=({0: Dim.AUTO},)), X[:2]
    torch.testing.assert_close(compiled(x), (x * 3, x.abs(), x * 4))


def test_another_threads_seed_is_not_blamed_on_the_model():
    def compile_with(hook):
        tallow.export_mlir(lambda x: hook() or torch.rand_like(x), (X,))

    with held(compile_with):
        torch.manual_seed(torch.initial_seed() + 1)


def test_a_warning_filter_that_another_thread_adds_is_kept():
    with held(in_forward):
        warnings.filterwarnings("error", "of another thread")
    with pytest.raises(UserWarning):
        warnings.warn("of another thread", stacklevel=1)


def test_the_backend_lets_another_threads_cond_use_dynamo():
    """Each thread holds a lock that the other needs."""

    def compile_with(hook):
        def model(x):
            hook()
            return torch.cond(x.sum() > 0, torch.neg, torch.exp, (x,))

        tallow.export_mlir(model, (X,))

    def backend(module, examples):
        is_compiling_too.set()
        return tallow_backend(module, examples)

    is_compiling_too = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with held(compile_with):
            result = pool.submit(lambda: torch.compile(lambda x: x * 2, backend=backend)(X))
            assert is_compiling_too.wait(SECONDS)
        torch.testing.assert_close(result.result(SECONDS), X * 2)
    assert not is_compiling() and nn.Module.__call__ is nn.Module._wrapped_call_impl
