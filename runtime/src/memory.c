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

/* A network touches all of its weights and most of its arena in each run, which is more small pages than
 * the CPU keeps track of. */
bt_region bt_reserve(void **owner, size_t bytes) {
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE = 2 << 20 };
    size_t huge = (bytes + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE; /* the nearest number of them */
    bytes = bt_max(bytes, huge);
    char *start = huge ? bt_allocate(owner, (uint64_t)bytes + HUGE_PAGE, 1) : NULL;
    if (start) {
        start += -(uintptr_t)start % HUGE_PAGE;
        madvise(start, huge, MADV_DONTNEED); /* in case they were in use before, as small ones */
        madvise(start, huge, MADV_HUGEPAGE);
        return (bt_region){.next = start, .left = bytes};
    }
#else
    (void)owner;
    (void)bytes;
#endif
    return (bt_region){.left = 0};
}

void *bt_allocate_in(bt_region *region, void **owner, size_t bytes) {
    size_t taken = bt_round_up(bytes, BT_CACHE_LINE);
    if (!bytes || bytes > BT_MAX_ARENA_BYTES || taken > region->left) return bt_allocate(owner, bytes, 1);
    region->next += taken;
    region->left -= taken;
    return region->next - taken;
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
    enum { WEIGHTS = 1 << 12 }; /* anything smaller is not worth a place in the region */
    if (size && count > (model->max_bytes - model->allocated_bytes) / size) {
        model->too_large = true;
        return NULL;
    }
    if (size && count > BT_MAX_ARENA_BYTES / size) return NULL;
    size_t bytes = (size_t)count * size;
    /* Packed weights mostly take as much as they do in the file. */
    size_t expected = model->file_bytes - bt_min(model->allocated_bytes, model->file_bytes / 4 * 3);
    if (bytes >= WEIGHTS && bytes > model->region.left)
        model->region = bt_reserve(&model->allocations, bt_max(bytes + BT_CACHE_LINE, expected));
    void *memory = bytes < WEIGHTS ? bt_allocate(&model->allocations, bytes, 1)
                                   : bt_allocate_in(&model->region, &model->allocations, bytes);
    if (!memory) return NULL;
    model->allocated_bytes += bytes;
    prefault(memory, bytes);
    return memory;
}
