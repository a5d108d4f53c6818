// OpenMP's target constructs. Runs the case that its argument names, or lists them all.
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 10000 };

#pragma omp declare target
int counter = 5;
static int triple(int x) { return 3 * x; }
#pragma omp end declare target

static int on_device(void) {
    int on_host = 1;
#pragma omp target map(from : on_host)
    on_host = omp_is_initial_device();
    return omp_get_num_devices() > 0 && !on_host;
}

static int saxpy(void) {
    static float x[N], y[N];
    for (int i = 0; i < N; i++) x[i] = i, y[i] = 1;
#pragma omp target teams distribute parallel for map(to : x) map(tofrom : y)
    for (int i = 0; i < N; i++) y[i] += 2 * x[i];
    for (int i = 0; i < N; i++)
        if (y[i] != 2 * i + 1) return 0;
    return 1;
}

static int reduction(void) {
    long sum = 0;
    double largest = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) reduction(max : largest)
    for (int i = 0; i < N; i++) sum += i, largest = fmax(largest, i % 777);
    return sum == (long)N * (N - 1) / 2 && largest == 776;
}

// Serial code between parallel regions makes the workers wait in the device runtime's state machine.
static int generic_mode(void) {
    int rows[8][64];
#pragma omp target teams distribute num_teams(4) map(from : rows)
    for (int row = 0; row < 8; row++) {
        int offset = triple(row);
#pragma omp parallel for
        for (int i = 0; i < 64; i++) rows[row][i] = offset + i;
        rows[row][0] = rows[row][63];
    }
    for (int row = 0; row < 8; row++)
        for (int i = 0; i < 64; i++)
            if (rows[row][i] != 3 * row + (i ? i : 63)) return 0;
    return 1;
}

static int synchronisation(void) {
    int arrived = 0, threads = 0;
#pragma omp target parallel num_threads(64) map(tofrom : arrived, threads)
    {
#pragma omp atomic
        arrived++;
#pragma omp barrier
#pragma omp single
        threads = arrived;
    }
    return threads == 64;
}

static int dynamic_schedule(void) {
    int sum = 0;
#pragma omp target parallel for num_threads(64) schedule(dynamic, 3) map(tofrom : sum)
    for (int i = 0; i < 100; i++) {
#pragma omp atomic
        sum += i;
    }
    return sum == 4950;
}

static int data_regions(void) {
    int value = 1, stale;
#pragma omp target data map(tofrom : value)
    {
#pragma omp target map(value)
        value += counter++;
        stale = value;
    }
#pragma omp target update from(counter)
    return stale == 1 && value == 6 && counter == 6;
}

static int device_memory(void) {
    int device = omp_get_default_device(), host = omp_get_initial_device(), values[N];
    int *memory = omp_target_alloc(sizeof values, device);
#pragma omp target teams distribute parallel for is_device_ptr(memory)
    for (int i = 0; i < N; i++) memory[i] = triple(i);
    int failed = omp_target_memcpy(values, memory, sizeof values, 0, 0, host, device);
    omp_target_free(memory, device);
    return !failed && values[N - 1] == 3 * (N - 1);
}

static int tasks(void) {
    int value = 1;
    for (int i = 0; i < 10; i++) {
#pragma omp target nowait depend(inout : value) map(tofrom : value)
        value = 2 * value + i % 2;
    }
#pragma omp taskwait
    return value == 1365;
}

static const struct {
    const char *name;
    int (*passes)(void);
} CASES[] = {
    {"saxpy", saxpy},
    {"reduction", reduction},
    {"generic_mode", generic_mode},
    {"synchronisation", synchronisation},
    {"dynamic_schedule", dynamic_schedule},
    {"data_regions", data_regions},
    {"device_memory", device_memory},
    {"tasks", tasks},
};

int main(int argc, char **argv) {
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        if (argc == 1) puts(CASES[i].name);
        else if (!strcmp(argv[1], CASES[i].name))
            return puts(!on_device() ? "on the host" : CASES[i].passes() ? "right on the device" : "wrong") < 0;
    }
    return argc > 1;
}
