#include "view.h"

size_t bt_element_bytes(uint32_t dtype) {
    switch (dtype) {
    case BT_UINT8:
    case BT_INT8: return 1;
    case BT_UINT16:
    case BT_INT16:
    case BT_FLOAT16:
    case BT_BFLOAT16: return 2;
    case BT_FLOAT32:
    case BT_INT32: return 4;
    case BT_INT64: return 8;
    default: return 0;
    }
}

bool bt_same_shape(const bt_view *a, const bt_view *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

size_t bt_row_pitch(const bt_view *v) {
    if (v->rank == 0) return 1;
    size_t width = v->shape[v->rank - 1];
    if (width > 1 && v->strides[v->rank - 1] != 1) return 0;
    int64_t pitch = 0;
    int64_t rows = 1;
    for (size_t i = v->rank - 1; i--; rows *= (int64_t)v->shape[i]) {
        if (v->shape[i] == 1) continue;
        if (rows == 1) pitch = v->strides[i];
        if (pitch < (int64_t)width || v->strides[i] != pitch * rows) return 0;
    }
    return rows == 1 ? width : (size_t)pitch;
}

bool bt_is_dense(const bt_view *v) { return v->rank == 0 || bt_row_pitch(v) == v->shape[v->rank - 1]; }

bool bt_is_constant(const bt_view *v, bt_dtype dtype, size_t count) {
    return v->tensor->space == BT_CONSTANT && v->dtype == dtype && v->count == count && bt_is_dense(v);
}

bool bt_is_writable(const bt_view *v) {
    for (size_t i = 0; i < v->rank; i++) {
        ptrdiff_t reach = 0; /* of the axes with shorter steps */
        for (size_t j = 0; j < v->rank; j++)
            if (j != i && v->strides[j] <= v->strides[i]) reach += bt_along(v, j, v->shape[j] - 1);
        if (v->shape[i] > 1 && (v->strides[i] <= 0 || v->strides[i] <= reach)) return false;
    }
    return true;
}

const float *bt_floats(const bt_worker *worker, const bt_block *b, float *scratch) {
    if (b->dtype == BT_FLOAT32 && b->step == 1 && (b->rows == 1 || b->pitch == (ptrdiff_t)b->width))
        return b->data;
    bt_kernel(worker->kernels, load)(b, scratch, b->width);
    return scratch;
}

static void remove_axis(bt_view *v, size_t axis) {
    v->rank--;
    for (size_t i = axis; i < v->rank; i++) {
        v->shape[i] = v->shape[i + 1];
        v->strides[i] = v->strides[i + 1];
    }
}

static void merge_axes(bt_view *const *views, size_t count) {
    for (size_t axis = views[0]->rank; axis--;) {
        bool single = views[0]->shape[axis] == 1;
        bool continues = axis + 1 < views[0]->rank;
        for (size_t i = 0; i < count && continues; i++)
            continues = views[i]->strides[axis] ==
                        (int64_t)views[i]->strides[axis + 1] * (int64_t)views[i]->shape[axis + 1];
        for (size_t i = 0; i < count && (single || continues); i++) {
            if (!single) views[i]->shape[axis + 1] *= views[i]->shape[axis];
            remove_axis(views[i], axis);
        }
    }
    for (size_t i = 0; i < count; i++)
        for (bt_view *v = views[i]; v->rank < 3; v->rank++) {
            for (size_t axis = 2; axis; axis--) {
                v->shape[axis] = v->shape[axis - 1];
                v->strides[axis] = v->strides[axis - 1];
            }
            v->shape[0] = 1;
            v->strides[0] = 0;
        }
}

/* The shortest step along an axis in any view that moves along it. */
static size_t least_stride(bt_view *const *views, size_t count, size_t axis) {
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < count; i++) {
        ptrdiff_t stride = views[i]->strides[axis];
        if (stride) least = bt_min(least, (size_t)(stride < 0 ? -stride : stride));
    }
    return least;
}

