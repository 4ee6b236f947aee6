/* All that bittrue-run asks of an operating system: posix.c or windows.c answers. Paths are UTF-8, and a
 * failure sets errno. */
#ifndef BITTRUE_SYSTEM_H
#define BITTRUE_SYSTEM_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifdef _WIN32
#define SEPARATORS "/\\"
#else
#define SEPARATORS "/"
#endif

typedef struct {
    char **items;
    size_t count;
} strings;

typedef struct {
    bool exists, regular; /* the latter: no folder, device or pipe */
    uint64_t bytes, device, number;
} file_facts;

/* Makes the standard streams binary, and returns the arguments after the program's name. */
strings start_program(int argc, char **argv);
bool input_is_terminal(void);
long process_number(void);
double seconds_now(void);

file_facts facts_of(const char *path);
FILE *open_file(const char *path, bool writing);
bool replace_file(const char *from, const char *to);
void remove_file(const char *path);
/* Appends the names, in any order. */
bool list_folder(const char *path, strings *names);

#endif
