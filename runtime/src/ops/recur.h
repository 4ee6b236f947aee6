/* A recurrent layer's two products: rows of floats times constant weights, which may be integers. */
#ifndef BT_RECUR_H
#define BT_RECUR_H

#include "ops.h"

enum { RECUR_ROWS = BT_SIZED(48, 2) }; /* that a product takes at a time */

/* Each gate's outputs, and each row of inputs, run on to a multiple of BT_MAX_LANES. */
typedef struct {
    const bt_gemm *gemm;
    const char *weights;
    const float *bias, *scales;   /* no scales for float weights */
    const uint32_t *starts;       /* if rows are split into two of bytes: what each sum starts from */
    size_t terms, pitch, columns; /* the last two with the padding */
    size_t run_bytes, column_bytes;
    float levels;
    uint32_t rows[2 * RECUR_ROWS];
} recur_product;

/* The weights of some gates as the artifact holds them, and a bias and perhaps a scale for each row. */
typedef struct {
    const char *weights, *bias, *scales;
    size_t gates, units, terms;
} recur_source;

BT_INTERNAL bt_status bt_plan_recur_product(bt_model *model, const recur_source *source, recur_product *p);

/* `gates` runs of `units` floats that may be unaligned, each padded with zeros. NULL without memory. */
BT_INTERNAL float *bt_padded_gates(bt_model *model, const char *values, size_t gates, size_t units);

/* For bt_recur_product's `scratch`. */
static inline size_t recur_scratch_bytes(const recur_product *p, size_t rows) {
    return bt_round_up((rows + 1) * (2 * BT_MAX_CHANNELS * sizeof(float) + p->pitch * sizeof(int16_t)),
                       BT_CACHE_LINE);
}

/* The rows of `out` are `pitch` apart. `backwards` takes the weights from the last to the first, which finds
 * more of them in the cache after a pass the other way. */
BT_INTERNAL void bt_recur_product(const bt_kernels *kernels, const recur_product *p, const float *x,
                                  size_t rows, float *out, size_t pitch, bool backwards, char *scratch);

#endif
