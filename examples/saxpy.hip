// y = a * x + y, in HIP.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

static void check(hipError_t status) {
    if (status != hipSuccess) {
        std::fprintf(stderr, "%s\n", hipGetErrorString(status));
        std::exit(1);
    }
}

__global__ void saxpy(float a, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}

int main() {
    const int n = 1000;
    std::vector<float> host(n);
    for (int i = 0; i < n; i++) host[i] = i;

    float *x, *y;
    for (float **buffer : {&x, &y}) {
        check(hipMalloc(buffer, n * sizeof(float)));
        check(hipMemcpy(*buffer, host.data(), n * sizeof(float), hipMemcpyHostToDevice));
    }
    saxpy<<<(n + 255) / 256, 256>>>(2, x, y, n);
    check(hipGetLastError());
    check(hipMemcpy(host.data(), y, n * sizeof(float), hipMemcpyDeviceToHost));
    for (float *buffer : {x, y}) check(hipFree(buffer));

    int right = 0;
    for (int i = 0; i < n; i++) right += host[i] == 3 * i;
    std::printf("%d of %d are right\n", right, n);
    return right != n;
}
