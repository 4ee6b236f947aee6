#include "rows.h"

bt_block bt_matrix_at(const bt_worker *worker, const bt_view *view, ptrdiff_t offset, size_t row, size_t rows,
                      size_t column, size_t columns) {
    size_t down = view->rank - 2, across = view->rank - 1;
    offset += bt_along(view, down, row) + bt_along(view, across, column);
    return bt_block_at(worker, view, offset, rows, view->strides[down], columns, view->strides[across]);
}

#ifndef BT_FIRMWARE
/* x86's own `load` transposes floats faster than a move does. */
static bool load_transposes(const bt_block *b) {
#ifdef __x86_64__
    return b->dtype == BT_FLOAT32 && b->rows >= 8 && b->width >= 8;
#else
    return (void)b, false;
#endif
}

void bt_load_any(const bt_worker *worker, const bt_block *block, float *out, size_t pitch, void *spare) {
    bt_block b = *block;
    if (worker->kernels->lanes && b.pitch == 1 && b.step > 1 && b.rows > 1 && b.dtype != BT_INT64 &&
        !load_transposes(&b)) {
        bool floats = b.dtype == BT_FLOAT32;
        ptrdiff_t element = (ptrdiff_t)bt_element_bytes(b.dtype);
        b.data = floats ? out : spare;
        b.pitch = (ptrdiff_t)(floats ? pitch : b.width);
        worker->kernels->lanes->move(&(bt_move_args){
            .out = b.data,
            .in = block->data,
            .element = (size_t)element,
            .axes = {{1, 0, 0}, {b.rows, b.pitch * element, element}, {b.width, element, b.step * element}}});
        b.step = 1;
        if (floats) return;
    }
    worker->kernels->load(&b, out, pitch);
}
#endif

bt_rows bt_rows_of(const bt_worker *worker, const bt_block *block, float *scratch) {
    if (bt_holds_rows(block))
        return (bt_rows){
            .x = block->data, .pitch = block->pitch, .count = block->rows, .width = block->width};
    bt_kernel(worker->kernels, load)(block, scratch, block->width);
    return (bt_rows){
        .x = scratch, .pitch = (ptrdiff_t)block->width, .count = block->rows, .width = block->width};
}

void bt_scale_into(const bt_worker *worker, bt_scale_args args, bt_block out, float *scratch) {
    bool direct = bt_holds_rows(&out);
    args.out = direct ? out.data : scratch;
    args.pitch = direct ? out.pitch : (ptrdiff_t)out.width;
    bt_kernel(worker->kernels, scale_sums)(&args);
    if (!direct) bt_kernel(worker->kernels, store)(&out, scratch, out.width);
}

bt_status bt_floats_or(bt_model *model, const bt_view *view, float value, size_t count,
                       const float **floats) {
    if (view->tensor) {
        *floats = bt_constant(view);
        return BT_OK;
    }
    float *filled = bt_model_allocate(model, count, sizeof *filled);
    if (!filled) return bt_out_of_memory();
    for (size_t i = 0; i < count; i++) filled[i] = value;
    *floats = filled;
    return BT_OK;
}
