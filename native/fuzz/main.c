/* A mutation fuzzer for the scanner, to be built with sanitizers. It needs no libFuzzer, so gcc will do. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>
#include <unistd.h>

#include "fuzz.h"

enum { TEXTS_PER_TREE = 30 }; /* a scan costs far more than a parse */

int main(int argc, char **argv)
{
    if (argc < 3 || argc > 4 || chdir(argv[1])) {
        fprintf(stderr, "usage: %s EMPTY_FOLDER SECONDS [SEED]\n", argv[0]);
        return 2;
    }
    time_t end = time(NULL) + atol(argv[2]);
    uint64_t random = argc > 3 ? strtoull(argv[3], NULL, 10) : (uint64_t)time(NULL);
    fprintf(stderr, "fuzzing for %s s; repeat this run with FUZZ_SEED=%llu\n", argv[2], (unsigned long long)random);
    plant_tree();
    long trees = 0, scanned = 0, accepted = 0;
    for (; time(NULL) < end; trees++) {
        scanned += fuzz_scan(&random);
        for (int i = 0; i < TEXTS_PER_TREE; i++)
            accepted += fuzz_parsers(&random) > 0;
    }
    printf("%ld texts (%ld accepted) and %ld trees (%ld accepted)\n", trees * TEXTS_PER_TREE, accepted, trees, scanned);
    return 0;
}
