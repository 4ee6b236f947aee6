/* --eval: the raw tensor files of a folder or a pattern, in the order that `bittrue eval` takes them. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

#define DIGITS "0123456789"

/* What lies beside samples without being one, in lower case and each with a '|' after it. */
static const char companions[] =
    ".*|__macosx*|readme|licence|license|notice|labels|labels.npy|"
    "*.txt|*.csv|*.tsv|*.json|*.xml|*.md|*.toml|*.yaml|*.yml|*.db|*.ini|*.py|"
    /* What operating systems, file servers and editors leave in folders. */
    "~$*|*~|__pycache__|icon|icon\r|icon_|icon\xef\x80\x8d|lost+found|$recycle.bin|system volume information|"
    "@eadir|@recycle|@recently-snapshot|#recycle|#snapshot|*@synoeastream|*@synoresource|"
    "*zone.identifier|*zone.identifier:$data|"
#define STREAMS(colon)                                                                                       \
    "*" colon "encryptable|*" colon "encryptable:$data|*" colon "afp_*|*" colon "com.apple.*|*" colon        \
    "com.dropbox.*|"
    STREAMS(":") STREAMS("\xef\x80\xba") STREAMS("\xef\x80\xa2");

/* Up to the pattern's next '|'. A '*' stands for any text. */
static bool matches(const char *wanted, const char *name) {
    for (; *wanted != '*'; wanted++, name++) {
        if (*wanted == '|') return !*name;
        if (tolower((unsigned char)*name) != (unsigned char)*wanted) return false;
    }
    do {
        if (matches(wanted + 1, name)) return true;
    } while (*name++);
    return false;
}

static bool is_companion(const char *name) {
    for (const char *wanted = companions; *wanted; wanted = strchr(wanted, '|') + 1)
        if (matches(wanted, name)) return true;
    return false;
}

/* Puts 2 before 10. */
static int by_number(const void *first, const void *second) {
    const char *a = *(const char *const *)first;
    const char *b = *(const char *const *)second;
    while (*a && *b) {
        bool number_a = strspn(a, DIGITS);
        bool number_b = strspn(b, DIGITS);
        if (number_a != number_b) return number_b - number_a;
        if (number_a) {
            unsigned long long x = strtoull(a, (char **)&a, 10);
            unsigned long long y = strtoull(b, (char **)&b, 10);
            if (x != y) return x < y ? -1 : 1;
        } else if (*a++ != *b++) {
            return (unsigned char)a[-1] - (unsigned char)b[-1];
        }
    }
    return *a || *b ? !*b - !*a : strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* File names with a number in them: `before`, at least `width` digits, and `after`. */
typedef struct {
    const char *before, *after;
    int before_length, width;
} pattern;

static char *name_of(const pattern *p, long number) {
    return text("%.*s%0*ld%s", p->before_length, p->before, p->width, number, p->after);
}

/* The number in `name`, or -1 if it does not fit the pattern. */
static long number_of(const pattern *p, const char *name) {
    if (strncmp(name, p->before, (size_t)p->before_length)) return -1;
    long number = strtol(name + p->before_length, NULL, 10);
    char *expected = name_of(p, number);
    if (strcmp(expected, name)) number = -1;
    free(expected);
    return number;
}

static bool parse_pattern(const char *name, pattern *p) {
    const char *field = strchr(name, '%');
    if (!field) return false;
    int width = field[1] == '0' && strspn(field + 2, DIGITS) == 1 ? field[2] - '0' : 0;
    const char *letter = field + (width ? 3 : 1);
    *p = (pattern){.before = name, .after = letter + 1, .before_length = (int)(field - name), .width = width};
    return *letter == 'd';
}

static strings names_in(const char *folder, const pattern *wanted) {
    strings all = {0}, names = {0};
    if (!list_folder(folder, &all))
        fail("%s: %s. Give a folder of raw tensors, or a pattern.", folder, strerror(errno));
    for (size_t i = 0; i < all.count; i++)
        if (wanted ? number_of(wanted, all.items[i]) >= 0 : !is_companion(all.items[i]))
            append(&names, all.items[i]);
        else
            free(all.items[i]);
    free(all.items);
    if (names.count) qsort(names.items, names.count, sizeof *names.items, by_number);
    return names;
}

/* A gap in a run of numbers is a missing sample. Numbers that are mostly gaps are only names. */
static void refuse_gaps(const char *folder, strings names, const pattern *p, size_t limit) {
    for (size_t i = 0; i < names.count; i++)
        if (number_of(p, names.items[i]) < 0) return;
    long first = number_of(p, names.items[0]);
    if ((size_t)(number_of(p, names.items[names.count - 1]) - first) >= 2 * names.count - 1) return;
    for (size_t i = 0; i < names.count && i < limit; i++)
        if (number_of(p, names.items[i]) != first + (long)i)
            fail("%s/%s is missing from a run of numbered files. Copy it again.", folder,
                 name_of(p, first + (long)i));
}

strings list_samples(const char *source, size_t limit) {
    const char *slash = NULL;
    for (const char *c = source; (c = strpbrk(c, SEPARATORS)); c++) slash = c;
    const char *name = slash ? slash + 1 : source;
    pattern p;
    bool is_pattern = !facts_of(source).exists && parse_pattern(name, &p);
    char *folder = is_pattern ? text("%.*s", slash ? (int)(slash - source) : 1, slash ? source : ".")
                              : text("%s", source);
    strings samples = names_in(folder, is_pattern ? &p : NULL);
    if (!samples.count) fail("%s: there are no samples. Check the path.", source);
    if (!is_pattern) {
        size_t digits = strspn(samples.items[0], DIGITS);
        p = (pattern){.before = "", .after = samples.items[0] + digits, .width = (int)digits};
    }
    refuse_gaps(folder, samples, &p, limit);
    for (size_t i = 0; i < samples.count; i++) {
        char *file = samples.items[i];
        samples.items[i] = text("%s/%s", folder, file);
        free(file);
    }
    free(folder);
    return samples;
}
