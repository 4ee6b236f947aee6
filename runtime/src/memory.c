/* A model or a runner lives in one block, which is the caller's or comes from the system. */
#include "platform.h"

#include <stdlib.h>

/* AddressSanitizer sees the parts of a block only if there are gaps between them, and it is told of those. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) && !defined(__SANITIZE_ADDRESS__)
#define __SANITIZE_ADDRESS__
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { GAP = BT_CACHE_LINE };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GAP = 0 };
#endif

static uint64_t rounded(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

bt_region bt_region_in(void *memory, size_t bytes) {
    return (bt_region){.start = (char *)memory + -(uintptr_t)memory % BT_CACHE_LINE, .size = bytes};
}

bt_status bt_open_region(bt_region *region, uint64_t needed, bt_use use) {
    uint64_t bytes = bt_system_bytes(needed, use);
    void *block = bytes <= PTRDIFF_MAX ? bt_system_allocate((size_t)bytes, use) : NULL;
    if (!block) return bt_out_of_memory();
    ASAN_POISON_MEMORY_REGION(block, (size_t)bytes);
    *region = bt_region_in(block, (size_t)bytes);
    region->owned = block;
    return BT_OK;
}

void bt_close_region(bt_region region) {
    if (!region.owned) return;
    ASAN_UNPOISON_MEMORY_REGION(region.owned, region.size);
    bt_system_free(region.owned, region.size);
}

void *bt_region_take(bt_region *region, uint64_t bytes) {
    uint64_t at = region->used;
    region->used += rounded(bytes, BT_CACHE_LINE) + GAP;
    if (bt_region_needs(region) > region->size) return NULL;
    ASAN_UNPOISON_MEMORY_REGION(region->start + at, (size_t)bytes);
    return region->owned ? region->start + at : memset(region->start + at, 0, (size_t)bytes);
}

/* ---- While a model loads ---- */

static bool is_allowed(bt_allocator *allocator, uint64_t count, size_t size) {
    uint64_t left =
        allocator->region.used < allocator->max_bytes ? allocator->max_bytes - allocator->region.used : 0;
    allocator->too_large |= size && count > left / size;
    return !allocator->too_large && !(size && count > BT_MAX_ARENA_BYTES / size);
}

/* For a measurement. On the heap, each block starts with a link to the one before. */
static void *borrow(bt_allocator *allocator, size_t bytes) {
    if (allocator->spare.start) return bt_region_take(&allocator->spare, bytes);
    void **block = calloc(1, bytes + sizeof *block + BT_CACHE_LINE);
    if (!block) return NULL;
    *block = allocator->borrowed;
    allocator->borrowed = block;
    return bt_region_in(block + 1, 0).start;
}

void bt_return_borrowed(bt_allocator *allocator) {
    while (allocator->borrowed) {
        void *next = *(void **)allocator->borrowed;
        free(allocator->borrowed);
        allocator->borrowed = next;
    }
}

void *bt_allocate(bt_allocator *allocator, uint64_t count, size_t size) {
    if (!is_allowed(allocator, count, size)) return NULL;
    void *memory = bt_region_take(&allocator->region, count * size);
    return bt_is_measuring(allocator) ? borrow(allocator, (size_t)(count * size)) : memory;
}

void *bt_allocate_weights(bt_allocator *allocator, uint64_t bytes) {
    if (!is_allowed(allocator, bytes, 1)) return NULL;
    void *memory = bt_region_take(&allocator->region, bytes);
    return bt_is_measuring(allocator) ? allocator : memory;
}
