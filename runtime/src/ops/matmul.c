/* MatMul: (batch, m, k) times (batch, k, n) in float32. A task is a panel of rows by a strip of columns. */
#include "ops.h"

enum { ROWS = 144, DEPTH = 384 };

static void run(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *a = &step->views[1], *b = &step->views[2];
    size_t strips = bt_divide_up(out->shape[2], BT_STRIP), panels = bt_divide_up(out->shape[1], ROWS);
    size_t panel = task / strips, batch = panel / panels, row = panel % panels * ROWS,
           column = task % strips * BT_STRIP;
    size_t rows = bt_min(ROWS, out->shape[1] - row), columns = bt_min(BT_STRIP, out->shape[2] - column);
    float *sums = (float *)worker->scratch, *right = sums + ROWS * BT_STRIP, *left = right + DEPTH * BT_STRIP;

    memset(sums, 0, rows * BT_CELL);
    memset(right, 0, columns < BT_STRIP ? DEPTH * BT_CELL : 0);
    for (size_t k = 0; k < a->shape[2]; k += DEPTH) {
        size_t depth = bt_min(DEPTH, a->shape[2] - k);
        ptrdiff_t at = bt_along(a, 0, batch) + bt_along(a, 1, row) + bt_along(a, 2, k);
        bt_block block = bt_block_at(worker, a, at, rows, a->strides[1], depth, a->strides[2]);
        bt_gemm_args product = {rows, depth, block.data,  (size_t)block.pitch * sizeof(float), right, sums,
                                1,    sums,  columns <= 8};
        if (block.dtype != BT_FLOAT32 || block.step != 1 || block.pitch < 0) {
            if (worker->prepared != panel + 1) worker->kernels->load(&block, left, depth);
            worker->prepared = depth == a->shape[2] ? panel + 1 : 0;
            product.a = left, product.pitch = depth * sizeof(float);
        }
        at = bt_along(b, 0, batch) + bt_along(b, 1, k) + bt_along(b, 2, column);
        block = bt_block_at(worker, b, at, depth, b->strides[1], columns, b->strides[2]);
        worker->kernels->load(&block, right, BT_STRIP);
        bt_find_gemm(worker->kernels, BT_FLOAT32, BT_BOUND_NONE)->run(&product);
    }
    ptrdiff_t at = bt_along(out, 0, batch) + bt_along(out, 1, row) + bt_along(out, 2, column);
    bt_block block = bt_block_at(worker, out, at, rows, out->strides[1], columns, out->strides[2]);
    worker->kernels->store(&block, sums, BT_STRIP);
}

static bt_status prepare(bt_step *step, bt_model *model) {
    (void)model;
    const size_t *out = step->views[0].shape, *a = step->views[1].shape, *b = step->views[2].shape;
    for (size_t i = 0; i < 3; i++)
        BT_REQUIRE(step, step->views[i].rank == 3 && step->views[i].shape[0] == out[0],
                   "wrong rank or batch");
    BT_REQUIRE(step, a[1] == out[1] && a[2] == b[1] && b[2] == out[2], "wrong shapes");
    step->run = run;
    step->tasks = out[0] * bt_divide_up(out[1], ROWS) * bt_divide_up(out[2], BT_STRIP);
    step->scratch_bytes = (ROWS + DEPTH) * BT_CELL + ROWS * DEPTH * sizeof(float);
    step->macs = (uint64_t)step->views[0].count * a[2];
    bt_name_kernel(step, "matmul", "f32");
    return BT_OK;
}

const bt_operator bt_matmul = {"matmul", prepare, 3, 3, 0, 0};
