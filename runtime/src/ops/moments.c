/* Moments: the mean and the squared deviations of each part of (outer, n, inner), in one pass. */
#include "rows.h"

enum { MOMENT_ROWS = 256, MOMENT_WIDTH = BT_BLOCK / 4 };

/* In floats, sums of so few bytes are exact. So integers give the same. */
static void deviate_bytes(const bt_worker *worker, bt_block x, float *sums, float *squares) {
    uint16_t totals[MOMENT_WIDTH];
    uint32_t squared[MOMENT_WIDTH];
    bt_kernel(worker->kernels, sum_bytes)(&x, totals, squared);
    for (size_t c = 0; c < x.width; c++) {
        int32_t from = ((const uint8_t *)x.data)[c], sum = totals[c] - (int32_t)x.rows * from;
        sums[c] = (float)sum;
        squares[c] = (float)((int32_t)squared[c] - from * (totals[c] + sum));
    }
}

static void run_moments(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *x = &step->views[1];
    size_t spans = bt_divide_up(x->shape[2], MOMENT_WIDTH), column = task % spans * MOMENT_WIDTH;
    size_t part = task / spans % out->shape[1], outer = task / spans / out->shape[1];
    size_t first = part * MOMENT_ROWS, count = bt_min(MOMENT_ROWS, x->shape[1] - first);
    size_t width = bt_min(MOMENT_WIDTH, x->shape[2] - column);
    float *from = (float *)worker->scratch, *sums = from + MOMENT_WIDTH, *squares = sums + MOMENT_WIDTH;

    bt_block block = bt_matrix_at(worker, x, bt_along(x, 0, outer), first, 1, column, width);
    bt_kernel(worker->kernels, load)(&block, from, width);
    if (BT_SIZED(block.dtype == BT_UINT8 && block.scale == 1 && block.step == 1 && width >= BT_SUMMED_BYTES,
                 false)) {
        block.rows = count;
        deviate_bytes(worker, block, sums, squares);
    } else {
        memset(sums, 0, 2 * MOMENT_WIDTH * sizeof *sums);
        for (size_t row = 0; row < count; row += block.rows) {
            block = bt_matrix_at(worker, x, bt_along(x, 0, outer), first + row,
                                 bt_min(BT_BLOCK / width, count - row), column, width);
            bt_rows rows = bt_rows_of(worker, &block, squares + MOMENT_WIDTH);
            bt_kernel(worker->kernels, deviate)(&rows, from, sums, squares);
        }
    }
    for (size_t c = 0; c < width; c++) {
        float mean = sums[c] / (float)count;
        squares[c] -= sums[c] * mean;
        sums[c] = from[c] + mean;
    }
    block = bt_matrix_at(worker, out, bt_along(out, 0, outer) + bt_along(out, 1, part), 0, 2, column, width);
    bt_kernel(worker->kernels, store)(&block, sums, MOMENT_WIDTH);
}

static bt_status prepare_moments(bt_step *step, bt_model *model) {
    (void)model;
    const size_t *out = step->views[0].shape, *x = step->views[1].shape;
    BT_REQUIRE(step,
               step->views[0].rank == 4 && step->views[1].rank == 3 && out[0] == x[0] &&
                   out[1] == bt_divide_up(x[1], MOMENT_ROWS) && out[2] == 2 && out[3] == x[2],
               "wrong shapes");
    step->run = run_moments;
    step->tasks = out[0] * out[1] * bt_divide_up(x[2], MOMENT_WIDTH);
    step->scratch_bytes = (3 * MOMENT_WIDTH + BT_BLOCK) * sizeof(float);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_moments_operator = {
    .name = "moments", .prepare = prepare_moments, .min_views = 2, .max_views = 2};
