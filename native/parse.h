/* The text formats of sysfs. Pure: each parser reads only the bytes it is given, and returns false for bad text. */
#pragma once

#include <stddef.h>

#include "idset.h"

/* Needs no terminator. Trailing white space and NULs, which some kernels emit, are ignored. */
typedef struct {
    const char *at;
    size_t size;
} nf_text;

/* Whether nothing is left once those are ignored. */
bool nf_is_blank(nf_text text);

/* "0-3,8", or nothing. Ids are below `limit`, which is at most NF_MAX_CPUS. */
bool nf_parse_list(nf_text text, int limit, nf_idset *ids);

/* "0000,00ff00ff": words of 32 bits, the highest first. */
bool nf_parse_map(nf_text text, nf_idset *ids);

/* "42" or "-1". Like every number here it has at most 18 digits, so it cannot overflow. */
bool nf_parse_integer(nf_text text, int64_t *value);

/* "10 21". `row` has room for NF_MAX_ZONES values. */
bool nf_parse_distances(nf_text text, int64_t *row, int *count);

/* The first "MemTotal:   1024 kB" of a meminfo file. */
bool nf_parse_memtotal(nf_text text, int64_t *kib);

/* The number in a name such as "node12" or "hugepages-2048kB". It has no leading zero, so no two names share one. */
bool nf_parse_name(nf_text text, const char *prefix, const char *suffix, int64_t *number);
