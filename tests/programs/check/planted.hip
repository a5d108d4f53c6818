// Planted bugs. A line that ends in `finds: KIND` is to be reported, and no other.
#include <hip/hip_runtime.h>

template <class T> T *unset(size_t count) {
  T *data;
  if (hipMalloc(&data, count * sizeof(T)) != hipSuccess) abort();
  return data;
}

template <class T> T *zeros(size_t count) {
  T *data = unset<T>(count);
  if (hipMemset(data, 0, count * sizeof(T)) != hipSuccess) abort();
  return data;
}

#define ID (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void off_by_one(float *out, int n) {
  if (ID <= n) out[ID] = 1; // finds: out-of-bounds
}

__global__ void left_neighbour(const float *in, float *out) {
  out[ID] = in[int(ID) - 1]; // finds: out-of-bounds
}

__global__ void scalar_past_end(const int *in, int *out, int n) {
  out[ID] = in[n]; // finds: out-of-bounds
}

__global__ void vector_straddles_end(const float4 *in, float4 *out) {
  out[ID] = in[ID]; // finds: out-of-bounds
}

__global__ void byte_past_end(char *out) {
  out[ID] = 1; // finds: out-of-bounds
}

__global__ void bin_too_high(int *bins) {
  atomicAdd(&bins[ID], 1); // finds: out-of-bounds
}

__global__ void far_index(int *out, int stride) {
  out[ID * stride] = 1; // finds: out-of-bounds
}

__device__ __noinline__ void put(int *place, int value) {
  *place = value; // finds: out-of-bounds
}
__global__ void in_callee(int *out) { put(out + ID, 3); }

__global__ void pinned_overrun(int *out) {
  out[ID] = 2; // finds: out-of-bounds
}

__device__ int table[20];
__global__ void variable_overrun() {
  table[ID] = 1; // finds: out-of-bounds
}

__global__ void shared_write(float *out) {
  __shared__ float tile[64];
  tile[threadIdx.x] = 1; // finds: out-of-bounds
  __syncthreads();
  out[ID] = tile[threadIdx.x / 2];
}

__global__ void shared_halo(float *out) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[ID] = tile[threadIdx.x + 1]; // finds: out-of-bounds
}

__global__ void dynamic_shared_too_small(int *out) {
  extern __shared__ int words[];
  words[threadIdx.x] = 1; // finds: out-of-bounds
  __syncthreads();
  out[ID] = words[0];
}

__global__ void private_write(int *out, int index, int other) {
  volatile int own[40] = {};
  own[index] = 1; // finds: out-of-bounds
  out[ID] = own[other];
}

__global__ void private_read(int *out, int index) {
  volatile int own[40] = {};
  out[ID] = own[index]; // finds: out-of-bounds
}

__global__ void private_off_by_one(int *out, int index) {
  volatile int own[8] = {};
  own[index] = 1; // finds: out-of-bounds
  out[ID] = own[index / 2];
}

__global__ void into_the_next_array(int *out) {
  __shared__ int first[64], second[48];
  if (threadIdx.x < 48) second[threadIdx.x] = 2;
  __syncthreads();
  first[threadIdx.x + 1] = 1; // finds: out-of-bounds
  __syncthreads();
  out[ID] = first[threadIdx.x / 2 + 1] + second[threadIdx.x / 2];
}

__global__ void into_the_previous_array(int *out) {
  __shared__ int first[64], second[64];
  first[threadIdx.x] = 1, second[threadIdx.x] = 2;
  __syncthreads();
  const int t = threadIdx.x, other = first[63 - t];
  out[ID] = other + second[t - 1]; // finds: out-of-bounds if optimised
}

__global__ void write_freed(int *freed) {
  freed[ID] = 1; // finds: use-after-free
}

__global__ void read_freed(const int *freed, int *out) {
  out[ID] = freed[ID]; // finds: use-after-free
}

__global__ void read_freed_to_pool(const int *freed, int *out) {
  out[ID] = freed[ID] + 1; // finds: use-after-free
}

__global__ void accumulate_into_unset(float *sums) {
  sums[ID] += 1; // finds: uninitialised-read
}

