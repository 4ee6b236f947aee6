/* Allocations that are freed together. Each starts with a link to the one before. */
#include "model.h"

#include <stdlib.h>

void *bt_allocate(void **owner, uint64_t count, size_t size) {
    if (size && count > BT_MAX_ARENA_BYTES / size) return NULL;
    void **block = calloc(1, (size_t)count * size + sizeof *block + BT_CELL);
    if (!block) return NULL;
    *block = *owner;
    *owner = block;
    char *start = (char *)(block + 1);
    return start + -(uintptr_t)start % BT_CELL;
}

void bt_free_all(void *owner) {
    while (owner) {
        void *next = *(void **)owner;
        free(owner);
        owner = next;
    }
}

void *bt_model_allocate(bt_model *model, uint64_t count, size_t size) {
    void *memory = bt_allocate(&model->allocations, count, size);
    if (memory) model->allocated_bytes += (size_t)count * size;
    return memory;
}
