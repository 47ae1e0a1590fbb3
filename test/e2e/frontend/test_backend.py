"""`torch.compile(backend="tallow")`: what crosses the border between PyTorch and compiled code."""

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.utils.checkpoint import checkpoint

from harness import check_training
from tallow.dynamo import tallow_backend


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend=tallow_backend, **options)


def test_the_backend_is_found_by_name_and_pytorch_computes_nothing():
    def f(x):
        return (x @ x).softmax(0)

    x = torch.randn(4, 4)
    function = torch.compile(f, backend="tallow", options={"Target": "CPU"})
    torch.testing.assert_close(function(x), f(x))
    with torch.profiler.profile() as profile:
        function(x)
    assert not {"aten::mm", "aten::softmax"} & {event.name for event in profile.events()}


def test_weights_that_change_are_seen():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    function = compiled(model)
    with torch.no_grad():
        function(x)
        with torch.compiler.set_stance("fail_on_recompile"):
            model.weight.mul_(2)
            model.bias = nn.Parameter(torch.randn(3))
            torch.testing.assert_close(function(x), model(x))


def test_results_have_eager_strides_and_aliases():
    def f(x, image):
        y = x.exp()
        return x[1:, ::2], x.t() + 1, y, y[0], y.sum().expand(3), image.relu(), x.clone()

    x, image = torch.randn(5, 6)[1:], torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    actual, expected = compiled(f)(x, image), f(x, image)
    torch.testing.assert_close(actual, expected, check_stride=True)

    def sharing(tensors):
        addresses = [tensor.untyped_storage().data_ptr() for tensor in (x, *tensors)]
        return list(map(addresses.index, addresses))

    assert sharing(actual) == sharing(expected)


def test_a_permuted_result_can_be_written_to_under_autograd():
    x = leaf(3, 4)
    compiled(lambda x: x.t() * 2)(x).relu_().sum().backward()
    torch.testing.assert_close(x.grad, 2.0 * (x > 0))


def test_writes_to_arguments_that_alias():
    def f(x, y):
        x.mul_(2)
        return y + 1

    memory = torch.arange(8.0)
    twin = memory.clone()
    torch.testing.assert_close(compiled(f)(memory[:6], memory[3:]), f(twin[:6], twin[3:]))
    torch.testing.assert_close(memory, twin)


def test_graph_breaks_constants_and_graphs_without_ops():
    def f(x):
        y = x * torch.tensor([1.0, 2.0, 3.0])
        return y[None] if y.sum() > 0 else y.cos()

    function = compiled(f)
    for x in (torch.ones(3), -torch.ones(3)):
        torch.testing.assert_close(function(x), f(x))


def test_dynamic_sizes_and_numbers():
    def f(x, count, scale):
        square = (x @ x.t()).flatten().tanh()
        return square * scale, square[:count].sum() / count, x.shape[0] + count

    function = check_training(f, leaf(4, 3), 5, 0.5, dynamic=True)
    arguments = leaf(7, 9), 6, 0.25
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(function(*arguments), f(*arguments))


def test_a_convolution_is_compiled_again_for_another_stride_or_number_of_groups():
    def f(x, weight, stride):
        return nn.functional.conv1d(x, weight, stride=stride, groups=x.shape[1])

    others = (leaf(2, 4, 9), leaf(4, 1, 3), 3), (leaf(2, 5, 11), leaf(5, 1, 3), 3)
    function = check_training(f, leaf(2, 4, 9), leaf(4, 1, 3), 2, dynamic=True, also=others)
    longer = leaf(3, 5, 20), leaf(5, 1, 3), 3
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(function(*longer), f(*longer))


@torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True)
def test_sizes_that_depend_on_data_and_control_flow():
    def f(x):
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        return chosen[x > 0] * x.argmax().item()

    check_training(f, leaf(9), also=[(leaf(9),)])


def test_dropout_keeps_its_mask_under_a_checkpoint():
    def f(x):
        return checkpoint(lambda x: nn.functional.dropout(x * x), x, use_reentrant=False)

    x, function = torch.ones(1000, requires_grad=True), compiled(f)
    y = function(x)
    y.sum().backward()
    assert 400 < y.count_nonzero() < 600
    torch.testing.assert_close(x.grad, 2 * y)
    assert not torch.equal(function(x), y)


def test_autocast():
    model, x = nn.Linear(8, 4), leaf(3, 8)
    with torch.autocast("cpu"):
        check_training(model, x)


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_the_fast_paths_of_transformer_layers(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, activation, 1e-3, True, norm_first).eval()
    padding, future = torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5).triu(1).bool()

    def f(x):
        attended = layer.self_attn(x, x, x, padding, average_attn_weights=norm_first)
        return layer(x), layer(x, future), layer(x, None, padding), attended

    check_training(f, torch.randn(2, 5, 8))


def test_a_check_in_the_program_is_kept():
    function = compiled(torch.linalg.cholesky)
    for requires_grad in (False, True):
        with pytest.raises(RuntimeError, match="not positive definite"):
            function(torch.full((2, 2), -1.0, requires_grad=requires_grad))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.eye(2), {}, r"test_backend.py:\d+: error: aten.linalg_eig"),
        (torch.eye(2), {"speed": 11}, "there are no options"),
        (torch.eye(2), {"target": "abacus"}, "'abacus' is not supported"),
        (torch.eye(2, device="meta"), {}, "must be on the CPU"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        compiled(lambda x: torch.linalg.eig(x), options=options)(x)
