// Correct kernels that look wrong to a careless checker. Nothing here is to be reported.
#include "../hip/check.h"

template <class T> struct Unset {
  T *data;
  explicit Unset(size_t count) { HIP(hipMalloc(&data, count * sizeof(T))); }
  ~Unset() { (void)hipFree(data); }
};

__global__ void returns_early(int *out, int n) {
  __shared__ int values[128];
  const int t = threadIdx.x;
  if (t >= n) return;
  values[t] = t;
  __syncthreads();
  for (int half = 32; half > 0; half /= 2) {
    if (t >= half) return;
    if (t + half < n) values[t] += values[t + half];
    __syncthreads();
  }
  *out = values[0];
}
CASE(threads_return_before_barriers) {
  Buffer<int> out(1);
  LAUNCH(returns_early<<<1, 128>>>(out.data, 50));
  EACH(out.read(), 49 * 25);
}

__global__ void returns_then_loops(const int *stays, int *out, int n, int rounds) {
  __shared__ int values[64];
  const int t = threadIdx.x, stay = stays[t];
  if (t >= n) return;
  values[t] = 0;
  for (int round = 0; round < rounds; round++) {
    __syncthreads();
    const int next = values[(t + 1) % n];
    __syncthreads();
    values[t] = next + 1;
  }
  if (!stay) return;
  __syncthreads();
  out[t] = values[t];
}
CASE(one_return_precedes_many_barriers) {
  Buffer<int> stays(table<int>(64, [](int i) { return i % 2; })), out(64);
  LAUNCH(returns_then_loops<<<1, 64>>>(stays.data, out.data, 50, 3));
  EACH(out.read(), i < 50 ? i % 2 * 3 : 0);
}

__global__ void sums_in_lockstep(int *out) {
  __shared__ volatile int values[64];
  const int t = threadIdx.x;
  values[t] = t;
  __syncthreads();
  if (t < 32)
    for (int half = 32; half > 0; half /= 2) values[t] += values[t + half];
  if (t == 0) *out = values[0];
}
CASE(one_wave_needs_no_barrier) {
  Buffer<int> out(1);
  LAUNCH(sums_in_lockstep<<<1, 64>>>(out.data));
  EACH(out.read(), 63 * 32);
}

__global__ void discards(const int *in, int *out, int n) {
  __shared__ volatile int values[64];
  const int t = threadIdx.x, mine = ((const volatile int *)in)[t];
  if (t < n) values[t] = mine;
  __syncthreads();
  const int next = values[t + 1];
  out[t] = t + 1 < n && next > 0 ? next + mine : 0;
}
CASE(unset_values_are_discarded) {
  Unset<int> in(64);
  Buffer<int> out(64);
  HIP(hipMemsetD32(in.data, 2, 40));
  LAUNCH(discards<<<1, 64>>>(in.data, out.data, 40));
  EACH(out.read(), i < 39 ? 4 : 0);
}

struct alignas(16) Padded {
  char tag;
  double value;
};
__global__ void sets_fields(Padded *out) { out[threadIdx.x].tag = 1, out[threadIdx.x].value = 2; }
__global__ void copies_whole(const Padded *in, Padded *out) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void adds_fields(const Padded *in, int *out) { out[threadIdx.x] = in[threadIdx.x].tag + in[threadIdx.x].value; }
CASE(padding_is_copied) {
  Unset<Padded> first(64), second(64);
  Buffer<int> out(64);
  LAUNCH(sets_fields<<<1, 64>>>(first.data));
  LAUNCH(copies_whole<<<1, 64>>>(first.data, second.data));
  LAUNCH(adds_fields<<<1, 64>>>(second.data, out.data));
  EACH(out.read(), 3);
}

struct alignas(4) Five {
  unsigned char bytes[5];
};
__global__ void reads_last_byte(const Five *__restrict__ in, int *out) { out[threadIdx.x] = in->bytes[4]; }
CASE(a_scalar_load_is_widened) {
  Buffer<unsigned char> in(std::vector<unsigned char>{1, 2, 3, 4, 5});
  Buffer<int> out(32);
  LAUNCH(reads_last_byte<<<1, 32>>>((Five *)in.data, out.data));
  EACH(out.read(), 5);
}

