#include <hsa_ext_amd.h>

#include "check.h"

static hsa_agent_t gpus[64];
static int gpu_count;

static hsa_status_t keep_gpu(hsa_agent_t agent, void *unused) {
    hsa_device_type_t type;
    CHECK(!hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU) gpus[gpu_count++] = agent;
    return HSA_STATUS_SUCCESS;
}

static void find_gpus(void) { CHECK(!hsa_init() && !hsa_iterate_agents(keep_gpu, NULL) && gpu_count); }
