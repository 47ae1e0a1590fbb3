"""ONNX's own node tests, and what they leave out: dynamic sizes, and ONNX Runtime's ops."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tallow
from conformance import onnx_nodes
from onnx_graphs import check_onnx, codes, floats, model_of
from tallow._onnx.importing import Assumptions, import_onnx
from tallow._onnx.model import Model


def ints(*values):
    return np.array(values, np.int64)


def test_a_sample_of_the_node_tests():
    verdicts = {x.name: onnx_nodes.judge(x) for x in list(onnx_nodes.load_cases().values())[::41]}
    assert not {name: why for name, (x, why) in verdicts.items() if x == onnx_nodes.WRONG}
    assert sum(x == onnx_nodes.PASSED for x, _ in verdicts.values()) >= 0.9 * len(verdicts)


# Sizes


def test_sizes_stay_sizes_through_shape_tensors():
    text = """(float[b, s, 8] x) => (float[] y) {
        shape = Shape(x)
        front = Slice(shape, zero, two)
        wanted = Concat<axis=0>(front, rest)
        heads = Reshape(x, wanted)
        is_free = Equal(wanted, minus)
        target = Where(is_free, one, wanted)
        ones = ConstantOfShape<value=float[1] {1}>(target)
        y = Add(heads, ones)
    }"""
    model = model_of(text, zero=ints(0), one=ints(1), two=ints(2), minus=-1, rest=ints(2, -1))
    check_onnx(model, [floats(1, 1, 8)], [floats(3, 5, 8)])
    text = import_onnx(Model(model), Assumptions()).text
    assert "-> (!torch.vtensor<[?,?,2,4],f32>)" in text and "si64" not in text


def test_shapes_that_are_inputs_may_hold_0_1_and_minus_1():
    text = """(float[n, m] x, int64[3] shape, int64[2] target) => (float[] y, float[] z) {
        y = Reshape(x, shape)
        z = Expand(x, target)
    }"""
    check_onnx(
        model_of(text),
        (floats(4, 6), ints(0, -1, 2), ints(1, 6)),
        (floats(1, 6), ints(3, 1, 2), ints(5, 1)),
    )


def test_slices_and_pads_are_clamped_at_every_size():
    text = """(float[n] x, int64[1] start, int64[1] end) => (float[] a, float[] b, float[] c) {
        a = Slice(x, start, end)
        b = Slice(x, start, end, zero, back)
        c = Pad<mode="edge">(x, pads)
    }"""
    bounds = [(0, 3), (-2, 99), (-99, -99), (99, -99), (3, 1), (-1, 0)]
    calls = [(floats(n), ints(start), ints(end)) for n in (1, 5) for start, end in bounds]
    check_onnx(model_of(text, zero=ints(0), back=ints(-2), pads=ints(2, 1)), *calls)


@pytest.mark.every_target
def test_sizes_that_depend_on_data():
    text = """(float[n] x) => (float[] kept, float[] ramp) {
        is_positive = Greater(x, zero)
        places = NonZero(is_positive)
        rows = Transpose(places)
        kept = GatherND(x, rows)
        total = ReduceSum<keepdims=0>(kept)
        ramp = Range(zero, total, step)
    }"""
    model = model_of(text, zero=np.float32(0), step=np.float32(0.7))
    check_onnx(model, [floats(9)], [-abs(floats(2))])


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)',
        "ConvTranspose<strides=[2, 2], pads=[0, 1, 1, 0], output_padding=[1, 0]>(x, w)",
        "MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, pads=[1, 0, 1, 0]>(x)",
        'AveragePool<kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER">(x)',
        'Resize<mode="linear">(x, "", scales)',
    ],
)
def test_windows_over_dynamic_images(node):
    text = f"(float[1, 2, h, v] x) => (float[] y) {{ y = {node} }}"
    model = model_of(text, w=floats(2, 2, 3, 3), scales=np.float32([1, 1, 1.5, 0.6]))
    check_onnx(model, [floats(1, 2, 4, 7)], [floats(1, 2, 9, 6)])


def test_an_empty_bin_of_a_spectrum_has_a_phase():
    text = """(float[1, 16, 1] x) => (float[] phase) {
        spectrum = STFT(x, step, "", length)
        real = Gather<axis=3>(spectrum, zero)
        imaginary = Gather<axis=3>(spectrum, one)
        slope = Div(imaginary, real)
        phase = Atan(slope)
    }"""
    compiled = tallow.compile_onnx(model_of(text, step=4, length=8, zero=0, one=1))
    np.testing.assert_equal(compiled(np.ones((1, 16, 1), np.float32)).numpy(), np.zeros((1, 3, 5)))


# Control flow


def test_branches_capture_values_and_differ_in_sizes():
    text = """(float[n, 2] x, bool flag) => (float[] y) {
        y = If(flag) <
            then_branch = yes () => (float[] a) { a = Concat<axis=0>(x, w) },
            else_branch = no () => (float[] b) { b = Neg(x) }
        >
    }"""
    check_onnx(model_of(text, w=floats(3, 2)), (floats(4, 2), True), (floats(1, 2), False))


def test_a_loop_grows_its_state_and_stops_early():
    text = """(float[n] x, int64 limit, bool enters) => (float[] grown, float[] totals) {
        grown, totals = Loop(limit, enters, x) <
            body = trip (int64 i, bool before, float[] old)
                    => (bool after, float[] new, float total) {
                new = Concat<axis=0>(old, x)
                total = ReduceSum<keepdims=0>(new)
                after = Less(total, bound)
            }
        >
    }"""
    x, model = np.ones(2, np.float32), model_of(text, bound=np.float32(9))
    check_onnx(model, (x, 2, True), (x, 50, True), (x, 0, True), (x, 3, False))
    model.graph.node[0].input[1] = ""
    check_onnx(model, (x, 50, False))


def test_a_scan_runs_backwards_over_a_dynamic_length():
    text = """(float[b, 3] first, float[b, t, 3] x) => (float[] last, float[] all) {
        last, all = Scan(first, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1],
            body = step (float[b, 3] h, float[b, 3] row) => (float[b, 3] next, float[b, 3] out) {
                mixed = MatMul(h, w)
                next = Add(mixed, row)
                out = Tanh(next)
            }
        >
    }"""
    calls = [(floats(b, 3), floats(b, t, 3)) for b, t in ((1, 1), (2, 5))]
    check_onnx(model_of(text, w=floats(3, 3)), *calls)


def test_functions_of_the_model_take_attributes():
    text = """(float[n] x) => (float[n] y) { z = mine.Leak<slope=0.5>(x) y = mine.Leak(z) }
        <domain: "mine", opset_import: ["" : 21]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    check_onnx(model_of(text, domains=', "mine" : 1'), [floats(9)])


