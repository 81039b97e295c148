/* A set of CPU or zone ids, of fixed size. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    NF_MAX_CPUS = 8192,  /* the most that a kernel can be built for */
    NF_MAX_ZONES = 1024, /* likewise */
    NF_SET_WORDS = NF_MAX_CPUS / 64,
};

typedef struct {
    uint64_t words[NF_SET_WORDS];
} nf_idset;

/* Ids must be below NF_MAX_CPUS: the parsers see to that. */
void nf_idset_add(nf_idset *set, int id);
void nf_idset_add_range(nf_idset *set, int first, int last);
void nf_idset_remove(nf_idset *set, int id);
bool nf_idset_has(const nf_idset *set, int id);
int nf_idset_count(const nf_idset *set);

/* The lowest member that is at least `from`, or -1. */
int nf_idset_next(const nf_idset *set, int from);

/* The highest member, or -1. */
int nf_idset_last(const nf_idset *set);

/* Cuts `wanted` down to what `pool` holds, and removes that from `pool`. */
void nf_idset_take(nf_idset *restrict wanted, nf_idset *restrict pool);

#define NF_EACH(id, set) for (int id = nf_idset_next(set, 0); id >= 0; id = nf_idset_next(set, id + 1))
