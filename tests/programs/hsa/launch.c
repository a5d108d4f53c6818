// Runs `store` from the code object on standard input, loaded as GCC's OpenMP runtime loads one.
// With `handled` or `unhandled`, the kernel faults, and the program does or does not listen for that.
#include <string.h>

#include "agents.h"

static hsa_signal_t done;

static hsa_status_t on_event(const hsa_amd_event_t *event, void *name) {
    CHECK(event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT);
    CHECK(event->memory_fault.agent.handle == gpus[0].handle);
    printf("%s %#lx, ", (char *)name, event->memory_fault.virtual_address);
    hsa_signal_store_screlease(done, 0);
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t keep_size(hsa_wavefront_t wave, void *size) {
    return hsa_wavefront_get_info(wave, HSA_WAVEFRONT_INFO_SIZE, size);
}

static uint64_t load_kernel(void) {
    static char file[1 << 16];
    hsa_code_object_t code;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    uint32_t invalid;
    uint64_t kernel;
    CHECK(!hsa_code_object_deserialize(file, fread(file, 1, sizeof file, stdin), NULL, &code));
    CHECK(!hsa_executable_create(HSA_PROFILE_FULL, HSA_EXECUTABLE_STATE_UNFROZEN, "", &executable));
    CHECK(!hsa_executable_load_code_object(executable, gpus[0], code, ""));
    CHECK(!hsa_code_object_destroy(code) && hsa_code_object_destroy(code) == HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
    CHECK(!hsa_executable_freeze(executable, ""));
    CHECK(!hsa_executable_validate_alt(executable, "", &invalid) && !invalid);
    CHECK(!hsa_executable_get_symbol(executable, NULL, "store.kd", gpus[0], 0, &symbol));
    CHECK(!hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel));
    return kernel;
}

int main(int argc, char **argv) {
    static int value;
    _Alignas(16) void *arguments[64] = {argc > 1 ? (void *)0x40 : &value};
    hsa_isa_t isa;
    uint32_t wave_size = 0;
    hsa_queue_t *queue;
    find_gpus();
    CHECK(!hsa_agent_get_info(gpus[0], HSA_AGENT_INFO_ISA, &isa));
    CHECK(!hsa_isa_iterate_wavefronts(isa, keep_size, &wave_size) && wave_size == 32);
    CHECK(!hsa_memory_assign_agent(&value, gpus[0], HSA_ACCESS_PERMISSION_RW));
    if (argc > 1 && !strcmp(argv[1], "handled")) CHECK(!hsa_amd_register_system_event_handler(on_event, "fault at"));
    CHECK(!hsa_signal_create(1, 0, NULL, &done));
    CHECK(!hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, 0, 0, &queue));

    hsa_kernel_dispatch_packet_t *packet = queue->base_address;
    packet->setup = 1;
    packet->workgroup_size_x = packet->workgroup_size_y = packet->workgroup_size_z = 1;
    packet->grid_size_x = packet->grid_size_y = packet->grid_size_z = 1;
    packet->kernel_object = load_kernel();
    packet->kernarg_address = arguments;
    packet->completion_signal = done;
    __atomic_store_n(&packet->header, HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_relaxed(queue, 1));
    hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
    printf("value %d", value);
    return 0;
}
