/* Copy and Table: stored values from one view to another of its shape, as they are or through a table. */
#include "ops.h"

enum { COPY_TILE_BYTES = 8192 };

/* One element at a time, with the longer side innermost. */
BT_INLINE void move_elements(bt_block to, bt_block from, ptrdiff_t element, const uint8_t *table) {
    if (to.width < 8 && to.rows > to.width) {
        to = (bt_block){
            .data = to.data, .rows = to.width, .width = to.rows, .pitch = to.step, .step = to.pitch};
        from = (bt_block){.data = from.data, .pitch = from.step, .step = from.pitch};
    }
    for (ptrdiff_t r = 0; r < (ptrdiff_t)to.rows; r++) {
        uint8_t *target = (uint8_t *)to.data + r * to.pitch * element;
        const uint8_t *source = (const uint8_t *)from.data + r * from.pitch * element;
        UNROLLED_BY_8 for (ptrdiff_t i = 0; i < (ptrdiff_t)to.width; i++)
            memcpy(target + i * to.step * element,
                   table ? &table[source[i * from.step]] : source + i * from.step * element, (size_t)element);
    }
}

/* Short rows are common, and a call for each would take longer than the copy. */
static void move_row(uint8_t *to, const uint8_t *from, size_t bytes) {
    if (bytes < 16 || bytes > 128) {
        memcpy(to, from, bytes);
        return;
    }
    for (size_t i = 0; i + 16 < bytes; i += 16) memcpy(to + i, from + i, 16);
    memcpy(to + bytes - 16, from + bytes - 16, 16);
}

static void move_block(const bt_kernels *kernels, bt_block to, bt_block from, ptrdiff_t element,
                       const uint8_t *table) {
    bool joins =
        element == 1 && to.step == 1 && to.pitch == (ptrdiff_t)to.width && from.pitch == 1 && from.step > 0;
    if (to.step == 1 && from.step == 1 && to.width >= 8) {
        for (ptrdiff_t r = 0; r < (ptrdiff_t)to.rows; r++) {
            uint8_t *target = (uint8_t *)to.data + r * to.pitch * element;
            const uint8_t *source = (const uint8_t *)from.data + r * from.pitch * element;
            if (table)
                bt_kernel(kernels, lookup)(source, table, target, to.width);
            else
                move_row(target, source, to.width * (size_t)element);
        }
    } else if (table) {
        move_elements(to, from, 1, table);
    } else if (joins && to.width == 3) {
        bt_kernel(kernels, interleave)(from.data, (size_t)from.step, to.data, to.rows);
    } else {
        switch (element) {
        case 1: move_elements(to, from, 1, NULL); break;
        case 2: move_elements(to, from, 2, NULL); break;
        case 4: move_elements(to, from, 4, NULL); break;
        default: move_elements(to, from, 8, NULL);
        }
    }
}

#ifndef BT_FIRMWARE
/* Only long runs are looked up in vectors, so a side with gaps goes through scratch. */
static void look_up_tile(const bt_worker *worker, const bt_view *out, const bt_view *x, const bt_tile *tile,
                         const uint8_t *table) {
    const ptrdiff_t dense[] = {(ptrdiff_t)(tile->rows * tile->width), (ptrdiff_t)tile->width, 1};
    uint8_t *to = bt_tile_block(worker, out, tile).data, *from = bt_tile_block(worker, x, tile).data;
    uint8_t *scratch = (uint8_t *)worker->scratch;
    bool gathers = !bt_is_flat(x, tile->layers, tile->rows, tile->width),
         scatters = !bt_is_flat(out, tile->layers, tile->rows, tile->width);
    if (gathers) bt_move_tile(worker, tile, 1, scratch, dense, from, bt_tile_strides(x));
    worker->kernels->lookup(gathers ? scratch : from, table, scatters ? scratch : to,
                            tile->layers * tile->rows * tile->width);
    if (scatters) bt_move_tile(worker, tile, 1, to, bt_tile_strides(out), scratch, dense);
}
#endif

static void run_copy_or_table(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0], *x = &step->views[1];
    const uint8_t *table = step->view_count > 2 ? (const uint8_t *)bt_at(worker, &step->views[2], 0) : NULL;
    bt_tile tile = bt_tile_of(out, *(const bt_tiling *)step->plan, task);
    bt_block to = bt_tile_block(worker, out, &tile), from = bt_tile_block(worker, x, &tile);
#ifndef BT_FIRMWARE
    if (worker->kernels->lanes) {
        if (table)
            look_up_tile(worker, out, x, &tile, table);
        else
            bt_move_tile(worker, &tile, out->element, to.data, bt_tile_strides(out), from.data,
                         bt_tile_strides(x));
        return;
    }
#endif
    for (size_t layer = 0; layer < tile.layers; layer++)
        move_block(worker->kernels, bt_layer(out, to, layer), bt_layer(x, from, layer),
                   (ptrdiff_t)out->element, table);
}

static bt_status prepare_copy_or_table(bt_step *step, bt_model *model) {
    bt_view *out = &step->views[0], *x = &step->views[1];
    BT_REQUIRE(step, bt_same_shape(out, x), "wrong shapes");
    if (step->view_count > 2)
        BT_REQUIRE(step,
                   x->element == 1 && out->element == 1 && bt_is_constant(&step->views[2], out->dtype, 256),
                   "bad table");
    else
        BT_REQUIRE(step, x->dtype == out->dtype, "wrong types");
    bt_tiling tiling = bt_tile_views(step, (bt_view *[]){out, x}, 2, COPY_TILE_BYTES / out->element);
    step->run = run_copy_or_table;
    if (BT_SIZED(step->view_count > 2, false)) step->scratch_bytes = COPY_TILE_BYTES;
    return bt_keep_plan(step, model, &tiling, sizeof tiling);
}

BT_INTERNAL const bt_operator bt_copy_operator = {"copy", prepare_copy_or_table, 2, 2, 0, 0};
BT_INTERNAL const bt_operator bt_table_operator = {"table", prepare_copy_or_table, 3, 3, 0, 0};
