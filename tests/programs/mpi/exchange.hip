// Two ranks send each other device buffers that kernels fill and check.
#include <cstdio>
#include <hip/hip_runtime.h>
#include <mpi.h>

#define CHECK(condition) \
    ((condition) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), MPI_Abort(MPI_COMM_WORLD, 1)))

__global__ void fill(int *values, int count, int seed) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] = seed + 3 * i;
}

__global__ void count_wrong(const int *values, int count, int seed, int *wrong) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count && values[i] != seed + 3 * i) atomicAdd(wrong, 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, ranks, *wrong;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks == 2);
    CHECK(!hipMalloc(&wrong, sizeof *wrong) && !hipMemset(wrong, 0, sizeof *wrong));

    // MPI copies small messages, and maps large ones. An address comes back for a new buffer.
    int peer = 1 - rank, round = 0;
    for (int count : {1, 1000, 100000, 4000000, 4000000, 100000}) {
        int *sent, *received, blocks = (count + 255) / 256;
        CHECK(!hipMalloc(&sent, count * sizeof(int)) && !hipMalloc(&received, count * sizeof(int)));
        for (int repeat = 0; repeat < 2; repeat++) {
            round += 2;
            fill<<<blocks, 256>>>(sent, count, round + rank);
            CHECK(!hipDeviceSynchronize());
            MPI_Sendrecv(sent, count, MPI_INT, peer, 0, received, count, MPI_INT, peer, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            count_wrong<<<blocks, 256>>>(received, count, round + peer, wrong);
            CHECK(!hipDeviceSynchronize());
        }
        CHECK(!hipFree(sent) && !hipFree(received));
    }

    int own, all;
    CHECK(!hipMemcpy(&own, wrong, sizeof own, hipMemcpyDeviceToHost) && !hipFree(wrong));
    MPI_Reduce(&own, &all, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf(all ? "%d values were wrong\n" : "every value arrived\n", all);
    return MPI_Finalize();
}
