/* Reads devices/system/cpu. Only the lowest CPU of each group is asked: its answer holds for its siblings. */
#include "cpus.h"

#include <errno.h>

#include "groups.h"

enum { USUAL_L3_INDEX = 3, MAX_CACHE_INDEXES = 16 };

/* Reads the group that `cpu` is in, and its id if it has one. */
typedef nf_outcome read_group(const nf_reader *reader, int cpu, nf_idset *members, int64_t *id);

/* The kernel has two names for each set of siblings, and writes each as a list and as a mask. */
typedef struct {
    const char *lists[2], *maps[2];
} sibling_files;

static const sibling_files CORE = {
    {"/topology/thread_siblings_list", "/topology/core_cpus_list"},
    {"/topology/thread_siblings", "/topology/core_cpus"},
};
static const sibling_files SOCKET = {
    {"/topology/core_siblings_list", "/topology/package_cpus_list"},
    {"/topology/core_siblings", "/topology/package_cpus"},
};

static nf_path cache_file(int cpu, int index, const char *name)
{
    return nf_path_of(nf_path_of("cpu", cpu, "/cache/index").text, index, name);
}

static nf_outcome check_online(const nf_reader *reader, int cpu)
{
    int64_t online;
    nf_outcome outcome = nf_read_integer(reader, nf_path_of("cpu", cpu, "/online").text, 0, &online);
    if (outcome == NF_ABSENT) /* a CPU that cannot be unplugged has no such file, or an empty one */
        return nf_exists(reader, nf_path_of("cpu", cpu, "").text);
    return outcome == NF_FOUND && !online ? NF_ABSENT : outcome;
}

bool nf_read_online_cpus(const nf_reader *reader, nf_idset *cpus)
{
    nf_outcome outcome = nf_read_list(reader, "online", NF_MAX_CPUS, cpus);
    if (outcome != NF_ABSENT)
        return outcome == NF_FOUND;
    if (nf_list_ids(reader, "cpu", NF_MAX_CPUS, cpus) == NF_FAILED)
        return false;
    NF_EACH(cpu, cpus) {
        if ((outcome = check_online(reader, cpu)) == NF_FAILED)
            return false;
        if (outcome == NF_ABSENT)
            nf_idset_remove(cpus, cpu);
    }
    return true;
}

static nf_outcome read_siblings(const nf_reader *reader, int cpu, const sibling_files *files, nf_idset *members)
{
    nf_outcome outcome = NF_ABSENT;
    for (int i = 0; i < 2 && outcome == NF_ABSENT; i++)
        outcome = nf_read_list(reader, nf_path_of("cpu", cpu, files->lists[i]).text, NF_MAX_CPUS, members);
    for (int i = 0; i < 2 && outcome == NF_ABSENT; i++)
        outcome = nf_read_map(reader, nf_path_of("cpu", cpu, files->maps[i]).text, members);
    return outcome;
}

static nf_outcome read_core(const nf_reader *reader, int cpu, nf_idset *members, int64_t *id)
{
    (void)id; /* core ids repeat across sockets, so they identify nothing */
    return read_siblings(reader, cpu, &CORE, members);
}

static nf_outcome read_socket(const nf_reader *reader, int cpu, nf_idset *members, int64_t *id)
{
    if (nf_read_integer(reader, nf_path_of("cpu", cpu, "/topology/physical_package_id").text, -1, id) == NF_FAILED)
        return NF_FAILED;
    return read_siblings(reader, cpu, &SOCKET, members);
}

static nf_outcome read_level(const nf_reader *reader, int cpu, int index, int64_t *level)
{
    return nf_read_integer(reader, cache_file(cpu, index, "/level").text, 0, level);
}

static nf_outcome find_l3(const nf_reader *reader, int cpu, int *index)
{
    int64_t level = 0;
    nf_outcome outcome = read_level(reader, cpu, *index = USUAL_L3_INDEX, &level);
    if (outcome == NF_FAILED || level == 3)
        return outcome;
    for (*index = 0; *index < MAX_CACHE_INDEXES; ++*index)
        if ((outcome = read_level(reader, cpu, *index, &level)) != NF_FOUND || level == 3)
            return outcome;
    return NF_ABSENT;
}

static nf_outcome read_cache(const nf_reader *reader, int cpu, nf_idset *members, int64_t *id)
{
    int index;
    nf_outcome outcome = find_l3(reader, cpu, &index);
    if (outcome != NF_FOUND)
        return outcome;
    if (nf_read_integer(reader, cache_file(cpu, index, "/id").text, -1, id) == NF_FAILED)
        return NF_FAILED;
    outcome = nf_read_list(reader, cache_file(cpu, index, "/shared_cpu_list").text, NF_MAX_CPUS, members);
    if (outcome == NF_ABSENT)
        outcome = nf_read_map(reader, cache_file(cpu, index, "/shared_cpu_map").text, members);
    return outcome;
}

/* Splits `cpus` into groups. An online CPU that tells of none forms its own, unless the group is `optional`. */
static bool split(const nf_reader *reader, nf_idset *cpus, read_group *read, bool optional, size_t mask_words,
                  nf_groups *groups)
{
    nf_idset left = *cpus;
    groups->count = 0;
    NF_EACH(cpu, &left) {
        nf_idset members = {0};
        int64_t id = -1;
        nf_outcome group = read(reader, cpu, &members, &id);
        nf_outcome online = group == NF_ABSENT ? check_online(reader, cpu) : group;
        if (online == NF_FAILED)
            return false;
        nf_idset_add(&members, cpu);
        nf_idset_take(&members, &left);
        if (online == NF_ABSENT)
            nf_idset_remove(cpus, cpu);
        else if (group == NF_FOUND || !optional)
            nf_groups_append(groups, mask_words, id, &members);
    }
    return true;
}

bool nf_group_cpus(const nf_reader *reader, nf_idset *cpus, nf_hardware *hardware)
{
    size_t size = hardware->mask_words;
    int count = nf_idset_count(cpus), before;
    if (!nf_groups_allocate(&hardware->cores, count, size) || !nf_groups_allocate(&hardware->sockets, count, size) ||
        !nf_groups_allocate(&hardware->caches, count, size)) {
        nf_fail_errno(reader, ".", ENOMEM);
        return false;
    }
    do { /* a CPU that vanishes may be in a group already, so start again without it */
        before = count;
        if (!split(reader, cpus, read_core, false, size, &hardware->cores) ||
            !split(reader, cpus, read_socket, false, size, &hardware->sockets) ||
            !split(reader, cpus, read_cache, true, size, &hardware->caches))
            return false;
    } while ((count = nf_idset_count(cpus)) < before);
    return true;
}
