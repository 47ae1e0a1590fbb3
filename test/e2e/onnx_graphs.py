"""Small ONNX models in its text format, and their comparison with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import harness
import tallow


def model_of(text, opset=21, domains="", **weights):
    """`text` is a graph, without its name. Keywords are its initializers."""
    imports = f'"" : {opset}, "com.microsoft" : 1{domains}'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> graph {text}")
    for name, value in weights.items():
        is_proto = isinstance(value, onnx.TensorProto)
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(value if is_proto else numpy_helper.from_array(np.asarray(value)))
        tensor.name = name
    return model


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def check_onnx(model, *calls, tolerance=1e-4, **options):
    """Compiles once for each target. Each call is a tuple of inputs."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 saturates
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    for target in harness.targets:
        compiled = tallow.compile_onnx(model, target=target, **options)
        for inputs in calls:
            given = {
                x.name: np.asarray(y) for x, y in zip(session.get_inputs(), inputs, strict=True)
            }
            results = compiled(**given)
            results = results if isinstance(results, tuple) else [results]
            for result, expected in zip(results, session.run(None, given), strict=True):
                np.testing.assert_allclose(
                    result.numpy(), expected, tolerance, tolerance, strict=True
                )
    return compiled
