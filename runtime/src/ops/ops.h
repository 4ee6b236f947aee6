/* The operators. Each checks its views and parameters, and plans how to run. */
#ifndef BT_OPS_H
#define BT_OPS_H

#include "view.h"

typedef struct {
    const char *name;
    bt_status (*prepare)(bt_step *, bt_model *);
    uint32_t min_views, max_views;
    uint32_t optional; /* a bit for each view that may be absent */
    uint32_t repacked; /* a bit for each constant that only `prepare` reads */
} bt_operator;

#ifndef BT_ON_DEVICE
/* NULL for a number that is not an operator. */
const bt_operator *bt_operator_of(uint32_t kind, size_t *parameter_count);

void bt_name_kernel(bt_step *step, const char *name, const char *variant);

/* Whether the model may use a feature. Generated firmware knows, and its compiler drops the others' code. */
#define BT_USES(feature) true
#endif

/* Gives the step a lasting copy of `plan`. */
BT_INTERNAL bt_status bt_keep_plan(bt_step *step, bt_model *model, const void *plan, size_t size);

/* For a product: the offset of an only run, and the start of sums of either type that have no bias. */
#ifndef BT_ON_DEVICE
extern const uint32_t bt_zeros[BT_MAX_CHANNELS];
#endif

/* Floats that an operator works on at a time: few enough that several such blocks stay in cache. */
enum { BT_BLOCK = BT_SIZED(1024, 128) };

/* ---- What `prepare` precomputes from constants ----
 *
 * Firmware prepares each step as it comes to it. `bittrue embed` has done so once before, and recorded
 * each block from bt_precomputed_block or bt_packed_weights and the 32 bits of each BT_PRECOMPUTED. The
 * device gets those in place of the `repacked` operands, so it must read those, and fill the blocks, only if
 * BT_PRECOMPUTING. An operator that uses none of this keeps all of its operands. */
#if defined(BT_ON_DEVICE)
#define BT_PRECOMPUTING false
#define bt_precomputed_block(model, count, size) ((void *)((model)->constants + *(model)->recorded++))
#define BT_PRECOMPUTED(model, value) (*(model)->recorded++)
#elif defined(BT_FIRMWARE)
#define BT_PRECOMPUTING true
void *bt_precomputed_block(bt_model *model, uint64_t count, size_t size);
uint32_t bt_record_value(bt_model *model, uint32_t value);
#define BT_PRECOMPUTED(model, value) bt_record_value(model, value)
#else
#define BT_PRECOMPUTING true
#define bt_precomputed_block bt_model_allocate
#define BT_PRECOMPUTED(model, value) (value)
#endif

/* ---- Indices, for Gather and Pick ---- */

BT_INTERNAL bt_status bt_bad_index(const bt_step *step, long long index, long long size);

static inline bt_status bt_check_index(const bt_step *step, int64_t index, size_t size) {
    long long n = (long long)size;
    return index >= -n && index < n ? BT_OK : bt_bad_index(step, index, n);
}

/* The bound matters only if the caller changed an input after the check. */
static inline size_t bt_wrap(int64_t index, size_t size) {
    return bt_min((size_t)(index < 0 ? index + (int64_t)size : index), size - 1);
}

/* For Lerp and Resize: m pairs of indices into an axis of n, and the view after them, of m fractions. */
BT_INTERNAL bt_status bt_check_lerp(const bt_step *step, const bt_view *pairs, size_t n, size_t m);

/* ---- Reductions, for Reduce and Pool ---- */

BT_INTERNAL void bt_start_fold(bt_reduction reduction, float *total, size_t n);

/* Whether the `sum_windows` kernel can do the reduction. */
static inline bool bt_sums_in_lanes(const bt_kernels *kernels, bt_reduction reduction, bt_dtype dtype,
                                    size_t channels) {
    bool sums = reduction == BT_SUM || reduction == BT_MEAN || reduction == BT_PADDED_MEAN;
    return kernels->lanes && sums && bt_suits_lanes(dtype) && channels >= BT_MAX_LANES;
}

/* Folds each row of a block, at most BT_BLOCK wide, into `total`. `scratch` holds BT_BLOCK floats. */
BT_INTERNAL void bt_fold_block(const bt_worker *worker, bt_reduction reduction, bt_block block, float *total,
                               float *scratch);

/* ---- Windows, for Conv and Pool ---- */

typedef struct {
    uint32_t strides[2], dilations[2], pads[4];
} bt_window_parameters;

/* One spatial axis. Every coordinate, padding included, is under 2^30. */
typedef struct {
    size_t in, out, kernel, stride, dilation, before, after;
} bt_axis;

/* Reads both axes of an (n, h, w, c) step, and checks its output's size. */
BT_INTERNAL bt_status bt_read_window(const bt_step *step, size_t kernel_height, size_t kernel_width,
                                     bool ceil, bt_axis *y, bt_axis *x);

/* The input coordinate of an output's first tap. */
static inline ptrdiff_t bt_origin(const bt_axis *axis, size_t out) {
    return (ptrdiff_t)(out * axis->stride) - (ptrdiff_t)axis->before;
}

/* The coordinates that `count` neighbouring outputs read, from the first to the last. */
static inline size_t bt_reach(const bt_axis *axis, size_t count) {
    return (count - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

#ifndef BT_FIRMWARE
/* Lets the step join a chain. */
static inline void bt_offer_rows(bt_step *step, const bt_axis *y,
                                 void (*run)(const bt_step *, bt_worker *, size_t, size_t)) {
    step->run_rows = run;
    step->window = (bt_window_rows){.stride = y->stride, .before = y->before, .reach = bt_reach(y, 1)};
}
#else
#define bt_offer_rows(step, y, run) ((void)0)
#endif

/* How many of `count` coordinates from `first` on lie before, inside and after an axis of this size. */
typedef struct {
    size_t before, count, after;
} bt_span;

static inline bt_span bt_inside(ptrdiff_t first, size_t count, size_t size) {
    size_t before = first < 0 ? bt_min((size_t)-first, count) : 0, start = (size_t)first + before;
    size_t inside = start < size ? bt_min(count - before, size - start) : 0;
    return (bt_span){.before = before, .count = inside, .after = count - before - inside};
}

#endif
