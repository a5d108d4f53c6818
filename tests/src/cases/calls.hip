#define KERNEL extern "C" __global__ void
#define CALLEE __device__ __attribute__((noinline))
#define ID (blockIdx.x * blockDim.x + threadIdx.x)

CALLEE void mix(unsigned *cell, unsigned x) { *cell = *cell * 31 + x; }

// It keeps its return address across calls, and lends a pointer to its own frame.
CALLEE unsigned mix_twice(unsigned x) {
    unsigned cell = x;
    mix(&cell, 1);
    if (x & 4) mix(&cell, x >> 5);
    return cell;
}

KERNEL nested_calls(const unsigned *in, unsigned *out) {
    unsigned x = in[ID];
    out[ID] = x & 1 ? mix_twice(x) : 3;
    mix(&out[ID], mix_twice(~x));
}

CALLEE unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recursion(const unsigned *in, unsigned *out) { out[ID] = fibonacci(in[ID] % 11); }

CALLEE unsigned twice(unsigned x) { return 2 * x; }
CALLEE unsigned inverse(unsigned x) { return ~x; }
__device__ unsigned (*operations[3])(unsigned) = {twice, inverse, mix_twice};

KERNEL function_pointers(const unsigned *in, unsigned *out) { out[ID] = operations[in[ID] % 3](in[ID]); }

KERNEL call_back(const unsigned *in, unsigned *out, unsigned (**callbacks)(unsigned)) {
    out[ID] = callbacks[in[ID] & 1](in[ID]);
}

struct Shape {
    unsigned side;
    __device__ virtual unsigned area() const { return side * side; }
};
struct Triangle : Shape {
    __device__ unsigned area() const override { return side * side / 2; }
};

KERNEL virtual_calls(const unsigned *in, unsigned *out) {
    Shape square;
    Triangle triangle;
    square.side = triangle.side = in[ID] >> 20;
    Shape *volatile shape = in[ID] & 1 ? &triangle : &square;
    out[ID] = shape->area();
}

// The host answers while the kernel waits, with the number of characters printed.
KERNEL host_call(const unsigned *in, unsigned *out) { out[ID] = printf("%*s", in[ID], ""); }

KERNEL trap(const unsigned *in, unsigned *out) {
    if (in[ID] == 70) __builtin_trap();
    out[ID] = 0;
}

KERNEL store(unsigned *out) { out[ID] = 1; }

CALLEE unsigned from_neighbour(unsigned x) {
    extern __shared__ unsigned cells[];
    cells[threadIdx.x] = x;
    __syncthreads();
    return cells[threadIdx.x ^ 1];
}

// The callee's memory starts at another place in each kernel.
template <int WORDS> __device__ unsigned beside_static_memory(unsigned x) {
    __shared__ unsigned own[WORDS];
    own[threadIdx.x] = 3 * x;
    unsigned other = from_neighbour(x);
    return other + own[threadIdx.x ^ 2];
}
KERNEL shared_in_callee(const unsigned *in, unsigned *out) { out[ID] = beside_static_memory<64>(in[ID]); }
KERNEL shared_in_callee_too(const unsigned *in, unsigned *out) { out[ID] = beside_static_memory<96>(in[ID]); }
