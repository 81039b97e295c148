/* The text formats of sysfs. */
#include "parse.h"

#include <string.h>

enum { MAX_DIGITS = 18, MAP_WORD_DIGITS = 8 };

static nf_text trimmed(nf_text text)
{
    while (text.size && memchr(" \t\n\0", text.at[text.size - 1], 4))
        text.size--;
    return text;
}

static void advance(nf_text *text, size_t count)
{
    text->at += count;
    text->size -= count;
}

static bool take(nf_text *text, const char *literal)
{
    size_t size = strlen(literal);
    if (text->size < size || memcmp(text->at, literal, size))
        return false;
    advance(text, size);
    return true;
}

static void skip_spaces(nf_text *text)
{
    while (take(text, " "))
        continue;
}

static bool take_number(nf_text *text, int64_t *value)
{
    int digits = 0;
    for (*value = 0; text->size && *text->at >= '0' && *text->at <= '9'; advance(text, 1)) {
        if (++digits > MAX_DIGITS)
            return false;
        *value = *value * 10 + (*text->at - '0');
    }
    return digits > 0;
}

static int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

static bool take_map_word(nf_text *text, uint64_t *word)
{
    int digits = 0;
    for (*word = 0; text->size && hex_value(*text->at) >= 0; advance(text, 1)) {
        if (++digits > MAP_WORD_DIGITS)
            return false;
        *word = *word << 4 | (uint64_t)hex_value(*text->at);
    }
    return digits > 0;
}

bool nf_is_blank(nf_text text)
{
    return !trimmed(text).size;
}

bool nf_parse_list(nf_text text, int limit, nf_idset *ids)
{
    *ids = (nf_idset){0};
    text = trimmed(text);
    if (!text.size)
        return true;
    do {
        int64_t first, last;
        if (!take_number(&text, &first))
            return false;
        last = first;
        if (take(&text, "-") && !take_number(&text, &last))
            return false;
        if (first > last || last >= limit)
            return false;
        nf_idset_add_range(ids, (int)first, (int)last);
    } while (take(&text, ","));
    return !text.size;
}

bool nf_parse_map(nf_text text, nf_idset *ids)
{
    *ids = (nf_idset){0};
    text = trimmed(text);
    size_t position = 0;
    for (size_t i = 0; i < text.size; i++)
        position += text.at[i] == ',';
    do {
        uint64_t word;
        if (!take_map_word(&text, &word))
            return false;
        if (word) { /* padding may reach beyond the limit */
            if (position >= NF_MAX_CPUS / 32)
                return false;
            ids->words[position / 2] |= word << position % 2 * 32;
        }
    } while (position-- && take(&text, ","));
    return !text.size;
}

bool nf_parse_integer(nf_text text, int64_t *value)
{
    text = trimmed(text);
    bool negative = take(&text, "-");
    if (!take_number(&text, value))
        return false;
    if (negative)
        *value = -*value;
    return !text.size;
}

bool nf_parse_distances(nf_text text, int64_t *row, int *count)
{
    text = trimmed(text);
    for (*count = 0; text.size; ++*count) {
        skip_spaces(&text); /* even before the first: the kernel puts one there when zone 0 is offline */
        if (*count == NF_MAX_ZONES || !take_number(&text, &row[*count]))
            return false;
    }
    return true;
}

bool nf_parse_memtotal(nf_text text, int64_t *kib)
{
    for (; text.size; advance(&text, 1)) {
        if (take(&text, "MemTotal:")) {
            skip_spaces(&text);
            return take_number(&text, kib) && take(&text, " kB");
        }
    }
    return false;
}

bool nf_parse_name(nf_text text, const char *prefix, const char *suffix, int64_t *number)
{
    if (!take(&text, prefix))
        return false;
    if (take(&text, "0"))
        *number = 0;
    else if (!take_number(&text, number))
        return false;
    return take(&text, suffix) && !text.size;
}
