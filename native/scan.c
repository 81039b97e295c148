/* The scan from start to end: the online CPUs, their zones, and then their cores, sockets and caches. */
#define _POSIX_C_SOURCE 200809L
#include "scan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "cpus.h"
#include "groups.h"
#include "zones.h"

static bool any_left(const nf_reader *reader, const nf_idset *cpus, const char *path, const char *cause)
{
    if (nf_idset_next(cpus, 0) >= 0)
        return true;
    nf_fail(reader, path, "%s", cause);
    return false;
}

static bool read_machine(const nf_reader *root, const nf_reader *cpu_folder, nf_hardware *hardware)
{
    nf_idset cpus;
    if (!nf_read_online_cpus(cpu_folder, &cpus) || !any_left(cpu_folder, &cpus, ".", "no CPU is online"))
        return false;
    hardware->mask_words = (size_t)nf_idset_last(&cpus) / 64 + 1;
    if (!nf_read_zones(root, &cpus, hardware) || !any_left(root, &cpus, "devices/system/node", "no zone has a CPU"))
        return false;
    if (!nf_group_cpus(cpu_folder, &cpus, hardware) || !any_left(cpu_folder, &cpus, ".", "no CPU is online"))
        return false;
    nf_groups_restrict(&hardware->zone_cpus, hardware->mask_words, &cpus);
    return true;
}

static bool read_sysfs(const nf_reader *root, nf_hardware *hardware)
{
    nf_reader cpu_folder;
    nf_outcome outcome = nf_open(root, "devices/system/cpu", &cpu_folder);
    if (outcome == NF_ABSENT)
        nf_fail(root, "devices/system/cpu", "missing, so this is not a sysfs; give the folder where /sys is mounted");
    bool ok = outcome == NF_FOUND && read_machine(root, &cpu_folder, hardware);
    nf_close(&cpu_folder);
    return ok;
}

bool nf_scan(const char *sysfs, nf_hardware *hardware, nf_error *error)
{
    *hardware = (nf_hardware){0};
    nf_reader root = {.fd = open(sysfs, O_RDONLY | O_DIRECTORY | O_CLOEXEC), .folder = ".", .error = error};
    bool ok = false;
    if (root.fd < 0 || !(root.buffer = malloc(NF_MAX_FILE_SIZE + 1)))
        nf_fail_errno(&root, ".", errno);
    else
        ok = read_sysfs(&root, hardware);
    free(root.buffer);
    nf_close(&root);
    return ok;
}

void nf_release(nf_hardware *hardware)
{
    for (int i = 0; i < hardware->zone_cpus.count; i++)
        free(hardware->zones[i].distances);
    free(hardware->zones);
    nf_groups_release(&hardware->zone_cpus);
    nf_groups_release(&hardware->cores);
    nf_groups_release(&hardware->sockets);
    nf_groups_release(&hardware->caches);
    *hardware = (nf_hardware){0};
}
