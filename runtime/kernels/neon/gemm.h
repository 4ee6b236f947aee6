/* Matrix products: a few rows by 16 or 8 channels, summed in registers, eight bytes of each row at a time.
 *
 * Define after: add_run. */
#ifndef BT_NEON_GEMM_H
#define BT_NEON_GEMM_H

#include "epilogue.h"

typedef enum { FLOATS, WORDS, PAIRS, QUADS, OCTETS, DOTS, SPLIT_DOTS, MATRICES } method;

/* Adds bytes `at` to `end` of each row, and returns the weights that follow. */
BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a,
                              size_t at, size_t end, const char *weights);

/* A matrix instruction holds 2 rows by 2 channels in a register. This turns sums into that form, or back. */
BT_INLINE void exchange_halves(size_t rows, size_t vectors, vec *sums) {
    EACH (i, rows / 2 * vectors) {
        vec *upper = sums + i / vectors * 2 * vectors + i % vectors, *lower = upper + vectors, was = *upper;
        SET("zip1 %0.2d, %1.2d, %2.2d", *upper, was, *lower);
        UPDATE1("zip2 %0.2d, %1.2d, %0.2d", *lower, was);
    }
}

BT_INLINE void gemm_tile(method how, size_t rows, size_t vectors, const bt_gemm_args *g, size_t first) {
    size_t held = how == MATRICES ? bt_round_up(rows, 2) : rows;
    const char *a[MAX_ROWS];
    vec sums[MAX_SUMS];
    EACH (r, held) a[r] = g->a.data + g->a.rows[first + bt_min(r, rows - 1)];
    const int32_t *start = (const int32_t *)g->start + first * g->start_pitch;
    EACH (r, held) {
        EACH (v, vectors) sums[r * vectors + v] = get(start + 4 * v);
        if (r + 1 < rows) start += g->start_pitch;
    }
    if (how == MATRICES) exchange_halves(held, vectors, sums);

    const char *weights = g->weights;
    const uint32_t *run = g->a.runs, *end = run + g->a.run_count;
    do weights = add_run(how, held, vectors, sums, a, *run, *run + g->a.run_bytes, weights);
    while (++run != end);

    if (how == MATRICES) exchange_halves(held, vectors, sums);
    end_tile(how != FLOATS, rows, vectors, sums, g->epilogue, g->sums, 4 * vectors, first, 0);
}

BT_INLINE void gemm_panel(method how, size_t rows, size_t vectors, bt_gemm_args g) {
    size_t count = g.a.row_count, r = 0;
    for (; r + rows <= count; r += rows) gemm_tile(how, rows, vectors, &g, r);
    if (rows > 4 && vectors == 4 && r + 4 <= count) {
        gemm_tile(how, 4, vectors, &g, r);
        r += 4;
    }
    for (; rows > 3 && r + 2 <= count; r += 2) gemm_tile(how, 2, vectors, &g, r);
    for (; r < count; r++) gemm_tile(how, 1, vectors, &g, r);
}

BT_INLINE void gemm(method how, size_t rows, const bt_gemm_args *g) {
    if (g->width == 16) gemm_panel(how, rows, 4, *g);
    if (g->width == 8) gemm_panel(how, rows, 2, *g);
}

/* The fields of a bt_gemm that follow from this file. A pass's weights take 24 KB, which any L1 cache holds.
 */
#define TILE_OF(count) .rows = count, .channels = 16, .lanes = 8, .pass_bytes = 1536, .fused_multiple = 8

#endif
