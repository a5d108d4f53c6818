// What a translator must add where Vulkan promises less than AMD hardware does.
#include "check.h"

#include <random>

template <class... Args>
std::string formatted(const char *format, Args... args) {
  char text[200];
  snprintf(text, sizeof text, format, args...);
  return text;
}

#define CHECK(condition, ...)                       \
  do {                                              \
    if (!(condition)) FAIL(formatted(__VA_ARGS__)); \
  } while (0)

// Zeroed memory that both sides can reach. It lasts until the program ends.
template <class T>
T *pinned(size_t count) {
  void *memory;
  HIP(hipHostMalloc(&memory, count * sizeof(T), 0));
  return static_cast<T *>(memset(memory, 0, count * sizeof(T)));
}

static void finish() {
  HIP(hipGetLastError());
  HIP(hipDeviceSynchronize());
}

namespace of_rounding {
// Operations that IEEE 754 defines exactly, and that Vulkan leaves loose, against the host's.

template <class To, class From>
__host__ __device__ To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

struct Results {
  float quotient, root, fused, unfused, least, widened, nearest, logarithm, power;
  double wide_quotient, wide_root, wide_fused, wide_nearest;
  uint32_t negated, whole_quotient, half;
  int32_t truncated;
  uint64_t long_quotient;
};

__global__ void compute(const float *as, const float *bs, Results *out) {
#pragma clang fp contract(off)
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float a = as[i], b = bs[i];
  uint32_t x = bits_as<uint32_t>(a), y = bits_as<uint32_t>(b);
  double c = a * 1.1, d = b * 0.7;
  Results &r = out[i];
  r.quotient = a / b;
  r.root = __builtin_sqrtf(a);
  r.fused = __builtin_fmaf(a, b, -(a * b));
  r.unfused = a * a + b;
  r.least = __builtin_fminf(a, b);
  r.widened = bits_as<_Float16>(uint16_t(i));
  r.nearest = __builtin_rintf(a);
  r.logarithm = log2f(a);
  r.power = exp2f(b);
  r.wide_quotient = c / d;
  r.wide_root = __builtin_sqrt(c);
  r.wide_fused = __builtin_fma(c, d, -(c * d));
  r.wide_nearest = __builtin_rint(c);
  r.negated = bits_as<uint32_t>(i & 1 ? -bits_as<float>(x >> 9) : b);
  r.whole_quotient = x / (y >> (i & 31) | 1);
  r.long_quotient = (uint64_t(x) << 32 | y) / (uint64_t(y) << 20 >> (i & 47) | 1);
  r.half = bits_as<uint16_t>(_Float16(a));
  asm("v_cvt_i32_f32 %0, %1" : "=v"(r.truncated) : "v"(a));
}

template <class T>
bool same(T a, T b) {
  return (std::isnan(a) && std::isnan(b)) || memcmp(&a, &b, sizeof a) == 0;
}

// Vulkan devices may flush these.
bool is_tiny(double x) { return x != 0 && std::fabs(x) < 0x1p-126; }

float half_value(uint32_t half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent == 31 ? (fraction ? NAN : INFINITY)
               : exponent     ? std::ldexp(1024.f + fraction, exponent - 25)
                              : std::ldexp(float(fraction), -24);
  return half & 0x8000 ? -size : size;
}

float rounded_to_half(float x) {
  if (!std::isfinite(x) || x == 0) return x;
  int unit = std::max(std::ilogb(x) - 10, -24);
  float rounded = std::ldexp(std::nearbyint(std::ldexp(x, -unit)), unit);
  return std::fabs(rounded) > 65504 ? std::copysign(INFINITY, x) : rounded;
}

bool within_ulps(float got, double exact, double ulps) {
  if (!std::isfinite(float(exact)) || float(exact) == 0) return same(got, float(exact));
  return std::fabs(got - exact) <= std::ldexp(ulps, std::ilogb(exact) - 23);
}

CASE(rounding) {
#pragma clang fp contract(off)
  const int n = 1 << 16;
  const float edges[] = {0,
                         -0.f,
                         1,
                         -1,
                         0.5,
                         2.5,
                         3,
                         INFINITY,
                         -INFINITY,
                         NAN,
                         0x1p-126f,
                         0x1.fffffep127f,
                         0x1.fffffep0f,
                         0x1.000002p0f,
                         65520,
                         0x1p31f,
                         -0x1p31f,
                         0x1p-25f,
                         0x1.8p-24f,
                         128,
                         -126};
  const int edge_count = sizeof edges / sizeof *edges;
  float *as = pinned<float>(n), *bs = pinned<float>(n);
  Results *out = pinned<Results>(n);
  std::mt19937 random(1);
  auto any_float = [&](int i) {
    uint32_t bits = random(), reach = i & 1 ? 127 : i & 2 ? 20 : 1;
    return bits_as<float>(
        uint32_t((bits & 0x807fffff) | (128 - reach + random() % (2 * reach)) << 23));
  };
  for (int i = 0; i < n; i++) {
    bool is_edge = i < edge_count * edge_count;
    as[i] = is_edge ? edges[i / edge_count] : any_float(i);
    bs[i] = is_edge ? edges[i % edge_count] : any_float(i);
  }
  compute<<<n / 128, 128>>>(as, bs, out);
  finish();

  for (int i = 0; i < n; i++) {
    float a = as[i], b = bs[i];
    uint32_t x = bits_as<uint32_t>(a), y = bits_as<uint32_t>(b);
    double c = a * 1.1, d = b * 0.7;
    const Results &r = out[i];
#define HOLDS(field, cond) CHECK(cond, #field " of %a and %a is %a", a, b, double(r.field))
    HOLDS(quotient, is_tiny(double(a) / b) || same(r.quotient, a / b));
    HOLDS(root, same(r.root, std::sqrt(a)));
    HOLDS(fused, is_tiny(double(a) * b * 0x1p-48) || same(r.fused, std::fma(a, b, -(a * b))));
    HOLDS(unfused, is_tiny(double(a) * a) || is_tiny(a * a + b) || same(r.unfused, a * a + b));
    HOLDS(least, (a == 0 && b == 0) || same(r.least, std::fmin(a, b)));
    HOLDS(widened, same(r.widened, half_value(i)));
    HOLDS(nearest, same(r.nearest, std::nearbyint(a)));
    HOLDS(logarithm, within_ulps(r.logarithm, std::log2(double(a)), 1.5));
    HOLDS(power, is_tiny(std::exp2(double(b))) || within_ulps(r.power, std::exp2(double(b)), 2.5));
    HOLDS(wide_quotient, same(r.wide_quotient, c / d));
    HOLDS(wide_root, same(r.wide_root, std::sqrt(c)));
    HOLDS(wide_fused, same(r.wide_fused, std::fma(c, d, -(c * d))));
    HOLDS(wide_nearest, same(r.wide_nearest, std::nearbyint(c)));
    HOLDS(negated, r.negated == (i & 1 ? x >> 9 | 0x80000000 : y));
    HOLDS(whole_quotient, r.whole_quotient == x / (y >> (i & 31) | 1));
    HOLDS(long_quotient,
          r.long_quotient == (uint64_t(x) << 32 | y) / (uint64_t(y) << 20 >> (i & 47) | 1));
    HOLDS(half, same(half_value(r.half), rounded_to_half(a)));
    HOLDS(
        truncated,
        r.truncated == (std::isnan(a) ? 0 : int32_t(std::fmin(std::fmax(a, -0x1p31), 0x1p31 - 1))));
  }
}
}  // namespace of_rounding

