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

bt_room bt_room_in(void *memory, size_t bytes) {
    return (bt_room){.start = (char *)memory + -(uintptr_t)memory % BT_CACHE_LINE, .size = bytes};
}

bt_status bt_open_room(bt_room *room, uint64_t needed, bt_use use) {
    uint64_t bytes = bt_system_bytes(needed, use);
    void *block = bytes <= PTRDIFF_MAX ? bt_obtain((size_t)bytes, use) : NULL;
    if (!block) return bt_out_of_memory();
    ASAN_POISON_MEMORY_REGION(block, (size_t)bytes);
    *room = bt_room_in(block, (size_t)bytes);
    room->owned = block;
    return BT_OK;
}

void bt_close_room(bt_room room) {
    if (!room.owned) return;
    ASAN_UNPOISON_MEMORY_REGION(room.owned, room.size);
    bt_release(room.owned, room.size);
}

void *bt_take(bt_room *room, uint64_t bytes) {
    uint64_t at = room->used;
    room->used += rounded(bytes, BT_CACHE_LINE) + GAP;
    if (bt_needed(room) > room->size) return NULL;
    ASAN_UNPOISON_MEMORY_REGION(room->start + at, (size_t)bytes);
    return room->owned ? room->start + at : memset(room->start + at, 0, (size_t)bytes);
}

/* ---- While a model loads ---- */

static bool is_allowed(bt_store *store, uint64_t count, size_t size) {
    uint64_t left = store->room.used < store->max_bytes ? store->max_bytes - store->room.used : 0;
    store->too_large |= size && count > left / size;
    return !store->too_large && !(size && count > BT_MAX_ARENA_BYTES / size);
}

/* For a measurement. On the heap, each block starts with a link to the one before. */
static void *borrow(bt_store *store, size_t bytes) {
    if (store->spare.start) return bt_take(&store->spare, bytes);
    void **block = calloc(1, bytes + sizeof *block + BT_CACHE_LINE);
    if (!block) return NULL;
    *block = store->borrowed;
    store->borrowed = block;
    return bt_room_in(block + 1, 0).start;
}

void bt_return_borrowed(bt_store *store) {
    while (store->borrowed) {
        void *next = *(void **)store->borrowed;
        free(store->borrowed);
        store->borrowed = next;
    }
}

void *bt_store_allocate(bt_store *store, uint64_t count, size_t size) {
    if (!is_allowed(store, count, size)) return NULL;
    void *memory = bt_take(&store->room, count * size);
    return bt_is_measuring(store) ? borrow(store, (size_t)(count * size)) : memory;
}

void *bt_store_reserve(bt_store *store, uint64_t bytes) {
    if (!is_allowed(store, bytes, 1)) return NULL;
    void *memory = bt_take(&store->room, bytes);
    return bt_is_measuring(store) ? store : memory;
}