@pytest.mark.parametrize(
    ("kind", "gates", "attributes", "lengths"),
    [
        ("LSTM", 4, "", '""'),
        ("LSTM", 4, ", clip=0.5", "lengths"),
        ("GRU", 3, ", linear_before_reset=1", '""'),
        ("GRU", 3, "", "lengths"),
    ],
)
def test_recurrent_layers(kind, gates, attributes, lengths):
    text = f"""(float[t, 2, 3] x, int32[2] lengths) => (float[] y, float[] h) {{
        y, h = {kind}<hidden_size=4, direction="bidirectional"{attributes}>(x, w, r, b, {lengths})
    }}"""
    weights = {
        "w": floats(2, 4 * gates, 3),
        "r": floats(2, 4 * gates, 4),
        "b": floats(2, 8 * gates),
    }
    check_onnx(model_of(text, **weights), (floats(5, 2, 3), np.int32([5, 2])))


# Quantised ops


def kernels_of(model):
    text = import_onnx(Model(model), Assumptions()).text
    return tallow.run_pipeline(
        text, "convert-torch-to-upstream,tallow-cpu-kernels-pipeline{target=avx2}"
    )


def is_multiplied_as_integers(model):
    return 'instruction = "vpmadd' in kernels_of(model)


def test_dynamically_quantised_products_are_summed_as_integers():
    text = """(float[n, 64] x) => (float[] y, int32[] sums) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero, w_zero)
        y = Cast<to=1>(sums)
    }"""
    model = model_of(text, w=codes(np.int8, 64, 24) // 2, w_zero=codes(np.int8, 24) // 8)
    check_onnx(model, [floats(5, 64)], [np.zeros((1, 64), np.float32)], tolerance=0)
    model.graph.output.pop()
    assert is_multiplied_as_integers(model)


def test_a_convolution_between_quantisers_is_summed_as_integers():
    text = """(float[1, 16, 6, 6] x) => (float[] y) {
        q = QuantizeLinear(x, scale, zero)
        rounded = DequantizeLinear(q, scale, zero)
        filters = DequantizeLinear<axis=0>(w, scales)
        y = Conv<pads=[1, 1, 1, 1]>(rounded, filters)
    }"""
    weights = {"w": codes(np.int8, 16, 16, 3, 3), "scales": abs(floats(16)) / 100}
    model = model_of(text, scale=np.float32(0.03), zero=np.uint8(120), **weights)
    check_onnx(model, [floats(1, 16, 6, 6)])
    assert is_multiplied_as_integers(model)


@pytest.mark.every_target
def test_weights_of_four_bits_in_blocks():
    text = """(float[n, 40] x) => (float[] y) {
        weight = DequantizeLinear<axis=0, block_size=16>(w, scales)
        y = MatMul(x, weight)
    }"""
    w = helper.make_tensor("w", TensorProto.INT4, [40, 8], codes(np.int8, 40, 8) // 16)
    check_onnx(model_of(text, w=w, scales=floats(3, 8)), [floats(2, 40)])


@pytest.mark.parametrize(
    ("bits", "width", "zeros", "level"), [(4, 96, "zeros", 0), (8, 72, '""', 0), (4, 96, '""', 4)]
)
def test_matmul_n_bits_keeps_its_codes(bits, width, zeros, level):
    text = f"""(float[b, n, {width}] x) => (float[] y) {{
        y = com.microsoft.MatMulNBits<K={width}, N=32, bits={bits}, block_size=32,
            accuracy_level={level}>(x, w, scales, {zeros})
    }}"""
    weights = {"w": codes(np.uint8, 32, 3, 4 * bits), "zeros": codes(np.uint8, 32, 2)}
    model = model_of(text, scales=floats(96) / 50, **weights)
    check_onnx(model, [floats(1, 1, width)], [floats(2, 7, width)], tolerance=1e-3)
    assert is_multiplied_as_integers(model) if level else "tallow.decode" in kernels_of(model)


SCALE, ZERO = np.float32(0.05), np.uint8(128)


@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(q, s, z, q, t, z, t, z)",
        "QLinearSigmoid(q, s, z, s, z)",
        "QLinearGlobalAveragePool<channels_last=1>(q, s, z, s, z)",
        "QLinearConcat<axis=1>(t, z, q, s, z, q, t, z)",
        "QLinearSoftmax<opset=13, axis=-1>(q, s, z, s, z)",
    ],
)
def test_ops_between_codes(node):
    text = f"(uint8[1, 3, 2, 4] q) => (uint8[] y) {{ y = com.microsoft.{node} }}"
    model = model_of(text, s=SCALE, t=np.float32(0.13), z=ZERO)
    check_onnx(model, [codes(np.uint8, 1, 3, 2, 4)], tolerance=0)


