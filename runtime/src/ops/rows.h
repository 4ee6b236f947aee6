/* What Dense, Normalize and Attention share. They work on float32 rows where those lie, and on any other
 * operand through a copy. */
#ifndef BT_OPS_ROWS_H
#define BT_OPS_ROWS_H

#include "ops.h"

/* A box in the view's last two axes, from the element at `offset`. */
BT_INTERNAL bt_block bt_matrix_at(const bt_worker *worker, const bt_view *view, ptrdiff_t offset, size_t row,
                                  size_t rows, size_t column, size_t columns);

static inline bt_block bt_float_block(float *data, size_t rows, size_t pitch, size_t width) {
    return (bt_block){data, rows, width, (ptrdiff_t)pitch, 1, BT_FLOAT32, 1, 0};
}

static inline bt_block bt_turned(bt_block b) {
    return (bt_block){b.data, b.width, b.rows, b.step, b.pitch, b.dtype, b.scale, b.zero_point};
}

static inline bool bt_holds_rows(const bt_block *block) {
    return block->dtype == BT_FLOAT32 && block->step == 1;
}

/* As `load`, but with vectors also where the block's columns are contiguous. `spare` has room for
 * as many floats, unless it holds floats. */
#ifdef BT_FIRMWARE
#define bt_load_any(worker, block, out, pitch, spare)                                                        \
    ((void)(spare), bt_kernel((worker)->kernels, load)(block, out, pitch))
#else
void bt_load_any(const bt_worker *worker, const bt_block *block, float *out, size_t pitch, void *spare);
#endif

/* The block's rows: in place, or else in `scratch`. */
BT_INTERNAL bt_rows bt_rows_of(const bt_worker *worker, const bt_block *block, float *scratch);

/* Runs scale_sums with `out` as its outputs, by way of `scratch` if it must. */
BT_INTERNAL void bt_scale_into(const bt_worker *worker, bt_scale_args args, bt_block out, float *scratch);

/* A kept constant's floats or, if it is absent, `count` copies of `value`. */
BT_INTERNAL bt_status bt_floats_or(bt_model *model, const bt_view *view, float value, size_t count,
                                   const float **floats);

#endif
