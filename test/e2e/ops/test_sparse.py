"""Sparse matrices, as weights and as arguments.

Eager has no kernel for many of these products, such as CSR in f16 or BSR on the right. So they are
compared with the same program on the dense matrices, and the rest with eager's own sparse ops too.
"""

import functools
import random

import pytest
import torch
from torch.export import Dim
from torch.nn.functional import gelu, linear
from torch.nn.utils import prune
from torch.utils import _pytree as pytree

import commands
import tallow
from examples import prune as pruning_example
from harness import OnTargets, assert_agrees, check
from tallow.importer.passes.sparsify import choose_block
from tallow.testing import difference, widen

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def pruned(rows, columns, density=0.3, block=(1, 1), dtype=torch.float32):
    """Its first and last rows of blocks are empty, and its second is full."""
    kept = torch.rand(rows // block[0], columns // block[1]) < density
    kept[0], kept[1:2], kept[-1] = False, True, False
    mask = kept.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return (torch.randn(rows, columns) / 4 * mask).to(dtype)


def with_int32(matrix):
    indices = matrix.crow_indices().int(), matrix.col_indices().int()
    return torch.sparse_compressed_tensor(
        *indices, matrix.values(), matrix.shape, layout=matrix.layout
    )


def uncoalesced(dense):
    """Each value is split into two halves, and all of them are shuffled."""
    matrix = dense.to_sparse()
    order = torch.randperm(2 * matrix._nnz())
    indices, values = matrix.indices().repeat(1, 2), matrix.values().repeat(2) / 2
    return torch.sparse_coo_tensor(indices[:, order], values[order], dense.shape)


LAYOUTS = {
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "coo": uncoalesced,
    "bsr4x4": lambda x: with_int32(x.to_sparse_bsr((4, 4))),
    "bsr16x1": lambda x: x.to_sparse_bsr((16, 1)),
    "bsc3x8": lambda x: x.to_sparse_bsc((3, 8)),
}


def densified(value):
    return pytree.tree_map_only(torch.Tensor, torch.Tensor.to_dense, value)


def assert_as_dense(compiled, function, *args, weights=()):
    dense = densified((*weights, *args))
    for target, each in compiled.each.items():
        fault = difference(each(*args), function(*dense), lambda: function(*widen(dense)))
        assert fault is None, f"{target}: {fault}"


def check_as_dense(function, *args, weights=(), also=(), **options):
    """`function` takes the weights ahead of the arguments."""
    compiled = OnTargets(functools.partial(function, *weights), args, **options)
    for arguments in (args, *also):
        assert_as_dense(compiled, function, *arguments, weights=weights)
    return compiled


def products(a, x, y):
    """`a` is [48, 40], `x` [tokens, 40] and `y` [48, tokens]."""
    return {
        "linear": gelu(linear(x, a, y[:, 0])),
        "left": torch.addmm(x[:, 0], a, x.T, beta=0.5, alpha=2),
        "right": y.T @ a,
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_with_an_argument(layout):
    a, x, y = LAYOUTS[layout](pruned(48, 40)), torch.randn(37, 40), torch.randn(48, 37)
    others = [(LAYOUTS[layout](z), x, y) for z in (pruned(48, 40, 0.05), torch.zeros(48, 40))]
    check_as_dense(products, a, x, y, also=others)


@pytest.mark.parametrize(
    ("layout", "dtype", "tokens"),
    [
        ("csr", torch.float16, 1),
        ("coo", torch.bfloat16, 70),
        ("bsr4x4", torch.float32, 3),
        ("bsr16x1", torch.float16, 16),
        ("bsc3x8", torch.float64, 9),
    ],
)
def test_products_with_a_weight(layout, dtype, tokens):
    a = LAYOUTS[layout](pruned(48, 40, dtype=dtype))
    x, y = torch.randn(tokens, 40, dtype=dtype), torch.randn(48, tokens, dtype=dtype)
    check_as_dense(products, x, y, weights=[a])


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_every_dtype(layout, dtype):
    a = LAYOUTS[layout](pruned(48, 40, dtype=dtype))
    x, y = torch.randn(37, 40, dtype=dtype), torch.randn(48, 37, dtype=dtype)
    check_as_dense(products, a, x, y)
    check_as_dense(products, x, y, weights=[a])


def test_each_spelling_of_a_product_agrees_with_eager():
    def spellings(a, b, x):
        return (
            torch.sparse.mm(a, x),
            torch.sparse.addmm(x[0], b, x),
            torch.mm(x.T, a.t()),
            linear(a, x.T, x[0]),
            linear(x.T.reshape(2, 3, 8), b),
            a @ x[:, 0],
        )

    a, b, x = uncoalesced(pruned(5, 8)), with_int32(pruned(7, 8).to_sparse_csr()), torch.randn(8, 6)
    compiled = OnTargets(spellings, (a, b, x))
    for each in compiled.each.values():
        assert difference(each(a, b, x), spellings(a, b, x)) is None


def test_a_matrix_that_the_program_builds():
    def propagate(edges, weights, x):
        return torch.sparse.mm(torch.sparse_coo_tensor(edges, weights, (6, 6)), x)

    count, x = Dim("count"), torch.randn(6, 4)
    graphs = [(torch.randint(6, (2, n)), torch.randn(n), x) for n in (9, 30)]
    compiled = check(
        propagate, *graphs[0], dynamic_shapes=[{1: count}, {0: count}, None], also=graphs[1:]
    )
    with pytest.raises(tallow.ExecutionError, match="index that is out of range"):
        compiled(torch.full((2, 3), 6), torch.ones(3), x)


def test_a_compressed_matrix_that_the_program_builds():
    def product(rows, columns, values, x):
        return torch.sparse_csr_tensor(rows, columns, values, (5, 6)) @ x

    a = pruned(5, 6).to_sparse_csr()
    check(product, a.crow_indices(), a.col_indices(), a.values(), torch.randn(6, 3))


def test_matrices_that_a_module_holds():
    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.buffer = torch.nn.Buffer(uncoalesced(pruned(5, 5)))
            self.attribute = pruned(5, 5, dtype=torch.float64).to_sparse_csr()

        def forward(self, x):
            assert self.buffer.is_sparse
            return torch.spmm(self.buffer.coalesce(), x) + self.attribute.to(x.dtype) @ x

    check(Graph(), torch.randn(5, 3))


def test_a_graph_of_any_size():
    nodes = Dim.DYNAMIC
    graphs = [(uncoalesced(pruned(n, n, 0.1)), torch.randn(n, 5)) for n in (9, 3, 300)]
    shapes = [{0: nodes, 1: nodes}, {0: nodes}]
    check_as_dense(torch.sparse.mm, *graphs[0], dynamic_shapes=shapes, also=graphs[1:])


@pytest.mark.sweep
@pytest.mark.every_target
def test_more_values_than_one_gpu_thread_may_loop_over():
    a = pruned(400, 600, 0.3)
    x, y = torch.randn(3, 400), torch.randn(600, 3)
    check_as_dense(
        lambda a, b, x, y: (x @ a, b @ y), a.to_sparse(), x, y, weights=[a.to_sparse_csr()]
    )


def test_rows_of_very_different_lengths_are_all_computed():
    a = pruned(700, 300, 0.002)
    a[40:48], a[690] = 0.25, -0.5
    check_as_dense(torch.mm, torch.randn(300, 33), weights=[a.to_sparse_csr()])


def test_empty_matrices_and_no_tokens():
    def empties(zeros, no_rows, no_columns, x):
        return linear(x, zeros, x[0]), linear(x, no_rows), no_columns @ x[:0], linear(x[:0], zeros)

    weights = [torch.zeros(shape).to_sparse_csr() for shape in [(4, 4), (0, 4), (2, 0)]]
    check_as_dense(empties, torch.randn(3, 4), weights=weights)


@pytest.mark.every_target
def test_what_a_matrix_does_not_store_ignores_infinities():
    """The rows are long enough for a GPU to pad them, and its padding points at column 0."""
    dense, x = pruned(5, 40, 0.6), torch.randn(40, 2)
    dense[2:, 0], x[0] = 0, torch.tensor([torch.inf, torch.nan])
    a = dense.to_sparse_csr()
    check(lambda x: a @ x, x)


def test_other_ops_go_through_the_sparsifier():
    def others(a, b, whole, x):
        return a.to_dense(), x.add(a, alpha=2), b.t().to_dense(), a.sum(), whole @ x.T.long()

    dense = pruned(8, 12)
    matrices = uncoalesced(dense), dense.to_sparse_bsr((4, 1)), (dense * 9).long().to_sparse()
    check_as_dense(others, *matrices, torch.randn(8, 12) * 3)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.complex64, torch.bool, torch.int32])
