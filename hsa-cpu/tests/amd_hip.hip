// Runs on AMD's own HIP runtime, and between its steps uses most of what that asks of HSA.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#define EXPECT(condition)                                       \
    if (!(condition)) {                                         \
        printf("line %d failed: %s\n", __LINE__, #condition);   \
        exit(1);                                                \
    }
#define OK(call) EXPECT((call) == hipSuccess)

constexpr int BLOCK = 128, COUNT = 300 * 1024, BYTES = COUNT * sizeof(int);

__device__ int offset;

__global__ void add_index(int *values) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    values[index] += index + offset;
}

__global__ void sum(const int *values, unsigned long long *total) {
    __shared__ int partial[BLOCK];
    partial[threadIdx.x] = values[blockIdx.x * blockDim.x + threadIdx.x];
    for (int stride = BLOCK / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    if (threadIdx.x == 0) atomicAdd(total, (unsigned long long)partial[0]);
}

__global__ void greet(int number) {
    auto copy = (volatile int *)malloc(sizeof number);
    *copy = number;
    printf("hostcall %d\n", *copy);
    free((void *)copy);
}

int main() {
    int devices = 0;
    OK(hipGetDeviceCount(&devices));
    hipDeviceProp_t properties;
    OK(hipGetDeviceProperties(&properties, 0));
    printf("%d devices, %s\n", devices, properties.gcnArchName);

    int *values, five = 5;
    unsigned long long *total;
    OK(hipMalloc(&values, BYTES));
    OK(hipHostMalloc(&total, sizeof *total));
    *total = 0;
    OK(hipMemcpyToSymbol(HIP_SYMBOL(offset), &five, sizeof five));

    hipStream_t first, second;
    hipEvent_t start, end;
    OK(hipStreamCreate(&first));
    OK(hipStreamCreate(&second));
    OK(hipEventCreate(&start));
    OK(hipEventCreate(&end));
    OK(hipEventRecord(start, first));
    OK(hipMemsetD32Async(values, 2, COUNT, first));
    add_index<<<COUNT / BLOCK, BLOCK, 0, first>>>(values);
    OK(hipEventRecord(end, first));
    OK(hipStreamWaitEvent(second, end, 0));
    sum<<<COUNT / BLOCK, BLOCK, 0, second>>>(values, total);
    OK(hipLaunchHostFunc(second, [](void *total) { printf("sum %llu\n", *(unsigned long long *)total); }, total));
    OK(hipStreamSynchronize(second));
    float milliseconds = 0;
    OK(hipEventElapsedTime(&milliseconds, start, end));
    EXPECT(milliseconds > 0);

    int *peer;
    OK(hipSetDevice(devices - 1));
    OK(hipMalloc(&peer, BYTES));
    OK(hipMemcpyPeer(peer, devices - 1, values, 0, BYTES));
    std::vector<int> host(COUNT);
    OK(hipMemcpy(host.data(), peer, BYTES, hipMemcpyDeviceToHost));
    for (int index = 0; index < COUNT; index++) EXPECT(host[index] == index + 7);

    OK(hipSetDevice(0));
    greet<<<1, 1>>>(42);
    OK(hipDeviceSynchronize());
    OK(hipFree(peer));
    OK(hipFree(values));
    OK(hipHostFree(total));
}
