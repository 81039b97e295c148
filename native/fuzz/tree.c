/* Damages a small sysfs tree, scans it, checks what must hold of any result, and repairs the tree. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../scan.h"
#include "fuzz.h"

#define CPU "devices/system/cpu/"
#define NODE "devices/system/node/"

typedef struct {
    const char *path, *text;
} file;

/* CPU 0 has the usual files, CPU 2 only masks and newer names, and CPU 64 nothing at all. */
static const file FILES[] = {
    {CPU "online", "0-3,64\n"},
    {CPU "cpu0/topology/thread_siblings_list", "0-1\n"},
    {CPU "cpu0/topology/core_siblings_list", "0-1\n"},
    {CPU "cpu0/topology/physical_package_id", "0\n"},
    {CPU "cpu0/cache/index3/level", "3\n"},
    {CPU "cpu0/cache/index3/id", "1\n"},
    {CPU "cpu0/cache/index3/shared_cpu_list", "0-1\n"},
    {CPU "cpu1/online", "1\n"},
    {CPU "cpu2/online", "1\n"},
    {CPU "cpu2/topology/core_cpus", "00000000,0000000c\n"},
    {CPU "cpu2/topology/package_cpus", "1,00000000,0000000c\n"},
    {CPU "cpu2/cache/index0/level", "1\n"},
    {CPU "cpu2/cache/index1/level", "3\n"},
    {CPU "cpu2/cache/index1/shared_cpu_map", "c\n"},
    {CPU "cpu3/online", "0\n"},
    {CPU "cpu64/online", "1\n"},
    {NODE "online", "0,72\n"},
    {NODE "possible", "0-1,72\n"},
    {NODE "node0/cpulist", "0-1\n"},
    {NODE "node0/meminfo", "Node 0 MemTotal:  1024 kB\n"},
    {NODE "node0/distance", "10 21\n"},
    {NODE "node0/hugepages/hugepages-2048kB/nr_hugepages", "4\n"},
    {NODE "node72/cpumap", "1,00000000,0000000c\n"},
    {NODE "node72/distance", "21 30 10\n"},
    {"kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", "4\n"},
};

/* Runs of folders to add: each straddles a limit. */
static const struct {
    const char *format;
    long long first;
    int most;
} EXTRAS[] = {
    {CPU "cpu%lld", NF_MAX_CPUS - 2, 3},
    {NODE "node%lld", NF_MAX_ZONES - 2, 3},
    {NODE "node0/hugepages/hugepages-%lldkB", 999999999999999900, NF_MAX_PAGE_SIZES + 4},
};

static void put(const char *path, nf_text text)
{
    unlink(path); /* a new file is quicker than a truncated one, which some file systems flush */
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(fd >= 0 && write(fd, text.at, text.size) == (ssize_t)text.size);
    close(fd);
}

static void restore(const file *entry) { put(entry->path, (nf_text){entry->text, strlen(entry->text)}); }

void plant_tree(void)
{
    for (const file *entry = FILES; entry < FILES + COUNT(FILES); entry++) {
        char folder[NF_PATH_SIZE];
        for (const char *slash = entry->path; (slash = strchr(slash + 1, '/'));) {
            snprintf(folder, sizeof folder, "%.*s", (int)(slash - entry->path), entry->path);
            mkdir(folder, 0700);
        }
        restore(entry);
    }
}

static void spoil(uint64_t *random, const file *entry)
{
    size_t how = pick(random, 16);
    remove(entry->path);
    if (how == 0) {
        mkdir(entry->path, 0700);
    } else if (how == 1) {
        mkfifo(entry->path, 0600);
    } else if (how >= 7) {
        nf_text text = damage(random, pick(random, 4) ? entry->text : FILES[pick(random, COUNT(FILES))].text);
        put(entry->path, text);
        free((void *)text.at);
    }
}

static void set_extras(size_t kind, size_t count, bool present)
{
    for (size_t i = 0; i < count; i++) {
        char path[NF_PATH_SIZE];
        snprintf(path, sizeof path, EXTRAS[kind].format, EXTRAS[kind].first + (long long)i);
        REQUIRE((present ? mkdir(path, 0700) : rmdir(path)) == 0);
    }
}

/* One word of the groups' union. No two groups may overlap. */
static uint64_t covered(const nf_hardware *hardware, const nf_groups *groups, size_t word)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < (size_t)groups->count; i++) {
        uint64_t cpus = groups->masks[i * hardware->mask_words + word];
        REQUIRE(!(seen & cpus));
        seen |= cpus;
    }
    return seen;
}

static void check(const nf_hardware *hardware)
{
    REQUIRE(hardware->zone_cpus.count > 0 && hardware->cores.count > 0);
    for (size_t word = 0; word < hardware->mask_words; word++) {
        uint64_t cpus = covered(hardware, &hardware->zone_cpus, word);
        REQUIRE(covered(hardware, &hardware->cores, word) == cpus);
        REQUIRE(covered(hardware, &hardware->sockets, word) == cpus);
        REQUIRE(!(covered(hardware, &hardware->caches, word) & ~cpus));
    }
    for (int i = 0; i < hardware->zone_cpus.count; i++) {
        const nf_zone *zone = &hardware->zones[i];
        REQUIRE(zone->memory_kib >= 0 && zone->page_size_count <= NF_MAX_PAGE_SIZES);
        for (int other = 0; zone->distances && other < hardware->zone_cpus.count; other++)
            REQUIRE(zone->distances[other] >= 0);
    }
}

static int open_files(void)
{
    int count = 0;
    for (int fd = 0; fd < 16; fd++) /* a new file gets the lowest free number */
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static bool scan_and_check(void)
{
    nf_hardware hardware;
    nf_error error;
    int before = open_files();
    bool ok = nf_scan(".", &hardware, &error);
    if (ok)
        check(&hardware);
    else
        REQUIRE(strlen(error.path) && (error.number || strlen(error.cause)));
    nf_release(&hardware);
    REQUIRE(open_files() == before);
    return ok;
}

bool fuzz_scan(uint64_t *random)
{
    const file *spoiled[4];
    size_t count = 1 + pick(random, COUNT(spoiled));
    for (size_t i = 0; i < count; i++)
        spoil(random, spoiled[i] = &FILES[pick(random, COUNT(FILES))]);
    size_t kind = pick(random, COUNT(EXTRAS));
    size_t extras = pick(random, 8) ? 0 : 1 + pick(random, (size_t)EXTRAS[kind].most);
    set_extras(kind, extras, true);
    bool hidden = !pick(random, 8) && !rename(NODE, "hidden"); /* a kernel without NUMA */

    bool ok = scan_and_check();

    REQUIRE(!hidden || !rename("hidden", NODE));
    set_extras(kind, extras, false);
    for (size_t i = 0; i < count; i++) {
        rmdir(spoiled[i]->path);
        restore(spoiled[i]);
    }
    return ok;
}
