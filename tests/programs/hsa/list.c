// Prints the GPU agents' names, and any generic ISA. With an argument it only counts them, as an MPI library does.
#include <string.h>

#include "agents.h"

#ifdef CODE_OBJECT
// What a compiler adds to a program that has OpenMP offload code.
__asm__(".pushsection .llvm.offloading, \"a\"; .incbin \"" CODE_OBJECT "\"; .popsection");
void __tgt_register_lib(void *);
__attribute__((constructor)) static void register_code(void) { __tgt_register_lib(NULL); }
#endif

static hsa_status_t print_generic(hsa_isa_t isa, void *unused) {
    char name[64];
    CHECK(!hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, name));
    if (strstr(name, "generic")) printf("%s ", strstr(name, "gfx"));
    return HSA_STATUS_SUCCESS;
}

int main(int argc, char **argv) {
    find_gpus();
    if (argc > 1) return printf("%d", gpu_count) < 0;
    for (int i = 0; i < gpu_count; i++) {
        char name[64];
        CHECK(!hsa_agent_get_info(gpus[i], HSA_AGENT_INFO_NAME, name));
        printf("%s ", name);
        CHECK(!hsa_agent_iterate_isas(gpus[i], print_generic, NULL));
    }
    return hsa_shut_down();
}