namespace of_alignment {
// Accesses of each width at each alignment move their own bytes, and no others.

const int THREADS = 40, STRIDE = 48, BYTES = THREADS * STRIDE;

template <int N>
__host__ __device__ void copy(uint8_t *to, const uint8_t *from) {
  __builtin_memcpy(to, from, N);
}

// Copies one field of each width, to and from offsets that the compiler cannot know.
__host__ __device__ inline void copy_fields(uint8_t *to, const uint8_t *from) {
  copy<1>(to, from);
  copy<2>(to + 2, from + 4);
  copy<4>(to + 8, from + 12);
  copy<8>(to + 16, from);
  copy<16>(to + 28, from + 16);
}

__global__ void between_arguments(uint8_t *to, const uint8_t *from) {
  copy_fields(to + threadIdx.x * STRIDE, from + threadIdx.x * STRIDE);
}

__global__ void between_loaded_pointers(uint8_t **pointers) {
  copy_fields(pointers[0] + threadIdx.x * STRIDE, pointers[1] + threadIdx.x * STRIDE);
}

__global__ void within_shared(uint8_t *to, const uint8_t *from, int to_skew, int from_skew) {
  __shared__ uint8_t target[BYTES], source[BYTES];
  for (int i = threadIdx.x; i < BYTES; i += THREADS) target[i] = to[i], source[i] = from[i];
  __syncthreads();
  copy_fields(target + threadIdx.x * STRIDE + to_skew, source + threadIdx.x * STRIDE + from_skew);
  __syncthreads();
  for (int i = threadIdx.x; i < BYTES; i += THREADS) to[i] = target[i];
}

__global__ void within_private(uint8_t *to, const uint8_t *from, int to_skew, int from_skew,
                               int count) {
  uint8_t target[3 * STRIDE], source[3 * STRIDE];
  to += threadIdx.x * STRIDE, from += threadIdx.x * STRIDE;
  for (int i = 0; i < count; i++) target[i] = to[i], source[i] = from[i];
  copy_fields(target + to_skew, source + from_skew);
  for (int i = 0; i < count; i++) to[i] = target[i];
}

// A load that its condition skips must not happen, even when the whole wave has one address.
__global__ void from_optional(uint32_t *to, const uint32_t *uniform, const uint32_t *masked,
                              uint32_t limit) {
  uint32_t value = uniform ? *uniform : 5;
  if (threadIdx.x > limit) value += *masked;
  to[threadIdx.x] = value;
}

CASE(alignment) {
  uint8_t *to = pinned<uint8_t>(BYTES), *from = pinned<uint8_t>(BYTES),
          **pointers = pinned<uint8_t *>(2);
  for (int i = 0; i < BYTES; i++) from[i] = i * 7 + 1;
  for (int route = 0; route < 4; route++) {
    for (int skews = 0; skews < 25; skews++) {
      int to_skew = skews / 5, from_skew = skews % 5;
      std::vector<uint8_t> expected(BYTES, 0xee);
      memset(to, 0xee, BYTES);
      for (int i = 0; i < BYTES; i += STRIDE)
        copy_fields(&expected[i + to_skew], from + i + from_skew);
      pointers[0] = to + to_skew, pointers[1] = from + from_skew;
      if (route == 0) between_arguments<<<1, THREADS>>>(pointers[0], pointers[1]);
      if (route == 1) between_loaded_pointers<<<1, THREADS>>>(pointers);
      if (route == 2) within_shared<<<1, THREADS>>>(to, from, to_skew, from_skew);
      if (route == 3) within_private<<<1, THREADS>>>(to, from, to_skew, from_skew, STRIDE);
      finish();
      CHECK(memcmp(to, expected.data(), BYTES) == 0, "route %d, from offset %d to offset %d", route,
            from_skew, to_skew);
    }
  }
  uint32_t *words = pinned<uint32_t>(THREADS);
  from_optional<<<1, THREADS>>>(words, nullptr, nullptr, THREADS);
  finish();
  for (int i = 0; i < THREADS; i++) CHECK(words[i] == 5, "optional load gave %u", words[i]);
}
}  // namespace of_alignment

