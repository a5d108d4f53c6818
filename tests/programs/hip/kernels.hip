// What kernels do: control flow, shared memory, cross-lane operations, atomics, scratch, calls,
// arithmetic of every width, the math library and device variables.
#include <hip/hip_fp16.h>

#include <algorithm>

#include "fixtures.h"

// Not a multiple of a wave or of a block.
constexpr unsigned N = 1003;

template <class T, T (*F)(uint32_t)> __global__ void apply(T *out, unsigned n) {
  if (thread_index() < n) out[thread_index()] = F(thread_index());
}

// The host's compiler is the oracle for a function of the thread's index.
template <class T, T (*F)(uint32_t)> void same_as_on_host() {
  Buffer<T> out(N + 32);
  LAUNCH(apply<T, F><<<(N + 95) / 96, 96>>>(out.data, N));
  EACH(out.read(), i < N ? F(i) : T(0));
}

#define SAME_AS_ON_HOST(T, name)                         \
  __host__ __device__ T name##_of(uint32_t i);           \
  CASE(name) { same_as_on_host<T, name##_of>(); }        \
  __host__ __device__ T name##_of(uint32_t i)

__global__ void saxpy_kernel(float a, const float *x, float *y, unsigned n) {
  for (unsigned i = thread_index(); i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}

CASE(saxpy) {
  Buffer<float> x(table<float>(N, [](size_t i) { return i; })), y(std::vector<float>(N, 1));
  LAUNCH(saxpy_kernel<<<3, 128>>>(2, x.data, y.data, N));
  EACH(y.read(), 2.0f * i + 1);
}

__global__ void indices_kernel(uint32_t *out) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * blockDim.x * blockDim.y * blockDim.z + thread] = block << 16 | thread << 4 | gridDim.z;
}

CASE(indices) {
  Buffer<uint32_t> out(24 * 105);
  LAUNCH(indices_kernel<<<dim3(2, 3, 4), dim3(7, 5, 3)>>>(out.data));
  EACH(out.read(), i / 105 << 16 | i % 105 << 4 | 4);
}

struct Large {
  char tag;
  double scale;
  short small;
  int values[90];
};

__global__ void arguments_kernel(bool flag, Large large, unsigned char byte, long long *out) {
  out[threadIdx.x] = flag + large.tag + large.small + byte + large.values[threadIdx.x] * large.scale;
}

CASE(arguments) {
  Large large{-3, 4.0, -300, {}};
  for (int i = 0; i < 90; ++i) large.values[i] = i * i;
  Buffer<long long> out(90);
  LAUNCH(arguments_kernel<<<1, 90>>>(true, large, 200, out.data));
  EACH(out.read(), 4ll * i * i - 102);
}

SAME_AS_ON_HOST(uint32_t, divergent_loop) {
  uint32_t steps = 0;
  for (uint64_t x = i + 1; x != 1; ++steps) x = x % 2 ? 3 * x + 1 : x / 2;
  return steps;
}

SAME_AS_ON_HOST(uint32_t, nested_divergence) {
  uint32_t sum = 0;
  for (uint32_t a = 0; a < i % 11; ++a) {
    if (mix(i + a) % 4 == 0) continue;
    for (uint32_t b = 0;; ++b) {
      uint32_t r = mix(sum + b);
      if (r % 97 == 0) return sum ^ b;
      if (r % 5 == 0) break;
      switch (r >> 29) {
        case 0: sum += r; break;
        case 1: sum ^= r << 3;  // falls through
        case 2: sum -= a; break;
        case 5: sum = sum * 3 + 1; break;
        default: sum += b;
      }
    }
  }
  return sum;
}

SAME_AS_ON_HOST(uint32_t, division) {
  uint32_t a = mix(i), b = (mix(i + N) >> i % 32) | 1;
  int32_t c = mix(a), d = (int32_t(mix(b)) >> i % 30) | 2;
  return mix(a / b) + mix(a % b) + mix(c / d) + mix(c % d) + a / 7 + uint16_t(a) / (uint8_t(b) | 1);
}