__global__ void half_copied(const int *in, int *out) {
  out[ID] = in[ID]; // finds: uninitialised-read
}

__global__ void unset_counter(int *counter) {
  atomicAdd(counter, 1); // finds: uninitialised-read
}

__global__ void unset_condition(const float *in, int *out) {
  if (in[ID] > 0) // finds: uninitialised-read
    out[ID] = 1;
}

__global__ void set_even(int *out) { out[2 * ID] = 1; }
__global__ void through_shared(const int *in, int *out) {
  __shared__ int staged[64];
  staged[threadIdx.x] = in[ID]; // finds: uninitialised-read
  __syncthreads();
  out[ID] = staged[63 - threadIdx.x];
}

__global__ void shared_partly_set(float *out, int n) {
  __shared__ float sums[64];
  if (threadIdx.x < n) sums[threadIdx.x] = 1;
  __syncthreads();
  float total = 0;
  for (int i = 0; i < 64; i++)
    total += sums[i]; // finds: uninitialised-read
  out[ID] = total;
}

__global__ void shared_counter_unset(int *out) {
  __shared__ int count;
  atomicAdd(&count, threadIdx.x); // finds: uninitialised-read
  __syncthreads();
  out[ID] = count;
}

__global__ void reverse_without_barrier(int *out) {
  __shared__ int values[128];
  values[threadIdx.x] = threadIdx.x;
  out[ID] = values[127 - threadIdx.x]; // finds: race
}

__global__ void tile_reused_too_soon(const float *in, float *out, int tiles) {
  __shared__ float tile[64];
  float sum = 0;
  for (int i = 0; i < tiles; i++) {
    tile[threadIdx.x] = in[i * 64 + threadIdx.x];
    __syncthreads();
    sum += tile[63 - threadIdx.x]; // finds: race
  }
  out[ID] = sum;
}

__global__ void last_writer_wins(int *out) {
  __shared__ int winner;
  winner = threadIdx.x; // finds: race
  __syncthreads();
  out[ID] = winner;
}

__global__ void scaled_in_place(float *out) {
  __shared__ float scale;
  if (threadIdx.x == 0) scale = 3;
  __syncthreads();
  float square = scale * scale; // finds: race
  if (threadIdx.x == 0) scale = square;
  __syncthreads();
  out[ID] = square + scale;
}

__global__ void bytes_race(char *out) {
  __shared__ char bytes[66];
  bytes[threadIdx.x + 1] = threadIdx.x;
  if (threadIdx.x == 0) bytes[0] = 0;
  __threadfence_block();
  out[ID] = bytes[threadIdx.x]; // finds: race
}

__global__ void histogram_read_early(int *out) {
  __shared__ int bins[8];
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[threadIdx.x / 2 % 8], 1);
  if (threadIdx.x < 8) out[threadIdx.x] = bins[threadIdx.x]; // finds: race
}

__global__ void some_lanes_wait(int *out) {
  if (threadIdx.x < 16)
    __syncthreads(); // finds: divergent-barrier
  out[ID] = 1;
}

__global__ void one_wave_waits(int *out) {
  if (threadIdx.x >= 32)
    __syncthreads(); // finds: divergent-barrier
  out[ID] = 2;
}

__global__ void uneven_rounds(int *out, int n) {
  for (int i = threadIdx.x; i < n; i += 64)
    __syncthreads(); // finds: divergent-barrier
  out[ID] = 3;
}

__global__ void barrier_inside_reduction(int *out) {
  __shared__ int sums[128];
  sums[threadIdx.x] = 1;
  __syncthreads();
  for (int half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      sums[threadIdx.x] += sums[threadIdx.x + half];
      __syncthreads(); // finds: divergent-barrier if optimised
    }
  }
  if (threadIdx.x == 0) *out = sums[0];
}

__global__ void null_pointer(int *out) {
  out[ID] = 1; // finds: out-of-bounds
}

