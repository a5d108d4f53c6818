
// Runs kernels on the host. Each launch reads its memory from the standard input, as one array of
// words, and writes it to the standard output.
#ifndef __OPENCL_C_VERSION__
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// `out`, `a`, `b` and `c` are positions in that array.
static void launch(const char *name, void (*kernel)(ARGUMENTS, u32, int), u32 groups, u32 width, u32 size,
                   u32 words, u32 out, u32 a, u32 b, u32 c) {
    u32 *forwards = malloc(4 * words), *backwards = malloc(4 * words);
    if (fread(forwards, 4, words, stdin) != words) exit(1);
    memcpy(backwards, forwards, 4 * words);
    for (int reversed = 0; reversed < 2; reversed++) {
        u32 *at = reversed ? backwards : forwards;
        u64 table[] = {(u64)(at + a), (u64)(at + b), (u64)(at + c)};
        for (u32 turn = 0; turn < groups; turn++)
            kernel(at, at + out, N, width, size, at + a, at + b, at + c, table,
                   reversed ? groups - 1 - turn : turn, reversed);
    }
    if (memcmp(forwards, backwards, 4 * words)) {
        fprintf(stderr, "%s has a race: its result depends on the order of its lanes or waves\n", name);
        exit(1);
    }
    fwrite(forwards, 4, words, stdout);
    free(forwards);
    free(backwards);
}
#endif