static void swap_axes(bt_view *const *views, size_t count, size_t a, size_t b) {
    for (size_t i = 0; i < count; i++) {
        bt_view *v = views[i], was = *v;
        v->shape[a] = was.shape[b], v->strides[a] = was.strides[b];
        v->shape[b] = was.shape[a], v->strides[b] = was.strides[a];
    }
}

/* Gives small tiles the longest axis as their layers. The axes that tiles do not span are then ordered so
 * that tiles which share cache lines follow each other. */
static void sort_axes(bt_view *const *views, size_t count, size_t elements) {
    const size_t *shape = views[0]->shape, layers = views[0]->rank - 3;
    size_t area = shape[layers + 1] * shape[layers + 2];
    for (size_t k = 0; k < layers; k++)
        if (8 * (uint64_t)area * shape[layers] < elements && shape[k] > shape[layers])
            swap_axes(views, count, k, layers);
    for (size_t next = 1; next < layers + (2 * area > elements); next++)
        for (size_t k = next; k && least_stride(views, count, k - 1) < least_stride(views, count, k); k--)
            swap_axes(views, count, k - 1, k);
}

bt_tiling bt_tile_views(bt_step *step, bt_view *const *views, size_t count, size_t elements) {
    merge_axes(views, count);
    if (BT_SIZED(true, false)) sort_axes(views, count, elements);
    size_t sizes[3];
    size_t rank = views[0]->rank;
    size_t most = elements, all = elements;
    for (size_t i = BT_SIZED(0, 1); i < count;
         i++) /* a tile of a transposed view takes whole cache lines of it */
        if (views[i]->strides[rank - 2] == 1 && views[i]->strides[rank - 1] > 1)
            most = elements / bt_min(views[0]->shape[rank - 2], 16);
    step->tasks = views[0]->count;
    for (size_t i = 0; i < 3; i++) {
        size_t whole = views[0]->shape[rank - 1 - i];
        sizes[i] = bt_min(whole, i ? elements : most);
        elements /= sizes[i];
        step->tasks = step->tasks / whole * bt_divide_up(whole, sizes[i]);
    }
    return (bt_tiling){
        .layers = sizes[2], .rows = sizes[1], .width = sizes[0], .downwards = BT_SIZED(most < all, false)};
}

bt_tile bt_tile_of(const bt_view *v, bt_tiling tiling, size_t task) {
    bt_tile tile = {.layers = tiling.layers, .rows = tiling.rows, .width = tiling.width};
    size_t *sizes[3] = {&tile.width, &tile.rows, &tile.layers};
    size_t one = 1;
    for (size_t turn = 0; turn < v->rank; turn++) {
        size_t i = turn ^ (BT_SIZED(tiling.downwards, false) && turn < 2), axis = v->rank - 1 - i;
        size_t *size = i < 3 ? sizes[i] : &one;
        if (*size == v->shape[axis]) continue;
        size_t tiles = bt_divide_up(v->shape[axis], *size);
        tile.position[axis] = task % tiles * *size;
        *size = bt_min(*size, v->shape[axis] - tile.position[axis]);
        task /= tiles;
    }
    return tile;
}

bt_block bt_tile_block(const bt_worker *worker, const bt_view *v, const bt_tile *tile) {
    ptrdiff_t offset = 0;
    for (size_t i = 0; i < v->rank; i++) offset += bt_along(v, i, tile->position[i]);
    return bt_block_at(worker, v, offset, tile->rows, v->strides[v->rank - 2], tile->width,
                       v->strides[v->rank - 1]);
}

#ifndef BT_FIRMWARE
void bt_move_tile(const bt_worker *worker, const bt_tile *tile, size_t element, void *out,
                  const ptrdiff_t *out_strides, const void *in, const ptrdiff_t *in_strides) {
    bt_move_args m = {.out = out, .in = in, .element = element};
    size_t sizes[] = {tile->layers, tile->rows, tile->width};
    for (size_t i = 0; i < 3; i++)
        m.axes[i] =
            (bt_move_axis){sizes[i], out_strides[i] * (ptrdiff_t)element, in_strides[i] * (ptrdiff_t)element};
    worker->kernels->lanes->move(&m);
}
#endif
