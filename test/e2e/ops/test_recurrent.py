"""Recurrent layers run as loops, and agree with eager."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves

import tallow
from harness import Net, check, check_training
from routes import compile_by

LAYERS = {
    "lstm": lambda: nn.LSTM(5, 19, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(5, 19, bidirectional=True, bias=False, proj_size=7),
    "gru": lambda: nn.GRU(5, 19, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 19, bias=False, batch_first=True),
    "relu": lambda: nn.RNN(5, 19, 2, nonlinearity="relu"),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_any_length_and_batch(name):
    sizes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    others = [(torch.randn(*shape, 5),) for shape in ((1, 1), (1, 9), (9, 1), (11, 10))]
    check(LAYERS[name]().eval(), torch.randn(3, 4, 5), dynamic_shapes=sizes, also=others)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_given_states_in_each_dtype(dtype):
    def both(m, x, h, c):
        return m.lstm(x, (h, c)), m.gru(x[:, 0], h[:, 0])

    model = Net(both, lstm=nn.LSTM(5, 8, 2), gru=nn.GRU(5, 8, 2)).to(dtype).eval()
    with torch.backends.mkldnn.flags(False, None, None, None):  # Its halves depend on the CPU.
        check(model, *(torch.randn(shape).to(dtype) for shape in ((6, 2, 5), (2, 2, 8), (2, 2, 8))))


@pytest.mark.every_target
def test_weights_may_be_arguments():
    def run(x, h, *weights):
        return torch.gru(x, h, weights, True, 1, 0.0, False, False, False)

    weights = [x.detach() for x in nn.GRU(5, 8).parameters()]
    check(run, torch.randn(6, 4, 5), torch.randn(1, 4, 8), *weights)


def test_a_write_to_a_view_keeps_the_layer_whole():
    def run(m, x):
        y = m.lstm(x)[0]
        y[0] *= 2
        return y

    model = Net(run, lstm=nn.LSTM(5, 8)).eval()
    longer = [(torch.randn(7, 2, 5),)]
    check(model, torch.randn(4, 2, 5), dynamic_shapes=(({0: Dim.DYNAMIC},),), also=longer)


def test_the_program_does_not_grow_with_the_length():
    model = nn.LSTM(5, 8).eval()
    short, long = (tallow.export_mlir(model, (torch.randn(n, 2, 5),)) for n in (2, 5000))
    assert short.count("\n") == long.count("\n")


def test_dropout_is_drawn_anew_between_each_pair_of_layers():
    model = nn.RNN(64, 64, 3, nonlinearity="relu", bias=False, dropout=0.5).train()
    for name, weight in model.named_parameters():
        weight.data = torch.eye(64) * ("ih" in name)
    x = torch.ones(32, 8, 64)
    y = tallow.compile(model, (x,))(x)[0]
    assert y.unique().tolist() == [0, 4]
    assert (y > 0).float().mean().item() == pytest.approx(0.25, abs=0.02)


def test_an_empty_sequence_is_an_error():
    sizes = ({0: Dim.DYNAMIC},)
    compiled = tallow.compile(nn.GRU(5, 8).eval(), (torch.randn(3, 2, 5),), dynamic_shapes=sizes)
    with pytest.raises(tallow.ExecutionError, match="must not be empty"):
        compiled(torch.randn(0, 2, 5))


@pytest.fixture
def graphs(monkeypatch):
    """The ops of each region that the backend compiles. TorchDynamo passes it the layers."""
    seen, import_region = [], tallow.dynamo.import_region

    def recording(module):
        seen.append([str(node.target) for node in module.graph.nodes])
        return import_region(module)

    monkeypatch.setattr(tallow.dynamo, "import_region", recording)
    with torch._dynamo.config.patch(allow_rnn=True):
        yield seen


def _mostly_swept(*kept):
    return [x if x in kept else pytest.param(x, marks=pytest.mark.sweep) for x in LAYERS]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", _mostly_swept("lstm"))
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_the_backend_gets_whole_layers(name, mode, graphs):
    model, x = Net(lambda m, x: m.layer(x), layer=LAYERS[name]()).eval(), torch.randn(3, 4, 5)
    with mode():
        actual = compile_by("backend", model, fullgraph=True)(x)
        torch.testing.assert_close(actual, model(x), check_stride=True)
    assert sum(op.endswith("_input.default") for op in graphs[0]) == 1


@pytest.mark.parametrize("name", _mostly_swept("projected"))
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_training_is_a_loop_for_each_direction(name, graphs):
    layer = LAYERS[name]()
    model = Net(lambda m, x: tree_leaves(m.layer(x)), layer=layer)
    check_training(model, torch.randn(3, 4, 5, requires_grad=True))
    assert [ops.count("scan") for ops in graphs] == [len(layer.all_weights)] * 2


@pytest.mark.parametrize("uses_onednn", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", _mostly_swept("gru"))
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@torch.no_grad()
def test_any_length_under_autocast(name, uses_onednn):
    model, sizes = LAYERS[name]().eval(), ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    with torch.backends.mkldnn.flags(uses_onednn, None, None, None), torch.autocast("cpu"):
        compiled = tallow.compile(model, (torch.randn(3, 4, 5),), dynamic_shapes=sizes)
        x = torch.randn(7, 6, 5)
        torch.testing.assert_close(compiled(x), model(x), atol=2e-2, rtol=2e-2)  # as for bf16
