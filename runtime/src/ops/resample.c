/* Gather and Lerp: dense (outer, n, inner) to dense (outer, m, inner), by indices along n. */
#include "ops.h"

enum { RESAMPLE_OUT, RESAMPLE_X, RESAMPLE_INDICES, RESAMPLE_FRACTIONS };

static bt_status check_views(const bt_step *step) {
    const bt_view *out = &step->views[RESAMPLE_OUT];
    const bt_view *x = &step->views[RESAMPLE_X];
    BT_REQUIRE(step,
               out->rank == 3 && x->rank == 3 && out->shape[0] == x->shape[0] && out->shape[2] == x->shape[2],
               "wrong shapes");
    BT_REQUIRE(step, bt_is_dense(out) && bt_is_dense(x), "its views are not dense");
    return BT_OK;
}

static size_t gathered_together(const bt_view *out) { return bt_divide_up(4 * BT_BLOCK, out->shape[2]); }

static int64_t index_at(const bt_view *list, const void *indices, size_t i) {
    return list->dtype == BT_INT32 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
}

bt_status bt_bad_index(const bt_step *step, long long index, long long size) {
    return bt_fail(
        BT_ERROR_INDEX,
        "layer %.200s: index %lld is outside its axis of size %lld. Give indices from %lld to %lld.",
        step->name, index, size, -size, size - 1);
}

static bt_status check_gather(const bt_step *step, const bt_worker *worker) {
    const bt_view *list = &step->views[RESAMPLE_INDICES];
    const void *indices = bt_at(worker, list, 0);
    for (size_t i = 0; i < list->count; i++)
        BT_TRY(bt_check_index(step, index_at(list, indices, i), step->views[RESAMPLE_X].shape[1]));
    return BT_OK;
}

static void run_gather(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[RESAMPLE_OUT];
    const bt_view *x = &step->views[RESAMPLE_X];
    const bt_view *list = &step->views[RESAMPLE_INDICES];
    const void *indices = bt_at(worker, list, 0);
    size_t n = x->shape[1];
    size_t m = out->shape[1];
    size_t bytes = out->shape[2] * out->element;
    size_t first = task * gathered_together(out);
    size_t end = bt_min(first + gathered_together(out), out->shape[0] * m);
    for (size_t row = first; row < end; row++) {
        size_t source = bt_wrap(index_at(list, indices, row % m), n);
        memcpy(bt_at(worker, out, 0) + row * bytes, bt_at(worker, x, 0) + (row / m * n + source) * bytes,
               bytes);
    }
}

static bt_status prepare_gather(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *out = &step->views[RESAMPLE_OUT];
    const bt_view *list = &step->views[RESAMPLE_INDICES];
    BT_TRY(check_views(step));
    BT_REQUIRE(step,
               (list->dtype == BT_INT32 || list->dtype == BT_INT64) && list->count == out->shape[1] &&
                   bt_is_dense(list),
               "bad indices");
    BT_REQUIRE(step, out->dtype == step->views[RESAMPLE_X].dtype, "wrong types");
    step->check = check_gather;
    step->run = run_gather;
    step->tasks = bt_divide_up(out->shape[0] * out->shape[1], gathered_together(out));
    return BT_OK;
}

/* A task is a block of `outer` by `inner`, for a run of outputs. Neighbours mostly share their sources. */
enum { RUN = 16 };

static void run_lerp(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[RESAMPLE_OUT];
    const bt_view *x = &step->views[RESAMPLE_X];
    const uint32_t *indices = (const uint32_t *)bt_at(worker, &step->views[RESAMPLE_INDICES], 0);
    const float *fractions = (const float *)bt_at(worker, &step->views[RESAMPLE_FRACTIONS], 0);
    bt_tiling tiling = *(const bt_tiling *)step->plan;
    size_t across = bt_divide_up(x->shape[2], tiling.width);
    size_t runs = bt_divide_up(out->shape[1], RUN);
    size_t inner = task % across * tiling.width;
    size_t first = task / across % runs * RUN;
    size_t outer = task / across / runs * tiling.rows;
    size_t rows = bt_min(tiling.rows, x->shape[0] - outer);
    size_t width = bt_min(tiling.width, x->shape[2] - inner);

    float *scratch = (float *)worker->scratch;
    float *result = scratch + 2 * BT_BLOCK;
    const float *ends[2] = {NULL, NULL};
    for (size_t j = first; j < bt_min(first + RUN, out->shape[1]); j++) {
        for (size_t side = 0; side < 2; side++) {
            if (j > first && indices[2 * j + side] == indices[2 * j + side - 2]) continue;
            ptrdiff_t at = bt_along(x, 0, outer) + bt_along(x, 1, indices[2 * j + side]) + (ptrdiff_t)inner;
            bt_block block = bt_block_at(worker, x, at, rows, x->strides[0], width, 1);
            ends[side] = bt_floats(worker, &block, scratch + side * BT_BLOCK);
        }
        bt_kernel(worker->kernels, lerp)(ends[0], ends[1], fractions[j], result, rows * width);
        ptrdiff_t at = bt_along(out, 0, outer) + bt_along(out, 1, j) + (ptrdiff_t)inner;
        bt_block block = bt_block_at(worker, out, at, rows, out->strides[0], width, 1);
        bt_kernel(worker->kernels, store)(&block, result, width);
    }
}

bt_status bt_check_lerp(const bt_step *step, const bt_view *pairs, size_t n, size_t m) {
    BT_REQUIRE(step, bt_is_constant(pairs, BT_INT32, 2 * m), "bad indices");
    for (size_t i = 0; i < pairs->count; i++)
        BT_REQUIRE(step, ((const uint32_t *)bt_constant(pairs))[i] < n, "an index is out of range");
    BT_REQUIRE(step, bt_is_constant(pairs + 1, BT_FLOAT32, m), "bad fractions");
    return BT_OK;
}

static bt_status prepare_lerp(bt_step *step, bt_model *model) {
    const size_t *shape = step->views[RESAMPLE_OUT].shape;
    BT_TRY(check_views(step));
    BT_TRY(bt_check_lerp(step, &step->views[RESAMPLE_INDICES], step->views[RESAMPLE_X].shape[1], shape[1]));
    bt_tiling tiling = {
        .layers = 1, .rows = bt_max(BT_BLOCK / shape[2], 1), .width = bt_min(shape[2], BT_BLOCK)};
    step->run = run_lerp;
    step->tasks = bt_divide_up(shape[0], tiling.rows) * bt_divide_up(shape[1], RUN) *
                  bt_divide_up(shape[2], tiling.width);
    step->scratch_bytes = 3 * BT_BLOCK * sizeof(float);
    return bt_keep_plan(step, model, &tiling, sizeof tiling);
}

BT_INTERNAL const bt_operator bt_gather_operator = {
    .name = "gather", .prepare = prepare_gather, .min_views = 3, .max_views = 3};
BT_INTERNAL const bt_operator bt_lerp_operator = {
    .name = "lerp", .prepare = prepare_lerp, .min_views = 4, .max_views = 4};
