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
typedef enum { ALLOCATED, PACKED, PRECOMPUTED, FOUND_GEMM, FOUND_DEPTHWISE, SCRATCH, REPACKED } event;
typedef void *listener(event, uint64_t value);

typedef struct {
    bt_model model;
    bt_allocator allocator;
    listener *report;
} planner;

static void *report(const bt_model *model, event what, uint64_t value) {
    return ((const planner *)model)->report(what, value);
}

void *bt_allocate(bt_allocator *allocator, uint64_t count, size_t size) {
    return report((const bt_model *)((char *)allocator - offsetof(planner, allocator)), ALLOCATED,
                  count * size);
}

void *bt_precomputed_block(bt_model *model, uint64_t count, size_t size) {
    return report(model, PACKED, count * size);
}

uint32_t bt_record_value(bt_model *model, uint32_t value) {
    report(model, PRECOMPUTED, value);
    return value;
}

static const bt_model *owner(const bt_kernels *kernels) {
    return (const bt_model *)((const char *)kernels - offsetof(bt_model, kernels));
}

/* A kernel is identified by the types of its input and its weights. */
static void report_kernel(const bt_kernels *kernels, event what, bt_dtype input, bt_dtype weights) {
    report(owner(kernels), what, (uint64_t)input << 8 | weights);
}

const bt_gemm *bt_find_gemm(const bt_kernels *kernels, bt_dtype input, bt_bound bound) {
    const bt_gemm *found = find_gemm(kernels, input, bound);
    if (found) report_kernel(kernels, FOUND_GEMM, found->input, found->weights);
    return found;
}

const bt_depthwise *bt_find_depthwise(const bt_kernels *kernels, bt_dtype input, bool bytes) {
    const bt_depthwise *found = find_depthwise(kernels, input, bytes);
    if (found) report_kernel(kernels, FOUND_DEPTHWISE, found->input, found->weights);
    return found;
}

/* The step must come from an artifact that loads. Every view of it lies in `constants` or the arena. */
BT_API bt_status bt_plan_step(const uint32_t *words, char *constants, listener *listen) {
    enum { MOST_VIEWS = 32 };
    planner p = {.model.allocator = &p.allocator, .report = listen};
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
    listen(SCRATCH, step.scratch_bytes);
    listen(REPACKED, op->repacked);
    return BT_OK;
}
