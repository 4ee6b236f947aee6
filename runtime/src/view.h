/* Asking about views, and reaching their elements. */
#ifndef BT_VIEW_H
#define BT_VIEW_H

#include "model.h"

/* 0 for a number that is not a type. */
BT_INTERNAL size_t bt_element_bytes(uint32_t dtype);

BT_INTERNAL bool bt_same_shape(const bt_view *a, const bt_view *b);
BT_INTERNAL bool bt_is_dense(const bt_view *view);

/* Whether the view is a dense constant of this type and element count. */
BT_INTERNAL bool bt_is_constant(const bt_view *view, bt_dtype dtype, size_t count);

static inline bool bt_absent_or_constant(const bt_view *view, bt_dtype dtype, size_t count) {
    return !view->tensor || bt_is_constant(view, dtype, count);
}

/* Whether no two positions share an element, as is plain when strides nest in some order. */
BT_INTERNAL bool bt_is_writable(const bt_view *view);

/* For a view made of evenly spaced, contiguous rows along its last axis: that spacing. Otherwise 0. */
BT_INTERNAL size_t bt_row_pitch(const bt_view *view);

static inline char *bt_at(const bt_worker *worker, const bt_view *view, ptrdiff_t offset) {
    return worker->data[view->index] + ((ptrdiff_t)view->offset + offset) * (ptrdiff_t)view->element;
}

/* A constant's memory, while the model loads. */
static inline const void *bt_constant(const bt_view *view) {
    return (const char *)view->tensor->data + view->offset * view->element;
}

static inline ptrdiff_t bt_along(const bt_view *view, size_t axis, size_t index) {
    return view->strides[axis] * (ptrdiff_t)index;
}

static inline bt_block bt_block_at(const bt_worker *worker, const bt_view *view, ptrdiff_t offset,
                                   size_t rows, ptrdiff_t pitch, size_t width, ptrdiff_t step) {
    return (bt_block){.data = bt_at(worker, view, offset),
                      .rows = rows,
                      .width = width,
                      .pitch = pitch,
                      .step = width > 1 ? step : 1,
                      .dtype = view->dtype,
                      .scale = view->scale,
                      .zero_point = view->zero_point};
}

/* The block as dense floats: in place if that is what it holds, and otherwise in `scratch`. */
BT_INTERNAL const float *bt_floats(const bt_worker *worker, const bt_block *block, float *scratch);

/* ---- Tiles: a task is a box in the last three axes, of views that have one shape ---- */

typedef struct {
    size_t layers, rows, width;
    bool downwards; /* tasks go down the rows first, as a transposed view lies */
} bt_tiling;

typedef struct {
    size_t position[BT_MAX_RANK], layers, rows, width;
} bt_tile;

/* Merges the axes that every view allows, leaving at least three, and sets the step's tasks. */
BT_INTERNAL bt_tiling bt_tile_views(bt_step *step, bt_view *const *views, size_t count, size_t elements);
BT_INTERNAL bt_tile bt_tile_of(const bt_view *view, bt_tiling tiling, size_t task);

/* The tile's first layer, from which bt_layer gives the others. */
BT_INTERNAL bt_block bt_tile_block(const bt_worker *worker, const bt_view *view, const bt_tile *tile);

#ifndef BT_FIRMWARE
static inline const ptrdiff_t *bt_tile_strides(const bt_view *view) { return view->strides + view->rank - 3; }

/* Whether the elements of a tile of this size follow each other. */
static inline bool bt_is_flat(const bt_view *view, size_t layers, size_t rows, size_t width) {
    const ptrdiff_t *strides = bt_tile_strides(view);
    return (width == 1 || strides[2] == 1) && (rows == 1 || strides[1] == (ptrdiff_t)width) &&
           (layers == 1 || strides[0] == (ptrdiff_t)(rows * width));
}

/* For a set with `lanes`: moves a tile between two layouts, which each have three strides. */
void bt_move_tile(const bt_worker *worker, const bt_tile *tile, size_t element, void *out,
                  const ptrdiff_t *out_strides, const void *in, const ptrdiff_t *in_strides);
#endif

static inline bt_block bt_layer(const bt_view *view, bt_block first, size_t layer) {
    first.data = (char *)first.data + bt_along(view, view->rank - 3, layer) * (ptrdiff_t)view->element;
    return first;
}

#endif