# Transformers


@pytest.mark.parametrize(
    "nodes",
    [
        'y, "", "", z = com.microsoft.SkipLayerNormalization<epsilon=0.001>(x, x, g, g, g)',
        'y, "", "", z = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.001>(x, x, g)',
        "y = SimplifiedLayerNormalization(x, g) z = com.microsoft.FastGelu(x, g)",
        "y = com.microsoft.BiasGelu(x, g) z = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)",
        "y, z = com.microsoft.EmbedLayerNormalization(ids, ids, table, table, table, g, g, ids)",
        "y, z = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, bias, ids)",
        "y, z = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, bias, ids)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, q, s) z = com.microsoft.QuickGelu(x)",
        """at = Cast<to=7>(ids)
        y = com.microsoft.RotaryEmbedding<interleaved=1>(x, at, angles, angles)
        z = com.microsoft.GatherBlockQuantized<block_size=16>(packed, at, scales)""",
    ],
)
def test_fused_ops_of_transformers(nodes):
    is_counted = "Embed" in nodes and "Rotary" not in nodes
    outputs = f"float[] y, {'int32' if is_counted else 'float'}[] z"
    model = model_of(
        f"(float[b, n, 16] x, int32[b, n] ids) => ({outputs}) {{ {nodes} }}",
        **{"g": floats(16), "table": floats(8, 16), "w": floats(16, 48) / 4, "bias": floats(48)},
        **{"q": codes(np.int8, 16, 8) // 2, "s": SCALE, "angles": floats(8, 4)},
        **{"packed": codes(np.uint8, 2, 16), "scales": floats(2, 2)},
    )
    check_onnx(model, (floats(2, 3, 16), np.int32([[1, 1, 1], [1, 1, 0]])))


@pytest.mark.parametrize("attributes", ["do_rotary=1", "local_window_size=2, softcap=1.5"])
def test_group_query_attention_continues_its_cache(attributes):
    tables = ", cos, sin" * ("rotary" in attributes)
    text = f"""(float[b, n, 64] q, float[b, n, 32] k, float[b, n, 32] v, float[b, 2, p, 16] keys,
            float[b, 2, p, 16] values, int32[b] last, int32 total)
            => (float[] y, float[] z, float[] w) {{
        y, z, w = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>(
            q, k, v, keys, values, last, total{tables})
    }}"""

    def call(tokens, past):
        k, cache = floats(1, tokens, 32), floats(1, 2, past, 16)
        lengths = np.int32([tokens + past - 1]), np.int32(tokens + past)
        return floats(1, tokens, 64), k, -k, cache, -cache, *lengths

    model = model_of(text, cos=np.cos(floats(16, 8)), sin=np.sin(floats(16, 8)))
    check_onnx(model, call(5, 0), call(1, 5), call(3, 4))


def test_a_decoder_layer_as_onnx_runtime_saves_it(tmp_path):
    """It writes out every attribute that has a default, and its builders name omitted inputs."""
    text = """(float[1, n, 64] x, float[1, 2, p, 16] keys, float[1, 2, p, 16] values,
            int32[1] last, int32 total) => (float[] y, float[] z, float[] w) {
        packed = com.microsoft.MatMulNBits<K=64, N=128, block_size=32>(x, weight, scales)
        y, z, w = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            packed, "", "", keys, values, last, total, cos, sin, "", "", "", "", "", "", "", "")
    }"""
    tables = {"cos": np.cos(floats(16, 8)), "sin": np.sin(floats(16, 8))}
    model = model_of(text, weight=codes(np.uint8, 128, 2, 16), scales=floats(256) / 50, **tables)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "model.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    cache, lengths = floats(1, 2, 4, 16), (np.int32([6]), np.int32(7))
    check_onnx(onnx.load(tmp_path / "model.onnx"), (floats(1, 3, 64), cache, -cache, *lengths))


@pytest.mark.sweep
def test_group_query_attention_normalises_its_heads():
    """ONNX Runtime has this on GPUs only, so it is compared with heads that were normalised."""

    def attend(q, k, norms=""):
        text = f"""(float[1, 3, 32] q, float[1, 3, 16] k, float[1, 3, 16] v) => (float[] y) {{
            y = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
                q, k, v, "", "", last, total, "", "", "", "", "", "", ""{norms})
        }}"""
        model = model_of(text, last=np.int32([2]), total=np.int32(3), a=a, b=b)
        return tallow.compile_onnx(model)(q, k, floats(1, 3, 16))

    def normalised(x, weight):
        heads = x.reshape(1, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(3, keepdims=True) + 1e-6) * weight).reshape(x.shape)

    (a, b), q, k = floats(2, 16), floats(1, 3, 32), floats(1, 3, 16) * 3
    expected = attend(normalised(q, a), normalised(k, b))
    np.testing.assert_allclose(attend(q, k, ", a, b").numpy(), expected.numpy(), 1e-4, 1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("kind", [0, 1])
def test_weights_of_bitsandbytes(kind):
    text = f"""(float[n, 24] x) => (float[] y) {{
        y = com.microsoft.MatMulBnb4<K=24, N=6, block_size=16, quant_type={kind}>(x, w, scales)
    }}"""
    check_onnx(model_of(text, w=codes(np.uint8, 72), scales=floats(9)), (floats(3, 24),))


@pytest.mark.sweep
def test_a_choice_between_quantised_tensors():
    text = """(bool[n] c, uint8[n] x, uint8[n] y) => (uint8[] z) {
        z = com.microsoft.QLinearWhere(c, x, a, zero, y, b, zero, b, zero)
    }"""
    model = model_of(text, a=np.float32(0.13), b=np.float32(0.31), zero=np.uint8(100))
    x = codes(np.uint8, 20)
    check_onnx(model, (floats(20) > 0, x, x[::-1].copy()))


def test_a_loop_of_a_dynamic_length_appends_to_a_sequence():
    text = """(float[2, n, 3] x, float[2, 3] h) => (float[] y, float[] z, float[] end, float[] s) {
        steps = SplitToSequence<axis=1, keepdims=0>(x)
        count = SequenceLength(steps)
        first = SequenceConstruct(h)
        all, s = Loop(count, "", first, h) <body = trip (int64 i, bool on, seq(float[]) old,
                float[2, 3] sum) => (bool again, seq(float[]) new, float[2, 3] next) {
            again = Identity(on)
            step = SequenceAt(steps, i)
            next = Add(sum, step)
            new = SequenceInsert(old, next)
        }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all)
        z = ConcatFromSequence<axis=-1>(all)
        end = SequenceAt(all, last)
    }"""
    check_onnx(model_of(text, last=-1), *((floats(2, n, 3), floats(2, 3)) for n in (4, 1)))


def test_attention_and_a_norm_that_were_taken_apart_are_one_kernel_each():
    text = """(float[b, 2, n, 16] q, float[b, 2, n, 16] k, float[b, 1, 1, n] mask) => (float[] y) {
        turned = Transpose<perm=[0, 1, 3, 2]>(k)
        scores = MatMul(q, turned)
        scaled = Div(scores, two)
        masked = Add(scaled, mask)
        weights = Softmax<axis=3>(masked)
        x = MatMul(weights, k)
        mean = ReduceMean<axes=[-1]>(x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean<axes=[-1]>(squares)
        deviation = Sqrt(variance)
        y = Div(centred, deviation)
    }"""
    model = model_of(text, opset=11, two=np.float32(2))
    check_onnx(model, (floats(2, 2, 5, 16), floats(2, 2, 5, 16)[::-1], floats(2, 1, 1, 5)))
    kinds = re.findall(r'kind = "(\w+)"', kernels_of(model))
    assert [x for x in kinds if x != "pack"] == ["attention", "rows"]


# Ops of which the node tests try only a few settings


def node_model(kind, domain, version, input_type, shape, /, **attributes):
    node = helper.make_node(kind, ["x"], ["y"], domain=domain, **attributes)
    inputs = [helper.make_tensor_value_info("x", input_type, shape)]
    graph = helper.make_graph([node], kind, inputs, [helper.make_empty_tensor_value_info("y")])
    opsets = [helper.make_opsetid(*x) for x in ({"": 21} | {domain: version}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize(
    "aggregate", [1, *(pytest.param(x, marks=pytest.mark.sweep) for x in (0, 3))]
)
def test_trees_of_uneven_depths_with_missing_values(aggregate):
    model = node_model(
        *("TreeEnsemble", "ai.onnx.ml", 5, TensorProto.FLOAT, ["n", 3]),
        tree_roots=[0, 3],
        nodes_featureids=[0, 1, 2, 1],
        nodes_modes=numpy_helper.from_array(np.array([0, 3, 1, 2], np.uint8)),
        nodes_splits=numpy_helper.from_array(floats(4) / 2),
        nodes_missing_value_tracks_true=[1, 0, 1, 0],
        nodes_truenodeids=[1, 2, 0, 4],
        nodes_trueleafs=[0, 0, 1, 1],
        nodes_falsenodeids=[1, 2, 3, 5],
        nodes_falseleafs=[1, 1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        leaf_weights=numpy_helper.from_array(floats(6)),
        n_targets=2,
        aggregate_function=aggregate,
    )
    x = floats(60, 3)
    check_onnx(model, (np.where(abs(x) > 1.5, np.nan, x),), (floats(1, 3),))


def test_weighted_grams_in_rows_of_any_length():
    model = node_model(
        *("TfIdfVectorizer", "", 21, TensorProto.INT64, ["n", "length"]),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=1,
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 0, 1, 3, 2],
        pool_int64s=[0, 2, 1, 0, 2, 2, 0, 1, 0],
        weights=[0.5, 1.0, 2.0, 3.0, 4.0],
    )
    check_onnx(model, *((codes(np.int64, 3, length) % 3,) for length in (40, 1)))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q8_1 IQ4_NL MXFP4".split())
def test_packed_blocks_are_decoded_as_the_reference_does(kind):
    length = {"Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34, "Q8_1": 36, "MXFP4": 17}.get(kind, 18)
    x = codes(np.uint8, 6 * length)
    attributes = {"format": f"gguf:{kind.lower()}", "shape": [3, 64]}
    model = node_model("DequantizePacked", "", 29, TensorProto.UINT8, x.shape, **attributes)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_array_equal(tallow.compile_onnx(model)(x).numpy(), expected, strict=True)