SAME_AS_ON_HOST(uint64_t, wide_integers) {
  uint64_t a = uint64_t(mix(i)) << 32 | mix(~i), b = (a * 0x2545f4914f6cdd1dull >> i % 64) | 2;
  int64_t c = int64_t(a) / int64_t(b) + (int64_t(a) >> i % 63);
  return (a / b) ^ (a % b << 1) ^ c ^ (a << i % 61) ^ (a < b ? a - b : a + b);
}

SAME_AS_ON_HOST(uint32_t, bits) {
  uint32_t x = (mix(i) >> i % 32) | 1u << i % 7, y = mix(x);
  return __builtin_popcount(x) + (__builtin_clz(x) << 6) + (__builtin_ctz(x) << 12) +
         __builtin_bitreverse32(x) + __builtin_bswap32(y) + __builtin_rotateleft32(y, i) +
         (int32_t(y << 5) >> 20) + uint32_t(uint64_t(x) * y >> 32);
}

SAME_AS_ON_HOST(int32_t, narrow_integers) {
  int8_t a = mix(i);
  uint8_t b = mix(i) >> 8;
  int16_t c = mix(i) >> 16;
  uint16_t d = mix(c);
  return int8_t(a * b) + int16_t(c * a) + uint16_t(d + c) + (c < a ? c >> 3 : d >> b % 16) +
         (a > int8_t(b) ? a : int8_t(b));
}

SAME_AS_ON_HOST(double, conversions) {
  float f = float(int32_t(mix(i))) / 65536;
  double d = double(mix(i + 1)) * 1024 + 0.5;
  return double(int(f) + int64_t(d) + uint32_t(fabsf(f)) + int64_t(floorf(f) + ceilf(f) + rintf(f))) +
         float(uint64_t(d)) + float(d);
}

SAME_AS_ON_HOST(double, doubles) {
  double a = double(mix(i)) / 3, b = double(int32_t(mix(~i))) / 1024;
  return fma(a, b, 1 / a) / fmax(fabs(b), 2.5) + ldexp(trunc(b), i % 9);
}

SAME_AS_ON_HOST(uint32_t, scratch) {
  uint32_t words[50];
  uint8_t bytes[70];
  for (uint32_t k = 0; k < 50; ++k) words[k] = mix(i + k);
  for (uint32_t k = 0; k < 70; ++k) bytes[k] = words[k * 7 % 50] >> 9;
  for (uint32_t k = 0; k < 20 + i % 9; ++k) {
    words[words[k] % 50] += bytes[words[k + 1] % 70];
    bytes[mix(k + i) % 70] ^= k;
  }
  return words[i % 50] + bytes[i % 70];
}

__host__ __device__ __attribute__((noinline)) void accumulate(uint32_t *to, uint32_t rounds) {
  for (uint32_t k = 0; k < rounds; ++k) to[k % 2] = mix(to[0] + to[1]);
}

SAME_AS_ON_HOST(uint32_t, calls) {
  uint32_t state[2] = {i, 1};
  accumulate(state, i % 5);
  if (state[0] % 3 == 0) accumulate(state, 3);
  return state[0] ^ state[1];
}

