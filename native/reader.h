/* Typed reads of the files and folders of sysfs. All the scanner's I/O is here. */
#pragma once

#include "idset.h"
#include "scan.h"

enum { NF_MAX_FILE_SIZE = 65536 }; /* over twice the longest list of NF_MAX_CPUS ids */

/* Absence is ordinary: kernels differ, and hotplug removes files at any moment. NF_FAILED has filled the error. */
typedef enum { NF_FOUND, NF_ABSENT, NF_FAILED } nf_outcome;

/* Reads below one open folder, which spares the kernel most of each path's lookup. */
typedef struct {
    int fd;
    const char *folder; /* relative to sysfs, for errors */
    char *buffer;       /* NF_MAX_FILE_SIZE + 1 bytes */
    nf_error *error;
} nf_reader;

typedef struct {
    char text[96];
} nf_path;

/* ("cpu", 3, "/online") gives "cpu3/online". With printf, naming files would cost more than parsing them. */
nf_path nf_path_of(const char *before, int64_t number, const char *after);

/* Both fill the error, and return NF_FAILED. */
__attribute__((format(printf, 3, 4))) nf_outcome nf_fail(const nf_reader *, const char *path, const char *cause, ...);
nf_outcome nf_fail_errno(const nf_reader *, const char *path, int number);

nf_outcome nf_open(const nf_reader *root, const char *folder, nf_reader *opened);
void nf_close(const nf_reader *);
nf_outcome nf_exists(const nf_reader *, const char *path);

/* An empty file says nothing, so these take it for absent. They leave their result alone when the file is absent. */
nf_outcome nf_read_list(const nf_reader *, const char *path, int limit, nf_idset *ids);
nf_outcome nf_read_map(const nf_reader *, const char *path, nf_idset *ids);
nf_outcome nf_read_integer(const nf_reader *, const char *path, int64_t least, int64_t *value);
nf_outcome nf_read_distances(const nf_reader *, const char *path, int64_t *row, int *count);
nf_outcome nf_read_memtotal(const nf_reader *, const char *path, int64_t *kib);

/* The ids of the entries "PREFIX<id>" in the reader's own folder. */
nf_outcome nf_list_ids(const nf_reader *, const char *prefix, int limit, nf_idset *ids);

/* The sizes of the entries "hugepages-<size>kB". `kib` has room for NF_MAX_PAGE_SIZES. */
nf_outcome nf_list_page_sizes(const nf_reader *, const char *path, int64_t *kib, int *count);
