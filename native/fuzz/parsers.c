/* Gives one damaged text to every parser. */
#include "fuzz.h"

static const char *const SAMPLES[] = {
    "0-3,8\n", "0-8191", "7", "-1\n", "00ff,0000ff00\n", "10 21 32\n", "Node 0 MemTotal:  1024 kB\n", "hugepages-64kB",
};

int fuzz_parsers(uint64_t *random)
{
    nf_text text = damage(random, SAMPLES[pick(random, COUNT(SAMPLES))]);
    nf_idset ids;
    int64_t number, row[NF_MAX_ZONES];
    int count;
    int accepted = nf_parse_list(text, NF_MAX_CPUS, &ids) + nf_parse_map(text, &ids) + nf_parse_integer(text, &number) +
                   nf_parse_distances(text, row, &count) + nf_parse_memtotal(text, &number) +
                   nf_parse_name(text, "hugepages-", "kB", &number);
    if (nf_parse_list(text, NF_MAX_ZONES, &ids))
        REQUIRE(nf_idset_last(&ids) < NF_MAX_ZONES);
    free((void *)text.at);
    return accepted;
}
