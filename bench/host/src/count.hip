extern "C" __global__ void count(unsigned long long *total) { ++*total; }
