/* Prepares a step on the host just as firmware will, and tells `bittrue embed` what that took.
 *
 * This file and the operators, built with BT_FIRMWARE, are a small library of their own. */
#define bt_find_gemm find_gemm
#define bt_find_depthwise find_depthwise
#include "kernels.c"
#undef bt_find_gemm
#undef bt_find_depthwise

#include "step.h"

/* The listener returns zeroed memory of `value` bytes for the first two. */
typedef enum { ALLOCATED, DERIVED, ANSWERED, FOUND_GEMM, FOUND_DEPTHWISE, SCRATCH, REPACKED } event;
typedef void *listener(event, uint64_t value);

typedef struct {
    bt_model model;
    bt_store store;
    listener *tell;
} planner;

static void *tell(const bt_model *model, event what, uint64_t value) {
    return ((const planner *)model)->tell(what, value);
}

void *bt_store_allocate(bt_store *store, uint64_t count, size_t size) {
    return tell((const bt_model *)((char *)store - offsetof(planner, store)), ALLOCATED, count * size);
}

void *bt_derived(bt_model *model, uint64_t count, size_t size) { return tell(model, DERIVED, count * size); }

uint32_t bt_record_answer(bt_model *model, uint32_t value) {
    tell(model, ANSWERED, value);
    return value;
}

static const bt_model *owner(const bt_kernels *kernels) {
    return (const bt_model *)((const char *)kernels - offsetof(bt_model, kernels));
}

/* A kernel is identified by the types of its input and its weights. */
static void tell_found(const bt_kernels *kernels, event what, bt_dtype input, bt_dtype weights) {
    tell(owner(kernels), what, (uint64_t)input << 8 | weights);
}

const bt_gemm *bt_find_gemm(const bt_kernels *kernels, bt_dtype input, bt_bound bound) {
    const bt_gemm *found = find_gemm(kernels, input, bound);
    if (found) tell_found(kernels, FOUND_GEMM, found->input, found->weights);
    return found;
}

const bt_depthwise *bt_find_depthwise(const bt_kernels *kernels, bt_dtype input, bool bytes) {
    const bt_depthwise *found = find_depthwise(kernels, input, bytes);
    if (found) tell_found(kernels, FOUND_DEPTHWISE, found->input, found->weights);
    return found;
}

/* The step must come from an artifact that loads. Every view of it lies in `constants` or the arena. */
BT_API bt_status bt_plan_step(const uint32_t *words, char *constants, listener *told) {
    enum { MOST_VIEWS = 32 };
    planner p = {.model.store = &p.store, .tell = told};
    bt_step step;
    bt_view views[MOST_VIEWS];
    bt_tensor tensors[MOST_VIEWS] = {0};
    char *data[MOST_VIEWS];
    size_t parameters;
    const bt_operator *op = bt_operator_of(words[0], &parameters);
    bt_find_kernels(NULL, &p.model.kernels);
    bt_read_step(words, &(bt_places){.arena = constants, .constants = constants}, &step, views, tensors,
                 data);
    BT_TRY(op->prepare(&step, &p.model));
    told(SCRATCH, step.scratch_bytes);
    told(REPACKED, op->repacked);
    return BT_OK;
}
