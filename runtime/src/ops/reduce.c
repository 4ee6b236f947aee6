/* Reduce: (outer, n, inner) to (outer, inner), in order along n. */
#include "axis.h"

#include <math.h>

enum { REDUCE_WIDTH = BT_BLOCK / 4 }; /* of `inner` in a task, at most */

/* Elements that lie apart each need their own cache line, unless all that a task reads fits one block. */
static size_t reduce_task_width(const bt_view *x) {
    size_t fitting = x->strides[1] == 1 ? BT_BLOCK / x->shape[1] / 16 * 16 : 0;
    return x->strides[2] == 1 ? REDUCE_WIDTH : bt_min(bt_max(fitting, 16), REDUCE_WIDTH);
}

void bt_start_fold(bt_reduction reduction, float *total, size_t n) {
    float start = reduction == BT_MAXIMUM || reduction == BT_ARGMAX ? -INFINITY
                  : reduction == BT_MINIMUM                         ? INFINITY
                                                                    : 0;
    for (size_t i = 0; i < n; i++) total[i] = start;
}

void bt_fold_block(const bt_worker *worker, bt_reduction reduction, bt_block block, float *total,
                   float *scratch) {
    bt_function function = reduction == BT_MAXIMUM ? BT_MAX : reduction == BT_MINIMUM ? BT_MIN : BT_ADD;
    if (block.dtype == BT_FLOAT32 && block.step == 1) {
        bt_kernel(worker->kernels, fold)(function, block.data, block.rows, block.pitch, total, block.width);
        return;
    }
    if (BT_SIZED(bt_sums_in_lanes(worker->kernels, reduction, block.dtype, block.width), false) &&
        block.step == 1) {
        worker->kernels->lanes->sum_windows(&(bt_sum_args){.in = block.data,
                                                           .dtype = block.dtype,
                                                           .scale = block.scale,
                                                           .zero_point = block.zero_point,
                                                           .pixels = 1,
                                                           .rows = 1,
                                                           .columns = block.rows,
                                                           .channels = block.width,
                                                           .pitch = block.pitch,
                                                           .totals = total});
        return;
    }
    bt_block part = block;
    for (size_t row = 0; row < block.rows; row += part.rows) {
        part.data =
            (char *)block.data + (ptrdiff_t)row * block.pitch * (ptrdiff_t)bt_element_bytes(block.dtype);
        part.rows = bt_min(BT_BLOCK / block.width, block.rows - row);
        float spare[BT_SIZED(BT_BLOCK, 1)];
        bt_load_any(worker, &part, scratch, part.width, spare);
        bt_kernel(worker->kernels, fold)(function, scratch, part.rows, (ptrdiff_t)part.width, total,
                                         part.width);
    }
}

static void argmax(const bt_worker *worker, const bt_view *x, ptrdiff_t offset, size_t n, float *index,
                   float *scratch) {
    float *best = scratch + REDUCE_WIDTH;
    bt_start_fold(BT_ARGMAX, best, n);
    bt_start_fold(BT_SUM, index, n);
    for (size_t row = 0; row < x->shape[1]; row++) {
        bt_block block = bt_block_at(worker, x, offset + bt_along(x, 1, row), 1, 0, n, x->strides[2]);
        const float *values = bt_floats(worker, &block, scratch);
        for (size_t i = 0; i < n; i++)
            if (best[i] < values[i]) best[i] = values[i], index[i] = (float)row;
    }
}

/* Where each of the block's columns is contiguous, and a few fit `scratch`. The first of two zeros wins. */
static void max_along(const bt_worker *worker, bt_block columns, float *total, float *scratch) {
    bt_block part = bt_turned(columns);
    for (size_t first = 0; first < columns.width; first += part.rows) {
        part.data = (char *)columns.data + (ptrdiff_t)(first * bt_element_bytes(part.dtype)) * part.pitch;
        part.rows = bt_min(BT_BLOCK / part.width, columns.width - first);
        bt_rows rows = bt_rows_of(worker, &part, scratch);
        bt_kernel(worker->kernels, max_rows)(&rows, total + first);
        for (size_t r = 0; r < part.rows; r++) {
            const float *x = rows.x + (ptrdiff_t)r * rows.pitch;
            if (total[first + r] != 0) continue;
            for (size_t i = part.width; i--;) total[first + r] = x[i] == 0 ? x[i] : total[first + r];
        }
    }
}

static void run_reduce(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *x = &step->views[1];
    bt_reduction reduction = (bt_reduction)step->parameters[0];
    size_t parts = bt_divide_up(x->shape[2], reduce_task_width(x)), outer = task / parts,
           first = task % parts * reduce_task_width(x);
    size_t n = bt_min(reduce_task_width(x), x->shape[2] - first);
    ptrdiff_t offset = bt_along(x, 0, outer) + bt_along(x, 2, first);
    float *total = (float *)worker->scratch, *scratch = total + REDUCE_WIDTH;
    if (reduction == BT_ARGMAX) {
        argmax(worker, x, offset, n, total, scratch);
    } else if (BT_SIZED(reduction == BT_MAXIMUM && x->strides[1] == 1 && x->shape[1] >= 32 &&
                            x->shape[1] <= BT_BLOCK,
                        false)) {
        max_along(worker, bt_block_at(worker, x, offset, x->shape[1], 1, n, x->strides[2]), total, scratch);
    } else {
        bt_start_fold(reduction, total, n);
        bt_fold_block(worker, reduction,
                      bt_block_at(worker, x, offset, x->shape[1], x->strides[1], n, x->strides[2]), total,
                      scratch);
    }
    if (reduction == BT_MEAN)
        for (size_t i = 0; i < n; i++) total[i] /= (float)x->shape[1];
    bt_block block =
        bt_block_at(worker, out, bt_along(out, 0, outer) + bt_along(out, 1, first), 1, 0, n, out->strides[1]);
    bt_kernel(worker->kernels, store)(&block, total, n);
}

static bt_status prepare_reduce(bt_step *step, bt_model *model) {
    bt_view *out = &step->views[0], *x = &step->views[1];
    BT_REQUIRE(step,
               x->rank == 3 && out->rank == 2 && out->shape[0] == x->shape[0] && out->shape[1] == x->shape[2],
               "wrong shapes");
    BT_REQUIRE_KNOWN(step, step->parameters[0] <= BT_ARGMAX, "reduction");
    if (BT_SIZED(step->parameters[0] == BT_ARGMAX && x->shape[1] <= BT_MAX_AXIS, false))
        return bt_plan_along_axis(step, model, BT_THEN_ARGMAX);
    if (x->shape[2] == 1) { /* a sum must keep its order, so only several sums can share a vector */
        x->shape[2] = out->shape[1] = x->shape[0], x->shape[0] = out->shape[0] = 1;
        x->strides[2] = x->strides[0], out->strides[1] = out->strides[0];
    }
    step->run = run_reduce;
    step->tasks = x->shape[0] * bt_divide_up(x->shape[2], reduce_task_width(x));
    step->scratch_bytes = (REDUCE_WIDTH + BT_BLOCK) * sizeof(float);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_reduce_operator = {"reduce", prepare_reduce, 2, 2, 0, 0};