namespace of_limits {
// What AMD hardware allows and a Vulkan device does not: waves that end before a barrier, and more
// shared memory, private memory and arguments than it has room for.

const int GROUPS = 5, THREADS = 128, SHARED_WORDS = 15000, PRIVATE_WORDS = 1500,
          ARGUMENT_WORDS = 200;

// Each round, the upper half of the remaining threads ends.
__global__ void sum_while_ending(uint32_t *out) {
  __shared__ uint32_t sums[THREADS];
  uint32_t t = threadIdx.x;
  sums[t] = t * t + blockIdx.x;
  __syncthreads();
  for (uint32_t half = blockDim.x / 2; half > 0; half /= 2) {
    if (t >= half) return;
    sums[t] += sums[t + half];
    __syncthreads();
  }
  out[blockIdx.x] = sums[0];
}

// Only the threads from `first` to `last` take part.
__global__ void reverse_a_part(uint32_t *out, uint32_t first, uint32_t last) {
  __shared__ uint32_t values[THREADS];
  uint32_t t = threadIdx.x;
  if (t < first || t > last) return;
  values[t] = t + 1;
  __syncthreads();
  uint32_t mirrored = values[first + last - t];
  __syncthreads();
  values[t] = mirrored * 3;
  __syncthreads();
  out[blockIdx.x * THREADS + t] = values[t == last ? first : t + 1];
}

// A workgroup of one wave has no barrier instruction.
__global__ void __launch_bounds__(32) scan_one_wave(uint32_t *out) {
  __shared__ uint32_t sums[32];
  uint32_t t = threadIdx.x;
  sums[t] = t + 1;
  for (uint32_t step = 1; step < 32; step *= 2) {
    __syncthreads();
    uint32_t earlier = t >= step ? sums[t - step] : 0;
    __syncthreads();
    sums[t] += earlier;
  }
  __syncthreads();
  out[t] = sums[31 - t];
}

__global__ void fill_shared(uint32_t *out) {
  __shared__ uint32_t words[SHARED_WORDS];
  for (int i = threadIdx.x; i < SHARED_WORDS; i += THREADS) words[i] = i + blockIdx.x;
  __syncthreads();
  atomicAdd(&words[SHARED_WORDS - 1], 1);
  __syncthreads();
  out[blockIdx.x * THREADS + threadIdx.x] = words[SHARED_WORDS - 1 - threadIdx.x * 101];
}

__global__ void fill_private(uint32_t *out, int count) {
  uint32_t words[PRIVATE_WORDS], id = blockIdx.x * THREADS + threadIdx.x;
  for (int i = 0; i < count; i++) words[i] = i * id;
  out[id] = words[count - 1 - id];
}

struct Weights {
  uint32_t of[ARGUMENT_WORDS];
};

__global__ void weigh(uint32_t *out, Weights weights) {
  uint32_t sum = threadIdx.x;
#pragma unroll
  for (int i = 0; i < ARGUMENT_WORDS; i++) sum = sum * 3 + weights.of[i];
  out[threadIdx.x] = sum;
}

CASE(limits) {
  uint32_t *out = pinned<uint32_t>(GROUPS * THREADS);

  sum_while_ending<<<GROUPS, THREADS>>>(out);
  finish();
  for (uint32_t group = 0; group < GROUPS; group++)
    CHECK(out[group] == 127 * 128 * 255 / 6 + THREADS * group, "sum %u", out[group]);

  for (auto [first, last] : {std::pair{0u, 127u}, {0u, 70u}, {40u, 127u}, {33u, 90u}, {1u, 0u}}) {
    memset(out, 0, GROUPS * THREADS * sizeof *out);
    reverse_a_part<<<GROUPS, THREADS>>>(out, first, last);
    finish();
    for (uint32_t i = 0; i < GROUPS * THREADS; i++) {
      uint32_t t = i % THREADS, next = t == last ? first : t + 1;
      CHECK(out[i] == (t < first || t > last ? 0 : 3 * (first + last - next + 1)),
            "part %u to %u: %u at %u", first, last, out[i], i);
    }
  }

  scan_one_wave<<<1, 32>>>(out);
  finish();
  for (uint32_t t = 0; t < 32; t++)
    CHECK(out[t] == (32 - t) * (33 - t) / 2, "scan: %u at %u", out[t], t);

  fill_shared<<<GROUPS, THREADS>>>(out);
  finish();
  for (uint32_t i = 0; i < GROUPS * THREADS; i++) {
    uint32_t t = i % THREADS;
    CHECK(out[i] == SHARED_WORDS - 1 - t * 101 + i / THREADS + (t ? 0 : THREADS),
          "shared: %u at %u", out[i], i);
  }

  fill_private<<<GROUPS, THREADS>>>(out, PRIVATE_WORDS);
  finish();
  for (uint32_t i = 0; i < GROUPS * THREADS; i++)
    CHECK(out[i] == (PRIVATE_WORDS - 1 - i) * i, "private: %u at %u", out[i], i);

  Weights weights;
  for (uint32_t i = 0; i < ARGUMENT_WORDS; i++) weights.of[i] = i * i + 1;
  weigh<<<1, THREADS>>>(out, weights);
  finish();
  for (uint32_t t = 0; t < THREADS; t++) {
    uint32_t sum = t;
    for (uint32_t weight : weights.of) sum = sum * 3 + weight;
    CHECK(out[t] == sum, "arguments: %u at %u", out[t], t);
  }
}
}  // namespace of_limits

int main(int argc, char **argv) { return run_cases(argc, argv); }
