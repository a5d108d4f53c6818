"""Compiles a kernel and runs it, through AMD's Python bindings."""

import ctypes
from typing import Any

import numpy as np
from hip import hip, hiprtc  # type: ignore[import-not-found]

COUNT = 1000
SOURCE = b"""extern "C" __global__ void saxpy(float a, const float *x, float *y, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""


def check(results: tuple[Any, ...]) -> Any:
    if int(results[0]) != 0:
        raise RuntimeError(results[0])
    return results[-1]


def build() -> bytearray:
    properties = hip.hipDeviceProp_t()
    check(hip.hipGetDeviceProperties(properties, 0))
    program = check(hiprtc.hiprtcCreateProgram(SOURCE, b"saxpy", 0, [], []))
    check(hiprtc.hiprtcCompileProgram(program, 1, [b"--offload-arch=" + properties.gcnArchName]))
    code = bytearray(check(hiprtc.hiprtcGetCodeSize(program)))
    check(hiprtc.hiprtcGetCode(program, code))
    return code


def main() -> None:
    module = check(hip.hipModuleLoadData(build()))
    kernel = check(hip.hipModuleGetFunction(module, b"saxpy"))
    values = np.arange(COUNT, dtype=np.float32)
    x, y = (check(hip.hipMalloc(values.nbytes)) for _ in range(2))
    for array in (x, y):
        check(hip.hipMemcpyHtoD(array, values, values.nbytes))
    arguments = (ctypes.c_float(2), x, y, ctypes.c_uint(COUNT))
    check(hip.hipModuleLaunchKernel(kernel, 4, 1, 1, 256, 1, 1, 0, None, None, arguments))
    result = np.empty_like(values)
    check(hip.hipMemcpyDtoH(result, y, values.nbytes))
    np.testing.assert_array_equal(result, 3 * values)
    print("results match")


if __name__ == "__main__":
    main()