def test_the_sparsifier_in_other_dtypes(dtype):
    def others(a):
        square = a @ a.to_dense() if dtype is torch.complex64 else None
        return a.to_dense(), a.sum(), square

    check_as_dense(others, (pruned(6, 6) * 9).to(dtype).to_sparse())


FROM_ELSEWHERE = """
#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
#coo = #sparse_tensor.encoding<{map = (i, j) -> (i : compressed(nonunique), j : singleton)}>
!a = tensor<6x6xf32, #csr>
!b = tensor<6x6xf32, #coo>
!x = tensor<6x6xf32>
func.func @main(%a: !a, %bounds: tensor<2xindex>, %places: tensor<?x2xindex>,
                %values: tensor<?xf32>, %x: !x) -> (!x, !x, !x) {
  %b = sparse_tensor.assemble (%bounds, %places), %values
      : (tensor<2xindex>, tensor<?x2xindex>), tensor<?xf32> to !b
  %0 = linalg.mul ins(%a, %b : !a, !b) outs(%x : !x) -> !x
  %1 = linalg.matmul ins(%a, %b : !a, !b) outs(%x : !x) -> !x
  %2 = linalg.matmul ins(%x, %b : !x, !b) outs(%x : !x) -> !x
  return %0, %1, %2 : !x, !x, !x
}
"""


