// Links AMD's tracing libraries and RCCL, and prints what a call of each returns.
#include <stdio.h>

int roctracer_enable_domain_callback(int, void *, void *), roctracer_open_pool(void *);
int roctxRangePushA(const char *), rocprofiler_force_configure(void *), ncclGetUniqueId(void *);
const char *roctracer_error_string(void), *rocprofiler_get_status_string(int), *ncclGetErrorString(int);

int main(void) {
    printf("%d %d %d %d %d\n", roctracer_enable_domain_callback(0, 0, 0), roctracer_open_pool(0),
           roctxRangePushA("range"), rocprofiler_force_configure(0), ncclGetUniqueId(0));
    printf("%.13s, %.13s, %.13s", roctracer_error_string(), rocprofiler_get_status_string(16),
           ncclGetErrorString(2));
    return 0;
}
