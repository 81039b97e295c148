/* Stores sets of CPUs as masks no wider than the machine needs. */
#pragma once

#include "idset.h"
#include "scan.h"

/* Returns false when memory runs out. */
bool nf_groups_allocate(nf_groups *groups, int capacity, size_t mask_words);
void nf_groups_release(nf_groups *groups);

/* The caller stays within the capacity. */
void nf_groups_append(nf_groups *groups, size_t mask_words, int64_t id, const nf_idset *cpus);

/* Removes from each group the CPUs that are not in `cpus`. */
void nf_groups_restrict(nf_groups *groups, size_t mask_words, const nf_idset *cpus);
