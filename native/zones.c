/* Reads devices/system/node: each zone's CPUs, memory, hugepages and distances. */
#include "zones.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "groups.h"

enum { LOCAL_DISTANCE = 10 };

typedef struct {
    nf_idset online, possible;
    nf_idset scanned; /* online, and with a folder */
} zone_ids;

static bool out_of_memory(const nf_reader *reader)
{
    nf_fail_errno(reader, ".", ENOMEM);
    return false;
}

static bool allocate_zones(const nf_reader *reader, int count, nf_hardware *hardware)
{
    hardware->zones = calloc((size_t)count, sizeof *hardware->zones);
    return (hardware->zones && nf_groups_allocate(&hardware->zone_cpus, count, hardware->mask_words)) ||
           out_of_memory(reader);
}

static bool read_zone_ids(const nf_reader *reader, zone_ids *ids)
{
    if (nf_list_ids(reader, "node", NF_MAX_ZONES, &ids->scanned) == NF_FAILED)
        return false;
    ids->online = ids->scanned;
    if (nf_read_list(reader, "online", NF_MAX_ZONES, &ids->online) == NF_FAILED ||
        nf_read_list(reader, "possible", NF_MAX_ZONES, &ids->possible) == NF_FAILED)
        return false;
    nf_idset online = ids->online;
    nf_idset_take(&ids->scanned, &online);
    return true;
}

static bool read_hugepages(const nf_reader *reader, const char *folder, nf_zone *zone)
{
    int64_t sizes[NF_MAX_PAGE_SIZES];
    int count;
    if (nf_list_page_sizes(reader, folder, sizes, &count) == NF_FAILED)
        return false;
    char prefix[NF_PATH_SIZE];
    snprintf(prefix, sizeof prefix, "%s/hugepages-", folder);
    for (int i = 0; i < count; i++) {
        nf_pages pages = {.size_kib = sizes[i]};
        nf_path path = nf_path_of(prefix, sizes[i], "kB/nr_hugepages");
        nf_outcome outcome = nf_read_integer(reader, path.text, 0, &pages.count);
        if (outcome == NF_FAILED)
            return false;
        if (outcome == NF_FOUND)
            zone->hugepages[zone->page_size_count++] = pages;
    }
    return true;
}

/* A row has no ids. Its columns are the online zones or, on some machines, the possible ones: its length tells. */
static bool read_distances(const nf_reader *reader, int id, const zone_ids *ids, nf_zone *zone)
{
    int64_t row[NF_MAX_ZONES];
    int length = 0;
    if (nf_read_distances(reader, nf_path_of("node", id, "/distance").text, row, &length) == NF_FAILED)
        return false;
    const nf_idset *columns = length == nf_idset_count(&ids->online) ? &ids->online : &ids->possible;
    if (length != nf_idset_count(columns))
        return true;
    int column = 0, kept = 0;
    NF_EACH(other, columns) {
        if (nf_idset_has(&ids->scanned, other))
            row[kept++] = row[column];
        column++;
    }
    if (kept != nf_idset_count(&ids->scanned))
        return true;
    if (!(zone->distances = malloc((size_t)kept * sizeof *row)))
        return out_of_memory(reader);
    for (int i = 0; i < kept; i++)
        zone->distances[i] = row[i];
    return true;
}

static bool read_zone_cpus(const nf_reader *reader, int id, nf_idset *cpus)
{
    nf_outcome outcome = nf_read_list(reader, nf_path_of("node", id, "/cpulist").text, NF_MAX_CPUS, cpus);
    if (outcome == NF_ABSENT)
        outcome = nf_read_map(reader, nf_path_of("node", id, "/cpumap").text, cpus);
    return outcome != NF_FAILED;
}

static bool read_numa_zones(const nf_reader *reader, const zone_ids *ids, nf_idset *cpus, nf_hardware *hardware)
{
    if (!allocate_zones(reader, nf_idset_count(&ids->scanned), hardware))
        return false;
    nf_idset unclaimed = *cpus;
    NF_EACH(id, &ids->scanned) {
        nf_zone *zone = &hardware->zones[hardware->zone_cpus.count];
        nf_idset members = {0};
        if (!read_zone_cpus(reader, id, &members))
            return false;
        nf_idset_take(&members, &unclaimed); /* emulated zones repeat CPUs, which must be counted once */
        nf_groups_append(&hardware->zone_cpus, hardware->mask_words, id, &members);
        if (nf_read_memtotal(reader, nf_path_of("node", id, "/meminfo").text, &zone->memory_kib) == NF_FAILED ||
            !read_hugepages(reader, nf_path_of("node", id, "/hugepages").text, zone) ||
            !read_distances(reader, id, ids, zone))
            return false;
    }
    nf_idset_take(&unclaimed, cpus);
    return true;
}

static bool read_whole_machine(const nf_reader *root, const nf_idset *cpus, nf_hardware *hardware)
{
    if (!allocate_zones(root, 1, hardware))
        return false;
    nf_groups_append(&hardware->zone_cpus, hardware->mask_words, 0, cpus);
    nf_zone *zone = hardware->zones;
    if (!(zone->distances = malloc(sizeof *zone->distances)))
        return out_of_memory(root);
    zone->distances[0] = LOCAL_DISTANCE;
    return read_hugepages(root, "kernel/mm/hugepages", zone);
}

bool nf_read_zones(const nf_reader *root, nf_idset *cpus, nf_hardware *hardware)
{
    nf_reader reader;
    zone_ids ids = {0};
    nf_outcome outcome = nf_open(root, "devices/system/node", &reader);
    bool ok = outcome == NF_FOUND ? read_zone_ids(&reader, &ids) : outcome == NF_ABSENT;
    if (ok) {
        hardware->numa = nf_idset_count(&ids.scanned) > 0;
        ok = hardware->numa ? read_numa_zones(&reader, &ids, cpus, hardware) : read_whole_machine(root, cpus, hardware);
    }
    nf_close(&reader);
    return ok;
}
