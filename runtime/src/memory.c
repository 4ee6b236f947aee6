/* Allocations that are freed together. Each starts with a link to the one before. */
#define _DEFAULT_SOURCE
#include "model.h"

#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

void *bt_allocate(void **owner, uint64_t count, size_t size) {
    if (size && count > BT_MAX_ARENA_BYTES / size) return NULL;
    void **block = calloc(1, (size_t)count * size + sizeof *block + BT_CACHE_LINE);
    if (!block) return NULL;
    *block = *owner;
    *owner = block;
    char *start = (char *)(block + 1);
    return start + -(uintptr_t)start % BT_CACHE_LINE;
}

void bt_free_all(void *owner) {
    while (owner) {
        void *next = *(void **)owner;
        free(owner);
        owner = next;
    }
}

/* Repacking writes every page, and one request for them all is cheaper than a fault for each. */
static void prefault(char *memory, size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    enum { PAGES = 1 << 16 }; /* a whole number of them, of any size in use */
    size_t skipped = -(uintptr_t)memory % PAGES;
    if (bytes >= skipped + PAGES)
        madvise(memory + skipped, (bytes - skipped) / PAGES * PAGES, MADV_POPULATE_WRITE);
#else
    (void)memory;
    (void)bytes;
#endif
}

void *bt_model_allocate(bt_model *model, uint64_t count, size_t size) {
    if (size && count > (model->max_bytes - model->allocated_bytes) / size) {
        model->too_large = true;
        return NULL;
    }
    void *memory = bt_allocate(&model->allocations, count, size);
    if (!memory) return NULL;
    model->allocated_bytes += (size_t)count * size;
    prefault(memory, (size_t)count * size);
    return memory;
}