__global__ void doubles(int *values) { values[threadIdx.x] *= 2; }
__managed__ int managed_values[32];
CASE(the_host_writes_in_place) {
  int *pinned, *managed;
  HIP(hipHostMalloc(&pinned, 128));
  HIP(hipMallocManaged(&managed, 128));
  for (int *values : {pinned, managed, &managed_values[0]}) {
    for (int i = 0; i < 32; i++) values[i] = i;
    LAUNCH(doubles<<<1, 32>>>(values));
    HIP(hipDeviceSynchronize());
    REQUIRE(values[31] == 62);
  }
  HIP(hipHostFree(pinned));
  HIP(hipFree(managed));
}

CASE(data_holds_the_checkers_own_pattern) {
  Unset<int> fresh(32);
  std::vector<int> values(32, 1);
  HIP(hipMemcpy(&values[7], fresh.data, 4, hipMemcpyDeviceToHost));
  Buffer<int> copy(values);
  LAUNCH(doubles<<<1, 32>>>(copy.data));
  EACH(copy.read(), 2u * values[i]);
}

__global__ void share_by_agreement(int *out) {
  __shared__ int found, most;
  __shared__ float sum;
  __shared__ char own[128];
  const int t = threadIdx.x;
  found = 0, most = 0, sum = 0;
  own[t] = t;
  __syncthreads();
  if (t % 3 == 0) found = 1;
  atomicMax(&most, own[t ^ 64]);
  unsigned seen = __float_as_uint(sum), expected;
  do {
    expected = seen;
    seen = atomicCAS((unsigned *)&sum, expected, __float_as_uint(__uint_as_float(expected) + 1));
  } while (seen != expected);
  __syncthreads();
  out[t] = found + most + int(sum);
}
CASE(equal_stores_and_atomics_do_not_race) {
  Buffer<int> out(128);
  LAUNCH(share_by_agreement<<<1, 128>>>(out.data));
  EACH(out.read(), 1 + 127 + 128);
}

__global__ void hand_over(int *out) {
  __shared__ volatile int ready, message;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == 64) {
    message = 7;
    __threadfence_block();
    ready = 1;
  }
  if (threadIdx.x == 0) {
    while (!ready) {}
    *out = message;
  }
}
CASE(waves_signal_through_a_flag) {
  Buffer<int> out(1);
  LAUNCH(hand_over<<<1, 96>>>(out.data));
  EACH(out.read(), 7);
}

__global__ void two_buffers(int *out, int rounds) {
  __shared__ int even[64], odd[64], small[3];
  __shared__ char bytes[70];
  int high[4] = {5, 6, 7, 8}, low[4] = {1, 2, 3, 4};
  const int t = threadIdx.x;
  even[t] = bytes[t] = 0;
  if (t >= 61) small[t - 61] = 1;
  int *from = even, *to = odd;
  for (int round = 0; round < rounds; round++) {
    __syncthreads();
    to[t] = from[63 - t] + (round & 1 ? odd : even)[t] / 1000 + small[t % 3] + bytes[63 - t];
    int *was = from;
    from = to, to = was;
  }
  const int index = t % 8;
  out[t] = from[t] + (index < 4 ? ((volatile int *)low)[index] : ((volatile int *)high)[index - 4]);
}
CASE(one_instruction_serves_two_arrays) {
  Buffer<int> out(64);
  LAUNCH(two_buffers<<<1, 64>>>(out.data, 5));
  EACH(out.read(), 6 + i % 8);
}

// It is made before the runtime starts, and so is destroyed after the runtime's exit handlers.
struct FreedLate {
  void *memory = nullptr;
  ~FreedLate() { (void)hipFree(memory); }
} freed_late;
CASE(a_static_destructor_frees) { HIP(hipMalloc(&freed_late.memory, 64)); }

int main(int argc, char **argv) { return run_cases(argc, argv); }
