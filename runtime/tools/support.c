/* Errors, memory, time and files. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

#define MAX_FILE_BYTES 0x7ffffff0u

static struct unfinished {
    FILE *file;
    const char *path;
    char *scratch; /* NULL when writing straight to a device or pipe */
} * unfinished;
static size_t unfinished_count;

void fail(const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout);
    fputs("error: ", stderr);
    put_printable(message, stderr);
    fputc('\n', stderr);
    fflush(stderr);
    for (size_t i = 0; i < unfinished_count; i++) {
        if (!unfinished[i].scratch) continue;
        if (unfinished[i].file) fclose(unfinished[i].file); /* Windows removes no open file */
        remove_file(unfinished[i].scratch);
    }
    _Exit(2);
}

void *resize(void *memory, size_t count, size_t size) {
    memory = size && count >= SIZE_MAX / size ? NULL : realloc(memory, count * size + 1);
    if (!memory) fail("out of memory. Free some, or use a smaller model.");
    return memory;
}

char *text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *result = resize(NULL, size, 1);
    va_start(arguments, format);
    vsnprintf(result, size, format, arguments);
    va_end(arguments);
    return result;
}

void append(strings *list, char *item) {
    bool full = !(list->count & (list->count - 1)); /* its capacity is a power of two */
    if (full) list->items = resize(list->items, list->count ? 2 * list->count : 1, sizeof *list->items);
    list->items[list->count++] = item;
}

void put_printable(const char *string, FILE *stream) {
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        bool c1_control = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        fputc(*c < ' ' || *c == 0x7f || c1_control ? '?' : *c, stream);
        c += c1_control;
    }
}

bt_buffer read_file(const char *path) {
    uint64_t bytes = facts_of(path).bytes;
    FILE *file = open_file(path, false);
    if (!file) fail("%s: %s. Check the path.", path, strerror(errno));
    bt_buffer content = {0};
    /* A pipe has no size, so keep reading until there is room to spare. */
    for (uint64_t capacity = bytes + 4096; !feof(file); capacity *= 2) {
        if (capacity > MAX_FILE_BYTES) fail("%s: the file is over 2 GiB. Check the path.", path);
        content.data = resize(content.data, (size_t)capacity, 1);
        content.bytes +=
            fread((char *)content.data + content.bytes, 1, (size_t)capacity - content.bytes, file);
        if (ferror(file)) fail("%s: %s. Check the path.", path, strerror(errno));
    }
    fclose(file);
    ((char *)content.data)[content.bytes] = 0;
    return content;
}

static _Noreturn void cannot_write(const char *path) {
    fail("cannot write %s: %s. Choose another path.", path, strerror(errno));
}

FILE *begin_file(const char *path) {
    for (size_t i = 0; i < unfinished_count; i++)
        if (unfinished[i].scratch && !strcmp(unfinished[i].path, path))
            fail("%s is named twice. Give each output its own file.", path);
    file_facts facts = facts_of(path);
    bool special = facts.exists && !facts.regular;
    char *scratch = special ? NULL : text("%s.partial-%ld", path, process_number());
    FILE *file = open_file(special ? path : scratch, true);
    if (!file) cannot_write(path);
    unfinished = resize(unfinished, unfinished_count + 1, sizeof *unfinished);
    unfinished[unfinished_count++] = (struct unfinished){.file = file, .path = path, .scratch = scratch};
    return file;
}

void finish_files(void) {
    for (size_t i = 0; i < unfinished_count; i++) {
        FILE *file = unfinished[i].file;
        bool failed = ferror(file);
        unfinished[i].file = NULL;
        if (fclose(file) || failed) cannot_write(unfinished[i].path);
    }
    for (size_t i = 0; i < unfinished_count; i++)
        if (unfinished[i].scratch && !replace_file(unfinished[i].scratch, unfinished[i].path))
            cannot_write(unfinished[i].path);
}
