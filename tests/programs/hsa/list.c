// Prints the GPU agents' names. With an argument it only counts them, as an MPI library does.
#include "agents.h"

#ifdef CODE_OBJECT
// What a compiler adds to a program that has OpenMP offload code.
__asm__(".pushsection .llvm.offloading, \"a\"; .incbin \"" CODE_OBJECT "\"; .popsection");
void __tgt_register_lib(void *);
__attribute__((constructor)) static void register_code(void) { __tgt_register_lib(NULL); }
#endif

int main(int argc, char **argv) {
    find_gpus();
    if (argc > 1) return printf("%d", gpu_count) < 0;
    for (int i = 0; i < gpu_count; i++) {
        char name[64];
        CHECK(!hsa_agent_get_info(gpus[i], HSA_AGENT_INFO_NAME, name));
        printf("%s ", name);
    }
    return hsa_shut_down();
}
