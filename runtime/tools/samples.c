/* --eval: the raw tensor files of a folder or a pattern, in the order that `bittrue eval` takes them. */
#include <dirent.h>
#include <errno.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "tool.h"

#define DIGITS "0123456789"

/* What lies beside samples without being one. */
static const char companions[] =
    "^(\\..*|__MACOSX.*|readme|licen[cs]e|notice|labels(\\.npy)?|"
    ".*\\.(txt|csv|tsv|json|xml|md|toml|ya?ml|db|ini|py)|"
    /* What operating systems, file servers and editors leave in folders. */
    "~\\$.*|.*~|__pycache__|Icon(\r|_|\xef\x80\x8d)?|lost\\+found|\\$RECYCLE\\.BIN|System Volume Information|"
    "@eaDir|@Recycle|@Recently-Snapshot|#recycle|#snapshot|.*@Syno(EAStream|Resource)|"
    ".*(Zone\\.Identifier|(:|\xef\x80\xba|\xef\x80\xa2)(encryptable|AFP_.*|com\\.(apple|dropbox)\\..*))"
    "(:\\$DATA)?)$";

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
    DIR *directory = opendir(folder);
    if (!directory) fail("%s: %s. Give a folder of raw tensors, or a pattern.", folder, strerror(errno));
    regex_t other;
    if (regcomp(&other, companions, REG_EXTENDED | REG_ICASE | REG_NOSUB)) fail("out of memory.");
    strings names = {0};
    for (struct dirent *entry; (entry = readdir(directory));)
        if (wanted ? number_of(wanted, entry->d_name) >= 0 : regexec(&other, entry->d_name, 0, NULL, 0) != 0)
            append(&names, text("%s", entry->d_name));
    regfree(&other);
    closedir(directory);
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
    const char *slash = strrchr(source, '/');
    const char *name = slash ? slash + 1 : source;
    struct stat status;
    pattern p;
    bool is_pattern = stat(source, &status) && parse_pattern(name, &p);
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
