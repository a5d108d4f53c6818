// Functions that the kernels of calls.hip reach through pointers, as a library reaches its user's callbacks.

#define CALLEE __device__ __attribute__((noinline))

__device__ unsigned callback_bias = 1000;

CALLEE unsigned biased(unsigned x) { return x + callback_bias; }
CALLEE unsigned biased_triple(unsigned x) { return 3 * biased(x); }
__device__ unsigned (*callbacks[2])(unsigned) = {biased, biased_triple};

extern "C" __global__ void set_callback_bias(unsigned bias) { callback_bias = bias; }
