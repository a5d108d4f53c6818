"""Runs a model on ONNX Runtime's ROCm provider alone, and compares its result with NumPy's.

The model is a matrix product, or a layer's gradient with respect to its weights.
"""

import sys
from typing import Any

import numpy as np
import onnxruntime
from onnx import parser

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
MATMUL = """matmul (float[96, 64] x, float[64, 48] w) => (float[96, 48] y) {
    y = MatMul(x, w)
}"""
# Of the sum of tanh(x w).
GRADIENT = """gradient (float[96, 64] x, float[64, 48] w) => (float[64, 48] dw) {
    product = MatMul(x, w)
    y = Tanh(product)
    square = Mul(y, y)
    one = Constant<value = float {1}>()
    slope = Sub(one, square)
    dw = Gemm<transA = 1>(x, slope)
}"""


def run(graph: str, **inputs: Any) -> Any:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    model = parser.parse_model(HEADER + graph).SerializeToString()
    providers = ["ROCMExecutionProvider"]
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=0)
    assert session.get_providers()[:1] == providers
    return session.run(None, inputs)[0]


def main() -> None:
    random = np.random.default_rng(1)
    x, w = (random.standard_normal(shape, dtype=np.float32) / 3 for shape in [(96, 64), (64, 48)])
    product = x.astype(np.float64) @ w
    graph, expected = {
        "matmul": (MATMUL, product),
        "gradient": (GRADIENT, x.T @ (1 - np.tanh(product) ** 2)),
    }[sys.argv[1]]
    np.testing.assert_allclose(run(graph, x=x, w=w), expected, atol=1e-4, rtol=0)
    print("results match")


if __name__ == "__main__":
    main()
