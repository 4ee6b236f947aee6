/* The loops of a matrix product and of a depthwise convolution, for a set that holds a cell in registers.
 * The set defines `cell` before including this file, and the functions declared here after it. */
#include "kernels.h"

#include <string.h>

enum { MAX_TILE = 12 };

BT_INLINE cell load_cell(const void *p);
BT_INLINE void store_cell(void *p, cell x);

/* Adds one step of each row of `a`: eight bytes times two cells for uint8, otherwise four times one. */
BT_INLINE void gemm_step(bt_dtype input, size_t rows, cell *sums, const char *a, size_t pitch,
                         const char *weights);

/* The sums plus one cell times another, channel by channel. */
BT_INLINE cell add_tap(bt_dtype input, cell sums, const void *x, const void *weights);

BT_INLINE int32_t word_at(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

BT_INLINE void gemm_tile(bt_dtype input, size_t rows, const bt_gemm_args *g, size_t first) {
    size_t step = input == BT_UINT8 ? 8 : 4;
    size_t bytes = g->depth * (input == BT_UINT8 ? 1 : input == BT_INT16 ? 2 : 4);
    const char *a = (const char *)g->a + first * g->pitch, *weights = g->weights;
    cell sums[MAX_TILE];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        sums[r] = load_cell((const char *)g->start + (first + r) * g->start_step * BT_CELL);
    }
    for (size_t at = 0; at < bytes; at += step)
        gemm_step(input, rows, sums, a + at, g->pitch, weights + at * BT_STRIP);
    UNROLLED for (size_t r = 0; r < rows; r++) store_cell((char *)g->sums + (first + r) * BT_CELL, sums[r]);
}

BT_INLINE void gemm(bt_dtype input, size_t tile, bt_gemm_args g) {
    size_t r = 0;
    for (; r + tile <= g.rows; r += tile) gemm_tile(input, tile, &g, r);
    for (; tile > 4 && r + 4 <= g.rows; r += 4) gemm_tile(input, 4, &g, r);
    if (r + 2 <= g.rows) gemm_tile(input, 2, &g, r), r += 2;
    if (r < g.rows) gemm_tile(input, 1, &g, r);
}

/* Neighbouring outputs share each load of the weights. */
BT_INLINE void depthwise_tile(bt_dtype input, size_t count, const bt_depthwise_args *d, size_t y, size_t x) {
    const char *weights = d->weights;
    cell sums[MAX_TILE];
    UNROLLED for (size_t n = 0; n < count; n++) sums[n] = load_cell(d->start);
    for (size_t i = 0; i < d->kernel_rows; i++)
        for (size_t j = 0; j < d->kernel_cells; j++, weights += BT_CELL) {
            size_t at = y * d->y_step + x * d->x_step + i * d->i_step + j * d->j_step;
            UNROLLED for (size_t n = 0; n < count; n++) {
                sums[n] =
                    add_tap(input, sums[n], (const char *)d->cells + (at + n * d->x_step) * BT_CELL, weights);
            }
        }
    UNROLLED for (size_t n = 0; n < count; n++) {
        store_cell((char *)d->sums + (y * d->sums_line + (x + n) * d->sums_step) * BT_CELL, sums[n]);
    }
}

BT_INLINE void depthwise(bt_dtype input, size_t tile, bt_depthwise_args d) {
    for (size_t y = 0; y < d.rows; y++) {
        size_t x = 0;
        for (; x + tile <= d.width; x += tile) depthwise_tile(input, tile, &d, y, x);
        for (; x < d.width; x++) depthwise_tile(input, 1, &d, y, x);
    }
}
