/* --labels: one class number a line, as people and spreadsheets save it. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

#define PADDING " \t,;|\"'"

/* Cuts separators, quotes and no-break spaces from both ends. */
static char *trim(char *line) {
    for (char *space; (space = strstr(line, "\xc2\xa0"));) memset(space, ' ', 2);
    line += strspn(line, PADDING);
    for (char *end = line + strlen(line); end > line && strchr(PADDING, end[-1]);) *--end = 0;
    return line;
}

/* Reads 7, 007, 7.0 and numpy.savetxt's 7.0e+00. 7.000 is refused: it may mean seven thousand. */
static bool whole_number(const char *cell, int32_t *value) {
    char *end;
    double number = (double)strtol(cell, &end, 10);
    if (end == cell) return false;
    if ((*end == '.' || *end == ',') && (!strcmp(end + 1, "0") || !strcmp(end + 1, "00")))
        end += strlen(end);
    else if (strstr(end, "e+0") || strstr(end, "E+0"))
        number = strtod(cell, &end);
    if (*end || !(number > INT32_MIN && number < INT32_MAX)) return false;
    *value = (int32_t)number;
    return *value == number;
}

label *read_labels(const char *path, size_t samples, size_t needed) {
    bt_buffer file = read_file(path);
    char *next = file.data;
    if (strlen(next) != file.bytes) fail("%s: not UTF-8 text. Save it as UTF-8.", path);
    if (!strncmp(next, "\xef\xbb\xbf", 3)) next += 3;
    label *labels = resize(NULL, samples, sizeof *labels);
    size_t count = 0;
    size_t titles = 0;
    size_t title_line = 0;
    const char *title = NULL;
    for (size_t line = 1; *next; line++) {
        char *cell = next;
        char *end = next + strcspn(next, "\r\n");
        next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != 0);
        *end = 0;
        cell = trim(cell);
        if (!*cell || (cell[0] == '#' && strchr(" \t#", cell[1]))) continue;
        int32_t value;
        if (whole_number(cell, &value)) {
            if (count < samples) labels[count] = (label){.value = value, .line = line};
            count++;
        } else if (count) {
            fail("%s line %zu: '%.40s' is not a class number. Write one a line.", path, line, cell);
        } else {
            titles++;
            title = cell;
            title_line = line;
        }
    }
    /* Lines above the numbers are titles, unless the count shows that they stand for samples. */
    if (count != samples && !(needed < samples && needed <= count && count + titles != samples))
        fail("%s has %zu class numbers for %zu samples%s. Give one number a line for each, in order.", path,
             count, samples, title ? text(", and line %zu, '%.40s', is not one", title_line, title) : "");
    free(file.data);
    return labels;
}