__host__ __device__ __attribute__((noinline)) uint32_t fibonacci(uint32_t n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

SAME_AS_ON_HOST(uint32_t, recursion) { return fibonacci(i % 10); }

struct Shape {
  uint32_t side;
  __host__ __device__ Shape(uint32_t side) : side(side) {}
  __host__ __device__ virtual uint32_t area() const { return side * side; }
};

struct Triangle : Shape {
  __host__ __device__ Triangle(uint32_t side) : Shape(side) {}
  __host__ __device__ uint32_t area() const override { return side * side / 2; }
};

SAME_AS_ON_HOST(uint32_t, virtual_calls) {
  Shape square(i);
  Triangle triangle(i + 1);
  const Shape *volatile shape = mix(i) % 3 ? &square : &triangle;
  return shape->area();
}

__global__ void flat_kernel(uint32_t *out) {
  __shared__ uint32_t shared[2 * 64];
  uint32_t t = threadIdx.x, own[2];
  uint32_t *where = t % 3 == 0 ? own : t % 3 == 1 ? shared + 2 * t : out + 2 * t;
  where[0] = t, where[1] = 1;
  accumulate(where, 4);
  out[2 * t] = where[0], out[2 * t + 1] = where[1];
}

CASE(flat_pointers) {
  Buffer<uint32_t> out(128);
  LAUNCH(flat_kernel<<<1, 64>>>(out.data));
  std::vector<uint32_t> expected(128, 1);
  for (uint32_t t = 0; t < 64; ++t) expected[2 * t] = t, accumulate(&expected[2 * t], 4);
  EACH(out.read(), expected[i]);
}

__global__ void reduce_kernel(const uint32_t *in, uint32_t *out) {
  extern __shared__ uint32_t partial[];
  partial[threadIdx.x] = in[thread_index()];
  for (unsigned step = blockDim.x / 2; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

CASE(shared_reduction) {
  for (unsigned block : {32u, 256u, 1024u}) {
    auto values = table<uint32_t>(3 * block, mix);
    Buffer<uint32_t> in(values), out(3);
    LAUNCH(reduce_kernel<<<3, block, block * sizeof(uint32_t)>>>(in.data, out.data));
    uint32_t sums[3] = {};
    for (unsigned i = 0; i < values.size(); ++i) sums[i / block] += values[i];
    EACH(out.read(), sums[i]);
  }
}

__global__ void matmul_kernel(const float *a, const float *b, float *c, int n) {
  __shared__ float left[16][17], right[16][17];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    left[y][x] = a[row * n + tile + x];
    right[y][x] = b[(tile + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

CASE(tiled_matmul) {
  constexpr int n = 48;
  auto a = table<float>(n * n, [](size_t i) { return mix(i) % 16; });
  auto b = table<float>(n * n, [](size_t i) { return mix(~i) % 16; });
  Buffer<float> left(a), right(b), product(n * n);
  LAUNCH(matmul_kernel<<<dim3(3, 3), dim3(16, 16)>>>(left.data, right.data, product.data, n));
  std::vector<float> c(n * n);
  for (int i = 0; i < n * n; ++i)
    for (int k = 0; k < n; ++k) c[i] += a[i / n * n + k] * b[k * n + i % n];
  EACH(product.read(), c[i]);
}

__global__ void early_exit_kernel(uint16_t *out, unsigned n) {
  __shared__ uint8_t bytes[256];
  if (threadIdx.x >= n) return;
  bytes[threadIdx.x] = threadIdx.x * 3;
  __syncthreads();
  out[threadIdx.x] = bytes[n - 1 - threadIdx.x];
}

CASE(barrier_after_early_exit) {
  Buffer<uint16_t> out(70);
  LAUNCH(early_exit_kernel<<<1, 256>>>(out.data, 70));
  EACH(out.read(), (69 - i) * 3);
}

__global__ void large_shared_kernel(uint32_t *out) {
  constexpr unsigned words = 15 * 1024;
  __shared__ uint32_t shared[words];
  for (unsigned k = threadIdx.x; k < words; k += blockDim.x) shared[k] = k + blockIdx.x;
  __syncthreads();
  out[thread_index()] = shared[mix(threadIdx.x) % words];
}

CASE(large_shared_memory) {
  Buffer<uint32_t> out(3 * 128);
  LAUNCH(large_shared_kernel<<<3, 128>>>(out.data));
  EACH(out.read(), mix(i % 128) % (15 * 1024) + i / 128);
}

__global__ void shuffle_kernel(int *scan, int *sum, double *picked, int *halves) {
  int t = thread_index(), lane = t % 32, running = t, total = t;
  for (int step = 1; step < 32; step *= 2) {
    int below = __shfl_up(running, step);
    if (lane >= step) running += below;
    total += __shfl_xor(total, step);
  }
  scan[t] = running, sum[t] = total;
  picked[t] = __shfl(t + 0.25, mix(t) % 32, 32);
  halves[t] = __shfl_down(t, 3, 16);
}

CASE(shuffles) {
  Buffer<int> scan(192), sum(192), halves(192);
  Buffer<double> picked(192);
  LAUNCH(shuffle_kernel<<<2, 96>>>(scan.data, sum.data, picked.data, halves.data));
  EACH(scan.read(), (i % 32 + 1) * (i + i / 32 * 32) / 2);
  EACH(sum.read(), i / 32 * 1024 + 496);
  EACH(picked.read(), i / 32 * 32 + mix(i) % 32 + 0.25);
  EACH(halves.read(), i % 16 < 13 ? i + 3 : i);
}

__global__ void vote_kernel(uint32_t *ballots, int *votes) {
  unsigned t = threadIdx.x;
  int count = __syncthreads_count(t % 5 == 0);
  if (t % 2) ballots[t] = __ballot(t % 4 == 1);
  votes[t] = __any(t == 40) + 2 * __all(t < 50) + 4 * count;
}

CASE(votes) {
  Buffer<uint32_t> ballots(96);
  Buffer<int> votes(96);
  LAUNCH(vote_kernel<<<1, 96>>>(ballots.data, votes.data));
  EACH(ballots.read(), i % 2 ? 0x22222222 : 0);
  const size_t wave = attribute(hipDeviceAttributeWarpSize);
  EACH(votes.read(), (i / wave == 40 / wave) + 2 * (i < 50 / wave * wave) + 4 * 20);
}

struct Totals {
  unsigned count, wrapped, all_or, all_xor, by_swap;
  int least, most;
  unsigned long long wide;
  float single;
  double twice;
};

__global__ void atomic_kernel(Totals *totals, unsigned *tickets) {
  unsigned t = thread_index();
  if (t >= N) return;
  tickets[t] = atomicAdd(&totals->count, 1);
  atomicInc(&totals->wrapped, 99);
  atomicOr(&totals->all_or, 1u << t % 20);
  atomicXor(&totals->all_xor, mix(t));
  atomicMin(&totals->least, int(mix(t)));
  atomicMax(&totals->most, int(mix(t)));
  atomicAdd(&totals->wide, 0xffffffffull + t);
  atomicAdd(&totals->single, 0.5f);
  atomicAdd(&totals->twice, double(t));
  for (unsigned seen = 0, assumed = 1; seen != assumed;)
    assumed = seen, seen = atomicCAS(&totals->by_swap, assumed, assumed + 3);
}

CASE(global_atomics) {
  Buffer<Totals> totals(1);
  Buffer<unsigned> tickets(N);
  LAUNCH(atomic_kernel<<<8, 128>>>(totals.data, tickets.data));
  auto sorted = tickets.read();
  std::sort(sorted.begin(), sorted.end());
  EACH(sorted, i);
  Totals got = totals.read()[0], want{};
  for (unsigned t = 0; t < N; ++t) {
    want.all_xor ^= mix(t);
    want.least = std::min<int>(want.least, mix(t)), want.most = std::max<int>(want.most, mix(t));
  }
  REQUIRE(got.count == N && got.wrapped == N % 100 && got.by_swap == 3 * N);
  REQUIRE(got.all_or == 0xfffff && got.all_xor == want.all_xor);
  REQUIRE(got.least == want.least && got.most == want.most);
  REQUIRE(got.wide == 0xffffffffull * N + N * (N - 1) / 2);
  REQUIRE(got.single == N * 0.5f && got.twice == N * (N - 1) / 2);
}

__global__ void histogram_kernel(unsigned *bins, float *weights) {
  __shared__ unsigned counts[64];
  __shared__ float sums[64];
  if (threadIdx.x < 64) counts[threadIdx.x] = 0, sums[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&counts[mix(thread_index()) % 64], 1);
  atomicAdd(&sums[mix(thread_index()) % 64], 0.25f);
  __syncthreads();
  if (threadIdx.x >= 64) return;
  atomicAdd(&bins[threadIdx.x], counts[threadIdx.x]);
  atomicAdd(&weights[threadIdx.x], sums[threadIdx.x]);
}

CASE(shared_atomics) {
  Buffer<unsigned> bins(64);
  Buffer<float> weights(64);
  LAUNCH(histogram_kernel<<<5, 256>>>(bins.data, weights.data));
  unsigned expected[64] = {};
  for (unsigned t = 0; t < 5 * 256; ++t) ++expected[mix(t) % 64];
  EACH(bins.read(), expected[i]);
  EACH(weights.read(), expected[i] * 0.25f);
}

// Each block waits for the one that started before it, as a single-pass scan does.
__global__ void chain_kernel(unsigned *next, volatile unsigned *sums) {
  if (threadIdx.x != 0) return;
  unsigned turn = atomicAdd(next, 1), before = 0;
  for (int tries = 0; turn > 0 && (before = sums[turn - 1]) == 0 && tries < 1 << 24; tries++) {}
  __threadfence();
  sums[turn] = before + turn + 1;
}

__global__ void awaits_flag(unsigned *flag, unsigned *seen, int most_tries) {
  for (int tries = 0; !(*seen = atomicAdd(flag, 0)) && tries < most_tries; tries++) {}
}
__global__ void raises_flag(unsigned *flag) { atomicExch(flag, 7); }

// NVIDIA's driver loads code only while no kernel runs.
CASE(waiting_for_a_kernel_that_has_never_run) {
  if (!attribute(hipDeviceAttributeConcurrentKernels)) return;
  Buffer<unsigned> flag(1), seen(1);
  Stream first, second;
  // The wait must outlast a compilation, and a CPU polls a hundred times as fast as a GPU.
  int most_tries = is_on_hsa() ? 0x7fffffff : 1 << 24;
  LAUNCH(awaits_flag<<<1, 1, 0, first>>>(flag.data, seen.data, most_tries));
  LAUNCH(raises_flag<<<1, 1, 0, second>>>(flag.data));
  HIP(hipDeviceSynchronize());
  EACH(seen.read(), 7);
}

CASE(waiting_for_another_block) {
  Buffer<unsigned> next(1), sums(40);
  LAUNCH(chain_kernel<<<40, 64>>>(next.data, sums.data));
  EACH(sums.read(), (i + 1) * (i + 2) / 2);
}

#define MATH_FUNCTIONS(F)                                                                      \
  F(sin(x * 40)) F(cos(x * 40)) F(tan(x)) F(exp(x * 9)) F(exp2(-x)) F(log(x)) F(log2(x + 1))   \
  F(log1p(x)) F(sqrt(x)) F(cbrt(x)) F(pow(x, x * 5)) F(asin(x)) F(atan2(x, T(-0.3)))          \
  F(tanh(x * 3)) F(erf(x)) F(tgamma(x * 4)) F(hypot(x, T(2))) F(fmod(x * 100, T(7))) F(1 / x)  \
  F(sin(x * 1048576))
#define ONE(expression) +1
constexpr unsigned MATH_COUNT = 0 MATH_FUNCTIONS(ONE);

template <class T> __host__ __device__ void evaluate(uint32_t i, T *out) {
  using namespace std;
  // Few bits, so that the products above are exact.
  T x = T(mix(i) % 4095 + 1) / 4096;
#define STORE(expression) *out++ = expression;
  MATH_FUNCTIONS(STORE)
}

template <class T> __global__ void math_kernel(T *out) {
  evaluate(thread_index(), out + thread_index() * MATH_COUNT);
}

template <class T> void check_math(T epsilon) {
#define NAME(expression) #expression,
  const char *names[] = {MATH_FUNCTIONS(NAME)};
  Buffer<T> out(256 * MATH_COUNT);
  LAUNCH(math_kernel<<<2, 128>>>(out.data));
  auto got = out.read();
  for (unsigned i = 0; i < 256; ++i) {
    T want[MATH_COUNT];
    evaluate(i, want);
    for (unsigned f = 0; f < MATH_COUNT; ++f) {
      T error = std::fabs(got[i * MATH_COUNT + f] - want[f]);
      // OpenCL, whose math library this is, allows at most 16 ulp.
      if (!(error <= 16 * epsilon * std::fabs(want[f])))
        FAIL(names[f] + (" of input " + std::to_string(i)) + " is off by " +
             std::to_string(error / epsilon / std::fabs(want[f])) + " ulp");
    }
  }
}

CASE(float_math) { check_math<float>(0x1p-23f); }
CASE(double_math) { check_math<double>(0x1p-52); }

__global__ void special_kernel(const float *in, int *out) {
  float zero = in[0], big = in[1], nan = zero / zero, infinity = big * big;
  out[0] = isnan(nan) && !(nan == nan) && !(nan < big);
  out[1] = isinf(infinity) && 1 / zero == infinity && 1 / infinity == 0;
  out[2] = fminf(nan, big) == big && fmaxf(big, nan) == big;
  out[3] = signbit(-zero) && copysignf(big, -zero) == -big;
  out[4] = isnan(sqrtf(-big)) && logf(zero) == -infinity && expf(-big) == 0;
}

CASE(special_values) {
  Buffer<float> in(std::vector<float>{0, 1e30f});
  Buffer<int> out(5);
  LAUNCH(special_kernel<<<1, 1>>>(in.data, out.data));
  EACH(out.read(), 1);
}

__global__ void half_kernel(float *out) {
  __half2 pair = __floats2half2_rn(threadIdx.x, 0.5f);
  pair = __hfma2(pair, __floats2half2_rn(2, 3), pair);
  out[threadIdx.x] = __half2float(__hadd(__low2half(pair), __high2half(pair)));
}

CASE(halves) {
  Buffer<float> out(64);
  LAUNCH(half_kernel<<<1, 64>>>(out.data));
  EACH(out.read(), 3.0f * i + 2);
}

__global__ void vector_kernel(const float4 *in, uchar4 *out) {
  float4 v = in[threadIdx.x];
  out[threadIdx.x] = make_uchar4(v.w, v.z, v.y, v.x);
}

CASE(vectors) {
  Buffer<float> in(table<float>(200, [](size_t i) { return i; }));
  Buffer<unsigned char> out(200);
  LAUNCH(vector_kernel<<<1, 50>>>((float4 *)in.data, (uchar4 *)out.data));
  EACH(out.read(), i ^ 3);
}

__device__ int counter = 5;
__device__ int zeroed[40];
__device__ int *pointer_to_counter = &counter;
__constant__ float weights[4] = {1, 2, 3, 4};

__global__ void variable_kernel(float *out) {
  out[threadIdx.x] = weights[threadIdx.x % 4] + zeroed[threadIdx.x];
  zeroed[threadIdx.x] += threadIdx.x;
  atomicAdd(pointer_to_counter, 1);
}

CASE(device_variables) {
  Buffer<float> out(40);
  LAUNCH(variable_kernel<<<1, 40>>>(out.data));
  EACH(out.read(), i % 4 + 1);
  const float last = 9;
  HIP(hipMemcpyToSymbol(HIP_SYMBOL(weights), &last, sizeof last, 3 * sizeof last));
  LAUNCH(variable_kernel<<<1, 40>>>(out.data));
  EACH(out.read(), i + (i % 4 == 3 ? 9 : i % 4 + 1));

  int total = 0;
  HIP(hipMemcpyFromSymbol(&total, HIP_SYMBOL(counter), sizeof total));
  REQUIRE(total == 85);
  void *address;
  size_t size;
  HIP(hipGetSymbolAddress(&address, HIP_SYMBOL(zeroed)));
  HIP(hipGetSymbolSize(&size, HIP_SYMBOL(zeroed)));
  std::vector<int> values(size / sizeof(int));
  HIP(hipMemcpy(values.data(), address, size, hipMemcpyDefault));
  REQUIRE(values.size() == 40);
  EACH(values, 2 * i);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
