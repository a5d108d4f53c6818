// Names stretches of its time with roctx, around a kernel that is worth compiling.
#include <hip/hip_runtime.h>

extern "C" {
int roctxRangePushA(const char *), roctxRangePop();
uint64_t roctxRangeStartA(const char *);
void roctxRangeStop(uint64_t), roctxMarkA(const char *);
}

__global__ void churn(float *out, int rounds) {
  float x = threadIdx.x;
  for (int round = 0; round < rounds; round++) x = x * x + 0.25f; // @busy
  out[blockIdx.x * blockDim.x + threadIdx.x] = x;
}

int main() {
  float *out;
  const uint64_t whole = roctxRangeStartA("whole");
  if (roctxRangePushA("outer \"é\"") != 0 || hipMalloc(&out, 1 << 16) || roctxRangePushA("inner") != 1) return 2;
  churn<<<64, 256>>>(out, 1 << 18);
  roctxMarkA("launched");
  if (hipFree(out) || roctxRangePop() != 1 || roctxRangePop() != 0 || roctxRangePop() >= 0) return 3;
  roctxRangeStop(whole);
}