def test_sparse_linalg_from_elsewhere(each_target):
    a, b, x = pruned(6, 6, 0.6).to_sparse_csr(), uncoalesced(pruned(6, 6, 0.6)), torch.randn(6, 6)
    parts = a.crow_indices(), a.col_indices(), a.values()
    entries = b._indices().T, b._values(), x
    compiled = tallow.compile_mlir(FROM_ELSEWHERE)
    actual = compiled(*parts, torch.tensor([0, b._nnz()]), *entries)
    a, dense = a.to_dense(), b.to_dense()
    assert difference(actual, (a * dense, x + a @ dense, x + x @ dense)) is None
    with pytest.raises(tallow.ExecutionError, match="do not span its values"):
        compiled(*parts, torch.tensor([0, 1]), *entries)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: torch.sin(a).to_dense(), r"aten\.sin.*cannot take a sparse tensor"),
        (lambda a: (a @ a).to_dense(), "product of two sparse tensors"),
        (lambda a: a.t(), "neither return nor write to a sparse tensor"),
    ],
)
def test_nothing_is_silently_made_dense(function, message):
    with pytest.raises(tallow.CompileError, match=message) as error:
        tallow.compile(function, (torch.eye(3).to_sparse(),))
    assert "test_sparse.py" in str(error.value)


def csr(positions, columns, dtype=torch.int32):
    positions, columns = torch.tensor(positions, dtype=dtype), torch.tensor(columns, dtype=dtype)
    values = torch.ones(len(columns))
    return torch.sparse_csr_tensor(positions, columns, values, (3, 4), check_invariants=False)


@pytest.mark.every_target
def test_malformed_arguments_give_errors(each_target):
    def both(a, b, x):
        return a @ x, x[:, :3] @ a, b @ x

    def coo(*indices):
        return torch.sparse_coo_tensor(indices, torch.ones(2), (3, 4), check_invariants=False)

    a, b, x = csr([0, 1, 1, 2], [3, 0]), coo([2, 0], [1, 3]), torch.randn(4, 5)
    compiled = check_as_dense(both, a, b, x, also=[(csr([0, 0, 1, 1], [2], torch.int64), b, x)])
    faults = {
        "'a' has an index that is out of range": [
            csr([0, 1, 1, 2], [4, 0]),
            csr([0, 1, 1, 2], [3, -1]),
            csr([0, 1, 1, 2], [2**32, 0], torch.int64),
        ],
        "'a' has compressed indices that do not rise": [
            csr(positions, [3, 0])
            for positions in ([1, 1, 1, 2], [0, 2, 1, 2], [0, 1, 1, 9], [0, 1, 1, 1], [0, -1, 1, 2])
        ],
        "sizes of the sparse argument 'a' do not fit": [csr([0, 2], [3, 0])],
    }
    for message, matrices in faults.items():
        for matrix in matrices:
            with pytest.raises(tallow.ExecutionError, match=message):
                compiled(matrix, b, x)
    for matrix in (coo([3, 0], [1, 3]), coo([2, 0], [1, -1]), coo([2, 2**40], [1, 3])):
        with pytest.raises(tallow.ExecutionError, match="'b' has an index that is out of range"):
            compiled(a, matrix, x)
    for wrong in (b, a.to_dense(), a.double(), torch.ones(4, 4).to_sparse_csr(), 1):
        with pytest.raises(tallow.ArgumentError, match="'a' is .* layout torch.sparse_csr"):
            compiled(wrong, b, x)


