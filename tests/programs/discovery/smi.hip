// Finds each HIP device in ROCm SMI by its place on the bus, as rocblas-bench does, and prints it.
#include <cstdint>
#include <cstring>
#include <hip/hip_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

extern "C" {
int rsmi_init(uint64_t);
int rsmi_shut_down();
int rsmi_status_string(int, const char **);
int rsmi_num_monitor_devices(uint32_t *);
int rsmi_dev_pci_id_get(uint32_t, uint64_t *);
int rsmi_dev_name_get(uint32_t, char *, size_t);
int rsmi_dev_target_graphics_version_get(uint32_t, uint64_t *);
int rsmi_dev_memory_total_get(uint32_t, int, uint64_t *);
int rsmi_dev_memory_usage_get(uint32_t, int, uint64_t *);
int rsmi_dev_power_ave_get(uint32_t, uint32_t, uint64_t *);
}

enum { INVALID_ARGS = 1, NOT_SUPPORTED = 2, INIT_ERROR = 8, INSUFFICIENT_SIZE = 11 };

static void find(int ordinal, uint32_t count) {
    hipDeviceProp_t device;
    CHECK(!hipSetDevice(ordinal) && !hipGetDeviceProperties(&device, ordinal));
    uint64_t wanted = uint64_t(device.pciDomainID) << 32 | device.pciBusID << 8 | device.pciDeviceID << 3;
    uint64_t place, total, before, after, isa;
    uint32_t index = 0;
    while (!rsmi_dev_pci_id_get(index, &place) && place != wanted) index++;
    CHECK(index < count);

    char name[256];
    CHECK(!rsmi_dev_name_get(index, name, sizeof name) && !strcmp(name, device.name));
    CHECK(rsmi_dev_name_get(index, name, 3) == INSUFFICIENT_SIZE && strlen(name) == 2);
    CHECK(!rsmi_dev_memory_total_get(index, 0, &total) && total == device.totalGlobalMem);
    void *buffer;
    CHECK(!rsmi_dev_memory_usage_get(index, 0, &before) && !hipMalloc(&buffer, 8 << 20));
    CHECK(!rsmi_dev_memory_usage_get(index, 0, &after) && after >= 8 << 20 && after <= total);
    CHECK(!rsmi_dev_target_graphics_version_get(index, &isa));
    printf("%u/%u gfx%lx ", index, count, isa);
}

int main() {
    uint32_t count;
    uint64_t power;
    const char *text;
    CHECK(rsmi_num_monitor_devices(&count) == INIT_ERROR);
    CHECK(!rsmi_init(0) && !rsmi_num_monitor_devices(&count));
    CHECK(rsmi_num_monitor_devices(nullptr) == INVALID_ARGS);
    CHECK(rsmi_dev_power_ave_get(0, 0, &power) == NOT_SUPPORTED);
    CHECK(!rsmi_status_string(NOT_SUPPORTED, &text) && strstr(text, "NOT_SUPPORTED"));

    // Counting devices has started no runtime, so a child can still use them.
    if (int status; fork()) {
        CHECK(wait(&status) > 0 && status == 0 && !rsmi_shut_down());
        return 0;
    }
    int visible;
    CHECK(!hipGetDeviceCount(&visible));
    for (int ordinal = 0; ordinal < visible; ordinal++) find(ordinal, count);
}
