/* Edits good text into the kinds of bad text that break parsers: cut short, overlong, and just beyond a limit. */
#include <string.h>

#include "fuzz.h"

enum { MAX_SIZE = 70000 }; /* above what the scanner reads */

static const char *const SCRAPS[] = {
    ",", "-", " ", "\n", "0", "1", "3", "f", ",0", " 10", ",00000000", "ffffffff", "63", "64", "1023", "1024", "8191",
    "8192", "-8191", "-8192", "2147483648", "999999999999999999", "9223372036854775808", "MemTotal:", " kB",
};
static const size_t REPEATS[] = {8, 18, 254, 255, 256, 1021, 1022, 1023, 1024, 33000};

size_t pick(uint64_t *random, size_t bound)
{
    *random = *random * 6364136223846793005u + 1442695040888963407u; /* Knuth's generator; the high bits are good */
    return (size_t)(*random >> 33) % bound;
}

static size_t insert(char *text, size_t size, size_t at, const char *scrap, size_t times)
{
    size_t length = strlen(scrap), added = length * times;
    if (size + added > MAX_SIZE)
        return size;
    memmove(text + at + added, text + at, size - at);
    for (size_t i = 0; i < added; i++)
        text[at + i] = scrap[i % length];
    return size + added;
}

static size_t edit(uint64_t *random, char *text, size_t size)
{
    size_t at = pick(random, 3) ? pick(random, size + 1) : size;
    switch (pick(random, 6)) {
    case 0:
        return at;
    case 1:
        memmove(text, text + at, size - at);
        return size - at;
    case 2:
        if (at < size)
            text[at] = (char)(pick(random, 4) ? pick(random, 256) : 0);
        return size;
    default: {
        size_t times = pick(random, 16) ? 1 : REPEATS[pick(random, COUNT(REPEATS))];
        return insert(text, size, at, SCRAPS[pick(random, COUNT(SCRAPS))], times);
    }
    }
}

nf_text damage(uint64_t *random, const char *sample)
{
    static char text[MAX_SIZE];
    size_t size = insert(text, 0, 0, sample, 1);
    for (size_t edits = 1 + pick(random, 3); edits; edits--)
        size = edit(random, text, size);
    char *exact = malloc(size);
    REQUIRE(exact);
    return (nf_text){memcpy(exact, text, size), size};
}
