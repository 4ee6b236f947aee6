/* What the kernels of the operators on rows and axes take. docs/spec/arithmetic.md names the values. */
#ifndef BT_TOKENS_H
#define BT_TOKENS_H

#include "products.h"

enum { BT_WORD_LEVELS = 32767, BT_QUERY_LANES = 16, BT_KEY_GROUP = 4 };

/* Rows of floats, and what weighs each column: a gain and a shift, which are both there or both NULL. */
typedef struct {
    const float *x;
    ptrdiff_t pitch;
    size_t count, width;
    const float *gain, *shift;
} bt_rows;

/* out = clamp(round(u, inverses[row]) + zeros[row], 0, 255) ^ flip */
typedef struct {
    bt_rows rows;
    const float *inverses;
    const int32_t *zeros;
    uint8_t flip;
    uint8_t *out;
    size_t pitch;
} bt_bytes_args;

/* out = activation(fma(float(sum - zeros[row] * totals[c]) * steps[row], multiplier[c], offset[c])) +
 * residual, with any NaN as 0x7FC00000. */
typedef struct {
    const int32_t *sums;
    size_t rows, channels, width; /* the last between rows of sums */
    const int32_t *zeros, *totals;
    const float *steps, *multiplier, *offset;
    bt_activation activation;
    const float *residual; /* may be NULL */
    float *out;
    ptrdiff_t pitch, residual_pitch;
} bt_scale_args;

/* The width of a tile's columns is a multiple of the first. `sum_bytes` takes rows of at least the second. */
enum { BT_COLUMNS = BT_SIZED(16, 1), BT_SUMMED_BYTES = 32 };

/* Pixel i lies between the pixels pairs[2 * i] and pairs[2 * i + 1], of which `x` starts with `first`. Both
 * `x` and the result run on for BT_COLUMNS floats. */
typedef struct {
    const float *x;
    size_t first, channels, count;
    const uint32_t *pairs;
    const float *fractions;
} bt_lerp_args;

/* Scores lie as [key][query], so that every sum runs down the lanes. */
typedef struct {
    void *scores;
    size_t keys, queries; /* the latter a multiple of BT_QUERY_LANES */
    const float *mask;    /* as the scores, or one for each key */
    bool whole_mask;
    float scale;
    /* Only for integers, where `scores` is spoiled. Floats get their shares in its place. */
    const float *query_steps, *key_steps, *value_steps;
    /* [key / BT_KEY_GROUP][query][BT_KEY_GROUP]. For this, `scores` has room for a whole last group. */
    int16_t *shares;
    float *out_steps; /* for each query, what turns its sums of shares times values into outputs */
} bt_softmax_args;

#endif
