/* Lrn: normalizes each row of (rows, channels) by the squares of neighbouring channels. */
#include "ops.h"

enum { LRN_MAX_CHANNELS = 1 << 20 };

static size_t lrn_task_rows(const bt_view *x) { return bt_divide_up(BT_BLOCK, x->shape[1]); }

static void run_lrn(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *x = &step->views[1];
    size_t first = task * lrn_task_rows(x), rows = bt_min(lrn_task_rows(x), x->shape[0] - first),
           n = x->shape[1];
    float *scratch = (float *)worker->scratch, *result = scratch + rows * n, *squares = result + rows * n;
    bt_block block = bt_block_at(worker, x, bt_along(x, 0, first), rows, x->strides[0], n, x->strides[1]);
    const float *values = bt_floats(worker, &block, scratch);
    for (size_t r = 0; r < rows; r++)
        bt_kernel(worker->kernels, lrn)(step->plan, values + r * n, squares, result + r * n, n);
    block = bt_block_at(worker, out, bt_along(out, 0, first), rows, out->strides[0], n, out->strides[1]);
    bt_kernel(worker->kernels, store)(&block, result, n);
}

static bt_status prepare_lrn(bt_step *step, bt_model *model) {
    const bt_view *x = &step->views[1];
    bt_lrn_parameters p;
    memcpy(&p, step->parameters, sizeof p);
    BT_REQUIRE(step, x->rank == 2 && bt_same_shape(x, &step->views[0]), "wrong shapes");
    BT_REQUIRE(step, p.size >= 1 && p.size <= LRN_MAX_CHANNELS && x->shape[1] <= LRN_MAX_CHANNELS,
               "bad size");
    step->run = run_lrn;
    step->tasks = bt_divide_up(x->shape[0], lrn_task_rows(x));
    step->scratch_bytes = ((2 * lrn_task_rows(x) + 1) * x->shape[1] + p.size) * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_lrn_operator = {"lrn", prepare_lrn, 2, 2, 0, 0};