class Layers(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterList(
            torch.nn.Parameter(weight, requires_grad=False) for weight in weights
        )
        self.biases = torch.nn.ParameterList(torch.randn(weight.shape[0]) for weight in weights)

    def forward(self, x):
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = linear(x, weight, bias).tanh()
        return x


def chain(widths, density=0.5):
    pairs = zip(widths[1:], widths, strict=False)
    return Layers([pruned(rows, columns, density).to_sparse_csr() for rows, columns in pairs])


@pytest.mark.every_target
@pytest.mark.parametrize("widths", [(64, 96, 32), (45, 70, 19, 33)], ids=["divided", "undivided"])
def test_a_chain_of_layers_with_a_dynamic_batch(widths):
    inputs = [(torch.randn(batch, 3, widths[0]),) for batch in (5, 1, 32, 23)]
    check(chain(widths), *inputs[0], dynamic_shapes=[{0: Dim("batch")}], also=inputs[1:])


def test_a_chain_of_fifty_layers():
    check(chain([32] * 51), torch.randn(8, 32))


@pytest.mark.every_target
def test_a_gated_layer_between_layers_of_other_layouts():
    def gated(gate, up, down, x):
        return x + linear(torch.nn.functional.silu(linear(x, gate)) * (x @ up), down)

    matrices = pruned(48, 40), pruned(40, 48), pruned(40, 48)
    weights = [
        LAYOUTS[name](x) for name, x in zip(["bsr16x1", "coo", "bsr4x4"], matrices, strict=True)
    ]
    check_as_dense(gated, torch.randn(2, 9, 40), weights=weights)


def test_sparse_modules_save_and_load(tmp_path):
    class Mixed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = chain([8, 12])
            self.calls = torch.nn.Buffer(torch.zeros(()))

        def forward(self, a, x):
            self.calls += 1
            return a @ self.layers(x)

    model, a, x = Mixed(), pruned(6, 4).to_sparse_bsr((2, 2)), torch.randn(4, 8)
    tallow.compile(model, (a, x)).save(tmp_path)
    loaded = tallow.load(tmp_path)
    with torch.no_grad():
        for matrix in (a, torch.ones(6, 4).to_sparse_bsr((2, 2))):
            assert difference(loaded(matrix, x), model(matrix, x)) is None
        parts = [a.crow_indices(), a.col_indices(), a.values(), x]
        commands.run(tmp_path, [part.numpy() for part in parts], expected=[model(a, x).numpy()])


def test_sparsify_takes_the_weights_that_it_pays_for():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks, self.masked, self.full = (torch.nn.Linear(256, 256) for _ in range(3))
            self.blocks.weight.data = pruned(256, 256, 0.05, (16, 1))
            prune.l1_unstructured(self.masked, "weight", 0.97)
            self.masked.weight = self.masked.weight.detach()
            self.right = torch.nn.Parameter(pruned(256, 256, 0.05, (4, 1)).T)

        def forward(self, x):
            return self.full(self.masked(self.blocks(x).relu())) @ self.right + self.right[0]

    model, x = Model().requires_grad_(False), torch.randn(64, 256)
    text = tallow.export_mlir(model, (x,), embed_weights=False, sparsify=True)
    for name in ("blocks.weight.values", "masked.weight_mask.values", "right.values"):
        assert f"dense_resource<{name}>" in text
    assert "d0 floordiv 16" in text
    assert "d1 floordiv 4" in text
    assert "dense_resource<full.weight>" in text
    assert_agrees(OnTargets(model, (x,), sparsify=True), model, x)
    assert "sparse_tensor" not in tallow.export_mlir(model, (x,), embed_weights=False)


def test_the_cost_model_prefers_high_blocks_and_needs_many_zeros():
    assert choose_block(pruned(768, 768, 0.1), 128) == (1, 1)
    assert choose_block(pruned(768, 768, 0.1, (4, 4)), 128) == (4, 4)
    assert choose_block(pruned(768, 768, 0.3, (16, 1)), 128) == (16, 1)
    assert choose_block(pruned(768, 768, 0.3), 128) is None
    assert choose_block(pruned(16, 16, 0.1), 128) is None


@pytest.mark.sweep
def test_the_example_prints_the_gain(capsys):
    pruning_example.main(["--layers=1", "--width=256", "--tokens=32"])
    assert "times as fast as dense" in capsys.readouterr().out


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40))
def test_random_products(seed):
    draw = random.Random(seed)
    block = draw.choice([1, 1, 2, 3, 7, 16, 40]), draw.choice([1, 1, 2, 4, 5])
    rows, columns = (size * draw.randint(1, 200 // size) for size in block)
    a = pruned(rows, columns, draw.choice([0.01, 0.1, 0.6]), block).to_sparse_bsr(block)
    counts = [draw.choice([2, 3, 5, 8, 17, 33, 64, 100]) for _ in range(2)]
    calls = [(torch.randn(count, columns), torch.randn(rows, count)) for count in counts]
    shapes = draw.choice([None, [{0: Dim.DYNAMIC}, {1: Dim.DYNAMIC}]])

    def there_and_back(a, x, y):
        return linear(x, a).sin() @ a, a.t() @ (y * (a @ x.T))

    also = calls[1:] if shapes else ()
    check_as_dense(there_and_back, *calls[0], weights=[a], dynamic_shapes=shapes, also=also)
