/* A set of CPU or zone ids, of fixed size. */
#include "idset.h"

static uint64_t bit(int id) { return UINT64_C(1) << id % 64; }

void nf_idset_add(nf_idset *set, int id) { set->words[id / 64] |= bit(id); }

void nf_idset_add_range(nf_idset *set, int first, int last)
{
    uint64_t from_first = ~(bit(first) - 1), to_last = bit(last) | (bit(last) - 1);
    for (int i = first / 64; i <= last / 64; i++, from_first = UINT64_MAX)
        set->words[i] |= i == last / 64 ? from_first & to_last : from_first;
}

void nf_idset_remove(nf_idset *set, int id) { set->words[id / 64] &= ~bit(id); }

bool nf_idset_has(const nf_idset *set, int id) { return set->words[id / 64] & bit(id); }

int nf_idset_count(const nf_idset *set)
{
    int count = 0;
    for (int i = 0; i < NF_SET_WORDS; i++)
        if (set->words[i]) /* most are empty, and baseline x86-64 has no instruction for this */
            count += __builtin_popcountll(set->words[i]);
    return count;
}

int nf_idset_next(const nf_idset *set, int from)
{
    uint64_t wanted = ~(bit(from) - 1);
    for (int i = from / 64; i < NF_SET_WORDS; i++, wanted = UINT64_MAX)
        if (set->words[i] & wanted)
            return i * 64 + __builtin_ctzll(set->words[i] & wanted);
    return -1;
}

int nf_idset_last(const nf_idset *set)
{
    for (int i = NF_SET_WORDS - 1; i >= 0; i--)
        if (set->words[i])
            return i * 64 + 63 - __builtin_clzll(set->words[i]);
    return -1;
}

void nf_idset_take(nf_idset *restrict wanted, nf_idset *restrict pool)
{
    for (int i = 0; i < NF_SET_WORDS; i++) {
        wanted->words[i] &= pool->words[i];
        pool->words[i] &= ~wanted->words[i];
    }
}
