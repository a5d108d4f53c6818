// Does to a HIP buffer what UCX does: asks HSA whose it is, and has another process map it.
#include <hip/hip_runtime.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agents.h"

constexpr size_t SIZE = 1 << 20;

static int add_one_in_another_process(int channel) {
    hsa_amd_ipc_memory_t handle;
    void *mapped;
    if (read(channel, &handle, sizeof handle) != sizeof handle) return 0;
    find_gpus();
    CHECK(!hsa_amd_ipc_memory_attach(&handle, SIZE, 0, nullptr, &mapped));
    ++*static_cast<int *>(mapped);
    return hsa_amd_ipc_memory_detach(mapped);
}

int main() {
    int channel[2], value = 41, status, count;
    CHECK(!pipe(channel));
    if (!fork()) return close(channel[1]) || add_one_in_another_process(channel[0]);

    char *buffer;
    hsa_amd_pointer_info_t info = {sizeof info};
    CHECK(!hipGetDeviceCount(&count) && !hipSetDevice(count - 1) && !hipMalloc(&buffer, SIZE));
    CHECK(!hipMemcpy(buffer, &value, sizeof value, hipMemcpyHostToDevice));
    find_gpus();
    CHECK(!hsa_amd_pointer_info(buffer + 100, &info, nullptr, nullptr, nullptr));
    if (info.type == HSA_EXT_POINTER_TYPE_UNKNOWN) return printf("unknown") < 0;
    CHECK(info.agentOwner.handle == gpus[gpu_count - 1].handle);
    CHECK(info.agentBaseAddress == buffer && info.sizeInBytes == SIZE);

    hsa_amd_ipc_memory_t handle;
    CHECK(!hsa_amd_ipc_memory_create(buffer, SIZE, &handle));
    CHECK(write(channel[1], &handle, sizeof handle) > 0 && wait(&status) > 0 && status == 0);
    // HIP outlives the program's own use of HSA.
    CHECK(!hsa_shut_down());
    CHECK(!hipMemcpy(&value, buffer, sizeof value, hipMemcpyDeviceToHost) && !hipFree(buffer));
    printf("shared %d", value);
}
