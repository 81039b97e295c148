/* The scanner's interface: one call reads a machine's topology from sysfs. It keeps no state between calls. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NF_MAX_PAGE_SIZES = 32, NF_PATH_SIZE = 160, NF_CAUSE_SIZE = 128 };

typedef struct {
    char path[NF_PATH_SIZE];   /* relative to sysfs */
    char cause[NF_CAUSE_SIZE]; /* empty when `number` tells it */
    int number;                /* an errno value, or 0 */
} nf_error;

typedef struct {
    int64_t size_kib;
    int64_t count;
} nf_pages;

typedef struct {
    int64_t memory_kib;
    int page_size_count;
    nf_pages hugepages[NF_MAX_PAGE_SIZES]; /* in no order */
    int64_t *distances;                    /* to each zone of the scan, in the scan's order; NULL when unknown */
} nf_zone;

/* Disjoint sets of CPUs. */
typedef struct {
    int count;
    int64_t *ids;    /* -1 where the kernel gives none */
    uint64_t *masks; /* `mask_words` words each, little-endian on any architecture */
} nf_groups;

typedef struct {
    bool numa; /* if false there is one zone, whose memory sysfs does not tell */
    size_t mask_words;
    nf_groups zone_cpus;              /* by id */
    nf_zone *zones;                   /* in step with `zone_cpus` */
    nf_groups cores, sockets, caches; /* by lowest CPU; several sockets may have the same id */
} nf_hardware;

/* Fills `hardware`, or returns false and fills `error`. Call nf_release afterwards in either case. */
bool nf_scan(const char *sysfs, nf_hardware *hardware, nf_error *error);

void nf_release(nf_hardware *hardware);
