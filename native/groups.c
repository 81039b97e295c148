/* Stores sets of CPUs as masks no wider than the machine needs. */
#define _DEFAULT_SOURCE
#include "groups.h"

#include <endian.h>
#include <stdlib.h>

bool nf_groups_allocate(nf_groups *groups, int capacity, size_t mask_words)
{
    groups->ids = malloc((size_t)capacity * sizeof *groups->ids);
    groups->masks = malloc((size_t)capacity * mask_words * sizeof *groups->masks);
    return groups->ids && groups->masks;
}

void nf_groups_release(nf_groups *groups)
{
    free(groups->ids);
    free(groups->masks);
}

void nf_groups_append(nf_groups *groups, size_t mask_words, int64_t id, const nf_idset *cpus)
{
    uint64_t *mask = groups->masks + (size_t)groups->count * mask_words;
    for (size_t i = 0; i < mask_words; i++)
        mask[i] = htole64(cpus->words[i]);
    groups->ids[groups->count++] = id;
}

void nf_groups_restrict(nf_groups *groups, size_t mask_words, const nf_idset *cpus)
{
    for (size_t i = 0; i < (size_t)groups->count * mask_words; i++)
        groups->masks[i] &= htole64(cpus->words[i % mask_words]);
}
