"""Allocates through HIP as a framework would. The arguments are a code object and a number of threads."""

import ctypes
import sys

hip = ctypes.CDLL("libamdhip64.so")


def allocate(size: int) -> ctypes.c_void_p:
    pointer = ctypes.c_void_p()
    assert hip.hipMalloc(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0  # @allocates
    return pointer


module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
assert hip.hipModuleLoad(ctypes.byref(module), sys.argv[1].encode()) == 0
assert hip.hipModuleGetFunction(ctypes.byref(kernel), module, b"_Z8overrunsPi") == 0
pool = allocate(4 * 65)
arguments = (ctypes.c_void_p * 1)(ctypes.addressof(pool))
threads = int(sys.argv[2])
assert hip.hipModuleLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, None, arguments, None) == 0
assert hip.hipDeviceSynchronize() == 0
