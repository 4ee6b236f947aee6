/* MatMul: (batch, m, k) times (batch, k, n) in float32. A task is some rows by one panel of columns. */
#include "rows.h"

enum { MATMUL_ROWS = BT_SIZED(144, 8), MATMUL_DEPTH = BT_SIZED(384, 32) };

static void run_matmul(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *a = &step->views[1], *b = &step->views[2];
    const bt_gemm *gemm = step->plan;
    size_t panels = bt_divide_up(out->shape[2], gemm->channels),
           down = bt_divide_up(out->shape[1], MATMUL_ROWS);
    size_t tile = task / panels, batch = tile / down, row = tile % down * MATMUL_ROWS;
    size_t column = task % panels * gemm->channels, columns = bt_min(gemm->channels, out->shape[2] - column);
    size_t rows = bt_min(MATMUL_ROWS, out->shape[1] - row), width = bt_round_up(columns, gemm->lanes);
    float *sums = (float *)worker->scratch, *right = sums + MATMUL_ROWS * BT_MAX_CHANNELS;
    float *left = right + MATMUL_DEPTH * BT_MAX_CHANNELS, *spare = left + MATMUL_ROWS * MATMUL_DEPTH;

    memset(right, 0, columns < width ? bt_min(MATMUL_DEPTH, a->shape[2]) * width * sizeof(float) : 0);
    for (size_t k = 0; k < a->shape[2]; k += MATMUL_DEPTH) {
        size_t depth = bt_min(MATMUL_DEPTH, a->shape[2] - k);
        ptrdiff_t at = bt_along(a, 0, batch) + bt_along(a, 1, row) + bt_along(a, 2, k);
        bt_block block = bt_block_at(worker, a, at, rows, a->strides[1], depth, a->strides[2]);
        if (block.dtype != BT_FLOAT32 || block.step != 1 || block.pitch < 0) {
            if (worker->prepared != tile + 1) bt_load_any(worker, &block, left, depth, spare);
            worker->prepared = depth == a->shape[2] ? tile + 1 : 0;
            block.data = left;
            block.pitch = (ptrdiff_t)depth;
        }
        uint32_t offsets[MATMUL_ROWS];
        for (size_t r = 0; r < rows; r++) offsets[r] = (uint32_t)(r * (size_t)block.pitch * sizeof(float));
        at = bt_along(b, 0, batch) + bt_along(b, 1, k) + bt_along(b, 2, column);
        bt_block panel = bt_block_at(worker, b, at, depth, b->strides[1], columns, b->strides[2]);
        bt_load_any(worker, &panel, right, width, spare);
        gemm->run(&(bt_gemm_args){.a = {.data = block.data,
                                        .rows = offsets,
                                        .runs = bt_zeros,
                                        .row_count = rows,
                                        .run_count = 1,
                                        .run_bytes = depth * sizeof(float)},
                                  .width = width,
                                  .weights = right,
                                  .start = k ? (const void *)sums : bt_zeros,
                                  .start_pitch = k ? width : 0,
                                  .sums = sums});
    }
    ptrdiff_t at = bt_along(out, 0, batch) + bt_along(out, 1, row) + bt_along(out, 2, column);
    bt_block block = bt_block_at(worker, out, at, rows, out->strides[1], columns, out->strides[2]);
    bt_kernel(worker->kernels, store)(&block, sums, width);
}

static bt_status prepare_matmul(bt_step *step, bt_model *model) {
    const size_t *out = step->views[0].shape, *a = step->views[1].shape, *b = step->views[2].shape;
    for (size_t i = 0; i < 3; i++)
        BT_REQUIRE(step, step->views[i].rank == 3 && step->views[i].shape[0] == out[0],
                   "wrong rank or batch");
    BT_REQUIRE(step, a[1] == out[1] && a[2] == b[1] && b[2] == out[2], "wrong shapes");
    step->run = run_matmul;
    const bt_gemm *gemm = bt_find_gemm(&model->kernels, BT_FLOAT32, BT_BOUND_NONE);
    step->tasks = out[0] * bt_divide_up(out[1], MATMUL_ROWS) * bt_divide_up(out[2], gemm->channels);
    step->scratch_bytes =
        ((MATMUL_ROWS + MATMUL_DEPTH) * BT_MAX_CHANNELS + BT_SIZED(2, 1) * MATMUL_ROWS * MATMUL_DEPTH) *
        sizeof(float);
    step->macs = (uint64_t)step->views[0].count * a[2];
    step->multiplies = (uint64_t)out[0] * out[1] * bt_round_up(out[2], gemm->lanes) * a[2];
    bt_name_kernel(step, "matmul", "f32");
    return bt_keep_plan(step, model, gemm, sizeof *gemm);
}

BT_INTERNAL const bt_operator bt_matmul_operator = {"matmul", prepare_matmul, 3, 3, 0, 0};
