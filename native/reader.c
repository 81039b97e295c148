/* Typed reads of the files and folders of sysfs. */
#define _POSIX_C_SOURCE 200809L
#include "reader.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "parse.h"

enum { SMALLEST_PAGE = 4096 };

static size_t append(nf_path *path, size_t at, const char *text)
{
    size_t size = strnlen(text, sizeof path->text - 1 - at);
    memcpy(path->text + at, text, size);
    path->text[at + size] = '\0';
    return at + size;
}

nf_path nf_path_of(const char *before, int64_t number, const char *after)
{
    char digits[sizeof "9223372036854775807"] = {0}, *first = &digits[sizeof digits - 1];
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    nf_path path;
    append(&path, append(&path, append(&path, 0, before), first), after);
    return path;
}

nf_outcome nf_fail_errno(const nf_reader *reader, const char *path, int number)
{
    *reader->error = (nf_error){.number = number};
    snprintf(reader->error->path, NF_PATH_SIZE, "%s/%s", reader->folder, path);
    return NF_FAILED;
}

nf_outcome nf_fail(const nf_reader *reader, const char *path, const char *cause, ...)
{
    nf_fail_errno(reader, path, 0);
    va_list arguments;
    va_start(arguments, cause);
    vsnprintf(reader->error->cause, NF_CAUSE_SIZE, cause, arguments);
    va_end(arguments);
    return NF_FAILED;
}

/* A file that hotplug removes while it is open gives ENODEV. */
static nf_outcome absent_or_failed(const nf_reader *reader, const char *path, int number)
{
    return number == ENOENT || number == ENODEV ? NF_ABSENT : nf_fail_errno(reader, path, number);
}

nf_outcome nf_open(const nf_reader *root, const char *folder, nf_reader *opened)
{
    *opened = *root;
    opened->folder = folder;
    opened->fd = openat(root->fd, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return opened->fd < 0 ? absent_or_failed(root, folder, errno) : NF_FOUND;
}

void nf_close(const nf_reader *reader)
{
    if (reader->fd >= 0)
        close(reader->fd);
}

nf_outcome nf_exists(const nf_reader *reader, const char *path)
{
    struct stat status;
    return fstatat(reader->fd, path, &status, 0) ? absent_or_failed(reader, path, errno) : NF_FOUND;
}

static nf_outcome read_text(const nf_reader *reader, const char *path, nf_text *text)
{
    int fd = openat(reader->fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a stray pipe must not hang the agent */
    if (fd < 0)
        return absent_or_failed(reader, path, errno);
    size_t size = 0;
    ssize_t got;
    do { /* sysfs hands out a page per call, so a shorter read is the end and needs no further call to confirm it */
        got = read(fd, reader->buffer + size, NF_MAX_FILE_SIZE + 1 - size);
        size += got > 0 ? (size_t)got : 0;
    } while (got < 0 ? errno == EINTR : got >= SMALLEST_PAGE && size <= NF_MAX_FILE_SIZE);
    int number = errno;
    close(fd);
    if (got < 0)
        return absent_or_failed(reader, path, number);
    if (size > NF_MAX_FILE_SIZE)
        return nf_fail(reader, path, "longer than %d bytes", NF_MAX_FILE_SIZE);
    *text = (nf_text){reader->buffer, size};
    return nf_is_blank(*text) ? NF_ABSENT : NF_FOUND;
}

nf_outcome nf_read_list(const nf_reader *reader, const char *path, int limit, nf_idset *ids)
{
    nf_text text;
    nf_outcome outcome = read_text(reader, path, &text);
    if (outcome == NF_FOUND && !nf_parse_list(text, limit, ids))
        return nf_fail(reader, path, "not a list of ids below %d, such as 0-3,8", limit);
    return outcome;
}

nf_outcome nf_read_map(const nf_reader *reader, const char *path, nf_idset *ids)
{
    nf_text text;
    nf_outcome outcome = read_text(reader, path, &text);
    if (outcome == NF_FOUND && !nf_parse_map(text, ids))
        return nf_fail(reader, path, "not a mask of ids below %d, such as 00ff,0000ff00", NF_MAX_CPUS);
    return outcome;
}

nf_outcome nf_read_integer(const nf_reader *reader, const char *path, int64_t least, int64_t *value)
{
    nf_text text;
    nf_outcome outcome = read_text(reader, path, &text);
    if (outcome == NF_FOUND && !(nf_parse_integer(text, value) && *value >= least))
        return nf_fail(reader, path, "not a whole number from %lld up", (long long)least);
    return outcome;
}

nf_outcome nf_read_distances(const nf_reader *reader, const char *path, int64_t *row, int *count)
{
    nf_text text;
    nf_outcome outcome = read_text(reader, path, &text);
    if (outcome == NF_FOUND && !nf_parse_distances(text, row, count))
        return nf_fail(reader, path, "not a row of up to %d distances, such as 10 21", NF_MAX_ZONES);
    return outcome;
}

nf_outcome nf_read_memtotal(const nf_reader *reader, const char *path, int64_t *kib)
{
    nf_text text;
    nf_outcome outcome = read_text(reader, path, &text);
    if (outcome == NF_FOUND && !nf_parse_memtotal(text, kib))
        return nf_fail(reader, path, "no MemTotal in kB");
    return outcome;
}

static nf_outcome open_listing(const nf_reader *reader, const char *path, DIR **listing)
{
    int fd = openat(reader->fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return absent_or_failed(reader, path, errno);
    if ((*listing = fdopendir(fd)))
        return NF_FOUND;
    int number = errno;
    close(fd);
    return nf_fail_errno(reader, path, number);
}

/* Finds the next entry "PREFIX<number>SUFFIX". At the end it returns false, with errno 0 unless the listing broke. */
static bool next_number(DIR *listing, const char *prefix, const char *suffix, int64_t *number)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry)
            return false;
        if (nf_parse_name((nf_text){entry->d_name, strlen(entry->d_name)}, prefix, suffix, number))
            return true;
    }
}

static nf_outcome close_listing(const nf_reader *reader, const char *path, DIR *listing, nf_outcome outcome)
{
    if (outcome == NF_FOUND && errno)
        outcome = absent_or_failed(reader, path, errno);
    closedir(listing);
    return outcome;
}

nf_outcome nf_list_ids(const nf_reader *reader, const char *prefix, int limit, nf_idset *ids)
{
    DIR *listing = NULL;
    *ids = (nf_idset){0};
    nf_outcome outcome = open_listing(reader, ".", &listing);
    if (outcome != NF_FOUND)
        return outcome;
    for (int64_t id; outcome == NF_FOUND && next_number(listing, prefix, "", &id);) {
        if (id < limit)
            nf_idset_add(ids, (int)id);
        else
            outcome = nf_fail(reader, ".", "%s%lld is beyond the highest id, %d", prefix, (long long)id, limit - 1);
    }
    return close_listing(reader, ".", listing, outcome);
}

nf_outcome nf_list_page_sizes(const nf_reader *reader, const char *path, int64_t *kib, int *count)
{
    DIR *listing = NULL;
    *count = 0;
    nf_outcome outcome = open_listing(reader, path, &listing);
    if (outcome != NF_FOUND)
        return outcome;
    for (int64_t size; outcome == NF_FOUND && next_number(listing, "hugepages-", "kB", &size);) {
        if (*count < NF_MAX_PAGE_SIZES)
            kib[(*count)++] = size;
        else
            outcome = nf_fail(reader, path, "more than %d page sizes", NF_MAX_PAGE_SIZES);
    }
    return close_listing(reader, path, listing, outcome);
}
