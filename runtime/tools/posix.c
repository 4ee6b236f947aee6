/* system.h on Linux, Android, macOS and WASI. */
#include "tool.h"

#ifndef _WIN32
#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

strings start_program(int argc, char **argv) {
#ifdef __wasi__
    const char *folder = getenv("PWD"); /* a program there starts in the root */
    if (folder && chdir(folder)) fail("cannot enter %s. Let the program use that folder.", folder);
#endif
    return (strings){.items = argv + 1, .count = argc ? (size_t)argc - 1 : 0};
}

bool input_is_terminal(void) { return isatty(STDIN_FILENO); }

long process_number(void) {
#ifdef __wasi__
    return (long)time(NULL); /* it has no processes */
#else
    return getpid();
#endif
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

file_facts facts_of(const char *path) {
    struct stat status;
    if (stat(path, &status)) return (file_facts){.exists = false};
    return (file_facts){.exists = true,
                        .regular = S_ISREG(status.st_mode),
                        .bytes = (uint64_t)status.st_size,
                        .device = (uint64_t)status.st_dev,
                        .number = status.st_ino};
}

FILE *open_file(const char *path, bool writing) { return fopen(path, writing ? "wb" : "rb"); }
bool replace_file(const char *from, const char *to) { return !rename(from, to); }
void remove_file(const char *path) { remove(path); }

bool list_folder(const char *path, strings *names) {
    DIR *folder = opendir(path);
    if (!folder) return false;
    for (struct dirent *entry; (entry = readdir(folder));) append(names, text("%s", entry->d_name));
    closedir(folder);
    return true;
}
#endif
