/* What the fuzzer's parts share: seeded randomness, damaged texts, and the two targets. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../parse.h"

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A number below `bound`. */
size_t pick(uint64_t *random, size_t bound);

/* `sample` after a few edits, in a block of exactly its size so that ASan sees a read past the end. Free `at`. */
nf_text damage(uint64_t *random, const char *sample);

/* Returns how many parsers accepted the text. */
int fuzz_parsers(uint64_t *random);

/* Both work in the current folder. fuzz_scan returns whether the scan succeeded. */
void plant_tree(void);
bool fuzz_scan(uint64_t *random);