int main() {
  int *ints = zeros<int>(1024);
  float *floats = zeros<float>(1024);
  // Gives a kernel a buffer of its own.
  const auto with = [](auto *buffer, auto launch) {
    launch(buffer);
    if (hipFree(buffer) != hipSuccess) abort();
  };

  with(zeros<float>(1000), [&](auto *it) { off_by_one<<<4, 256>>>(it, 1000); });
  with(zeros<float>(64), [&](auto *it) { left_neighbour<<<1, 64>>>(it, floats); });
  scalar_past_end<<<1, 64>>>(ints, ints + 64, 1024);
  with(zeros<float>(254), [&](auto *it) { vector_straddles_end<<<1, 64>>>((float4 *)it, (float4 *)floats); });
  with(zeros<char>(63), [&](auto *it) { byte_past_end<<<1, 64>>>(it); });
  with(zeros<int>(60), [&](auto *it) { bin_too_high<<<1, 64>>>(it); });
  far_index<<<1, 2>>>(ints, 1 << 24);
  with(zeros<int>(63), [&](auto *it) { in_callee<<<1, 64>>>(it); });
  int *pinned;
  if (hipHostMalloc(&pinned, 63 * sizeof(int)) != hipSuccess) abort();
  pinned_overrun<<<1, 64>>>(pinned);
  if (hipHostFree(pinned) != hipSuccess) abort();
  variable_overrun<<<1, 21>>>();
  shared_write<<<1, 96>>>(floats);
  shared_halo<<<1, 64>>>(floats);
  dynamic_shared_too_small<<<1, 64, 64>>>(ints);
  private_write<<<1, 64>>>(ints, 400, 0);
  private_read<<<1, 64>>>(ints, 4000);
  private_off_by_one<<<1, 64>>>(ints, 8);
  into_the_next_array<<<1, 64>>>(ints);
  into_the_previous_array<<<1, 64>>>(ints);

  int *freed = zeros<int>(64);
  if (hipFree(freed) != hipSuccess) abort();
  with(zeros<int>(64), [&](auto *) { write_freed<<<1, 64>>>(freed); });
  read_freed<<<1, 64>>>(freed, ints);
  if (hipMemcpy(ints, freed, 4, hipMemcpyDeviceToDevice) != hipErrorInvalidValue) abort();
  if (hipMallocAsync(&freed, 256, 0) != hipSuccess || hipFreeAsync(freed, 0) != hipSuccess) abort();
  read_freed_to_pool<<<1, 64>>>(freed, ints);

  with(unset<float>(64), [&](auto *it) { accumulate_into_unset<<<1, 64>>>(it); });
  with(unset<int>(64), [&](auto *it) {
    const int half[32] = {};
    if (hipMemcpy(it, half, sizeof half, hipMemcpyHostToDevice) != hipSuccess) abort();
    half_copied<<<1, 64>>>(it, ints);
  });
  with(unset<int>(1), [&](auto *it) { unset_counter<<<1, 64>>>(it); });
  with(unset<float>(64), [&](auto *it) { unset_condition<<<1, 64>>>(it, ints); });
  with(unset<int>(64), [&](auto *it) {
    set_even<<<1, 32>>>(it);
    through_shared<<<1, 64>>>(it, ints);
  });
  shared_partly_set<<<1, 64>>>(floats, 50);
  shared_counter_unset<<<1, 64>>>(ints);

  reverse_without_barrier<<<2, 128>>>(ints);
  with(zeros<float>(256), [&](auto *it) { tile_reused_too_soon<<<1, 64>>>(it, floats, 4); });
  last_writer_wins<<<1, 64>>>(ints);
  scaled_in_place<<<1, 128>>>(floats);
  bytes_race<<<1, 64>>>((char *)ints);
  histogram_read_early<<<1, 128>>>(ints);

  some_lanes_wait<<<1, 64>>>(ints);
  one_wave_waits<<<1, 64>>>(ints);
  uneven_rounds<<<1, 64>>>(ints, 100);
  barrier_inside_reduction<<<1, 128>>>(ints);

  for (int i = 0; i < 3; i++) {
    void *lost;
    (void)hipMalloc(&lost, 100); // finds: leak
  }
  (void)hipHostMalloc(&pinned, 8); // finds: leak
  if (hipFree(ints) != hipSuccess || hipFree(floats) != hipSuccess) abort();

  null_pointer<<<1, 64>>>(nullptr);
  return hipDeviceSynchronize() == hipSuccess ? 2 : 0;
}
