/* Stores sets of CPUs as masks no wider than the machine needs. */
#include "groups.h"

#include <stdlib.h>

static uint8_t byte_of(const nf_idset *set, size_t index) { return (uint8_t)(set->words[index / 8] >> index % 8 * 8); }

bool nf_groups_allocate(nf_groups *groups, int capacity, size_t mask_size)
{
    groups->ids = malloc((size_t)capacity * sizeof *groups->ids);
    groups->masks = malloc((size_t)capacity * mask_size);
    return groups->ids && groups->masks;
}

void nf_groups_release(nf_groups *groups)
{
    free(groups->ids);
    free(groups->masks);
}

void nf_groups_append(nf_groups *groups, size_t mask_size, int64_t id, const nf_idset *cpus)
{
    uint8_t *mask = groups->masks + (size_t)groups->count * mask_size;
    for (size_t i = 0; i < mask_size; i++)
        mask[i] = byte_of(cpus, i);
    groups->ids[groups->count++] = id;
}

void nf_groups_restrict(nf_groups *groups, size_t mask_size, const nf_idset *cpus)
{
    for (size_t i = 0; i < (size_t)groups->count * mask_size; i++)
        groups->masks[i] &= byte_of(cpus, i % mask_size);
}
