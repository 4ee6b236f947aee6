/* resident MODEL.btm [in-place]: prints the private memory that loading a model added to this process, once
 * the file is freed, and what the library says of it. With `in-place`, the file is mapped and kept. */
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bittrue.h"

static long private_bytes(void) {
    long resident = 0, shared = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%*d %ld %ld", &resident, &shared) != 2) _exit(1);
    fclose(file);
    return (resident - shared) * sysconf(_SC_PAGESIZE);
}

int main(int argc, char **argv) {
    long before = private_bytes();
    int file = open(argv[1], O_RDONLY);
    size_t size = (size_t)lseek(file, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    bt_load_options options = {.size = sizeof options, .in_place = argc > 2};
    bt_model *model;
    bt_model_info info = {.size = sizeof info};
    if (bytes == MAP_FAILED || bt_model_load(bytes, size, &options, &model) ||
        bt_model_describe(model, &info))
        return 1;
    if (!options.in_place) munmap(bytes, size);
    printf("%ld %zu\n", private_bytes() - before, info.weight_bytes);
    return 0;
}
