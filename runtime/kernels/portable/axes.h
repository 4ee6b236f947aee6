/* The kernels that work along an axis: of Softmax, ArgMax, Moments and Resize. A set builds them with its own
 * flags, as it does rows.h. */
#include "tokens.h"

#define BT_PLAIN_AXIS_KERNELS                                                                                \
    .argmax_row = argmax_row, .max_rows = max_rows, .deviate = deviate, .lerp_pixels = lerp_pixels
#define BT_AXIS_KERNELS                                                                                      \
    .softmax_columns = softmax_columns, .softmax_row = softmax_row, .sum_bytes = sum_bytes,                  \
    .argmax_columns = argmax_columns, BT_PLAIN_AXIS_KERNELS

#define EACH_COLUMN(c) IN_REGISTERS for (size_t c = 0; c < BT_COLUMNS; c++)

enum { SUM_LANES = 16 };

static const float decay_terms[] = {0.0013324005f, 0.009666204f, 0.05550524f, 0.24022353f, 0.6931471f, 1};

/* e to a power that is not positive. At the floor, the power of two has no bits set. */
BT_INLINE float decay(float d) {
    d = maximum(d, -88);
    float rounded = fmaf(d, 1.44269504f, BT_EXPONENT_ROUNDER);
    float r = fmaf(d, 1.44269504f, BT_EXPONENT_ROUNDER - rounded);
    float p = decay_terms[0];
    UNROLLED for (size_t k = 1; k < 6; k++) p = fmaf(p, r, decay_terms[k]);
    return p * float_of(bits_of(rounded) << 23);
}

/* ---- Down the columns of a tile, so that a short axis fills vectors too ---- */

BT_INLINE void softmax_columns_as(bool logarithm, float *x, size_t n, size_t width) {
    float most[BT_COLUMNS], sums[SUM_LANES][BT_COLUMNS];
    EACH_COLUMN (c) most[c] = -INFINITY;
    for (size_t i = 0; i < n; i++)
        EACH_COLUMN (c) most[c] = GREATER(most[c], x[i * width + c]);
    size_t lanes = bt_min(n, SUM_LANES);
    ROLLED for (size_t lane = 0; lane < lanes; lane++) {
        float sum[BT_COLUMNS] = {0};
        for (size_t i = lane; i < n; i += SUM_LANES)
            EACH_COLUMN (c) {
                float d = x[i * width + c] - most[c], e = decay(d);
                x[i * width + c] = logarithm ? d : e;
                sum[c] += e;
            }
        EACH_COLUMN (c) sums[lane][c] = sum[c];
    }
    ROLLED for (size_t half = SUM_LANES / 2; half; half /= 2) {
        ROLLED for (; lanes > half; lanes--) {
            const float *restrict upper = sums[lanes - 1];
            float *restrict lower = sums[lanes - 1 - half];
            EACH_COLUMN (c) lower[c] += upper[c];
        }
    }
    float by[BT_COLUMNS];
    EACH_COLUMN (c) by[c] = logarithm ? exact_log(sums[0][c]) : 1 / sums[0][c];
    for (size_t i = 0; i < n; i++, x += width)
        EACH_COLUMN (c) x[c] = canonical(logarithm ? x[c] - by[c] : x[c] * by[c]);
}

static inline void softmax_columns(float *x, size_t n, size_t width, bool logarithm) {
    for (size_t first = 0; first < width; first += BT_COLUMNS)
        if (logarithm)
            softmax_columns_as(true, x + first, n, width);
        else
            softmax_columns_as(false, x + first, n, width);
}

static inline void argmax_columns(const float *x, size_t n, size_t width, int32_t *restrict out) {
    for (size_t first = 0; first < width; first += BT_COLUMNS) {
        float most[BT_COLUMNS];
        int32_t best[BT_COLUMNS] = {0};
        EACH_COLUMN (c) most[c] = -INFINITY;
        for (int32_t i = 0; i < (int32_t)n; i++)
            EACH_COLUMN (c) {
                float value = x[(size_t)i * width + first + c];
                int32_t index = i & -(int32_t)(most[c] < value);
                best[c] = index > best[c] ? index : best[c];
                most[c] = maximum(most[c], value);
            }
        EACH_COLUMN (c) out[first + c] = best[c];
    }
}

/* ---- Along one row of at least SUM_LANES. Its last vector overlaps the one before ---- */

#define EACH_SUM(c) IN_REGISTERS for (size_t c = 0; c < SUM_LANES; c++)

/* Arm's GREATER forgets what came before a signalling NaN. That matters to an ArgMax. */
static float greatest_of(const float *x, size_t n) {
    float most[SUM_LANES];
    EACH_SUM (c) most[c] = maximum(-INFINITY, x[n - SUM_LANES + c]);
    for (size_t at = 0; at + SUM_LANES < n; at += SUM_LANES)
        EACH_SUM (c) most[c] = maximum(most[c], x[at + c]);
    UNROLLED for (size_t halving = 1; halving <= 4; halving++) {
        size_t half = (size_t)SUM_LANES >> halving;
        ROLLED for (size_t c = 0; c < half; c++) most[c] = maximum(most[c], most[half + c]);
    }
    return most[0];
}

static inline void softmax_row(const float *x, size_t n, bool logarithm, float *restrict out) {
    float most = greatest_of(x, n), sums[SUM_LANES] = {0}, last[2 * SUM_LANES] = {0};
    size_t rest = n % SUM_LANES;
    EACH_SUM (c) last[c] = decay(x[n - SUM_LANES + c] - most);
    for (size_t at = 0; at < n - rest; at += SUM_LANES)
        EACH_SUM (c) sums[c] += out[at + c] = decay(x[at + c] - most);
    EACH_SUM (c) sums[c] += last[SUM_LANES - rest + c];
    UNROLLED for (size_t halving = 1; halving <= 4; halving++) {
        size_t half = (size_t)SUM_LANES >> halving;
        ROLLED for (size_t c = 0; c < half; c++) sums[c] += sums[half + c];
    }
    if (logarithm) {
        float total = exact_log(sums[0]);
        for (size_t next = 0; next < n; next += SUM_LANES) {
            size_t at = bt_min(next, n - SUM_LANES);
            EACH_SUM (c) out[at + c] = canonical(x[at + c] - most - total);
        }
        return;
    }
    float factor = 1 / sums[0];
    for (size_t at = 0; at < n - rest; at += SUM_LANES)
        EACH_SUM (c) out[at + c] = canonical(out[at + c] * factor);
    EACH_SUM (c) out[n - SUM_LANES + c] = canonical(last[c] * factor);
}

static void max_rows(const bt_rows *a, float *out) {
    for (size_t r = 0; r < a->count; r++) out[r] = greatest_of(a->x + (ptrdiff_t)r * a->pitch, a->width);
}

static void argmax_row(const float *x, size_t n, int32_t *out) {
    float most = greatest_of(x, n);
    int32_t first = INT32_MAX;
    for (int32_t i = 0; i < (int32_t)n; i++) {
        int32_t index = i | (INT32_MAX & ((x[i] == most) - 1)); /* as a choice, GCC leaves it scalar on Arm */
        first = index < first ? index : first;
    }
    *out = most == -INFINITY ? 0 : first;
}

/* ---- Moments ---- */

static void deviate(const bt_rows *rows, const float *from, float *restrict sums, float *restrict squares) {
    bt_rows a = *rows;
    for (size_t r = 0; r < a.count; r++)
        for (size_t c = 0; c < a.width; c++) {
            float d = (a.x + (ptrdiff_t)r * a.pitch)[c] - from[c];
            sums[c] += d;
            squares[c] = fmaf(d, d, squares[c]);
        }
}

static inline void sum_bytes(const bt_block *block, uint16_t *restrict sums, uint32_t *restrict squares) {
    bt_block b = *block;
    for (size_t next = 0; next < b.width; next += BT_SUMMED_BYTES) {
        size_t first = bt_min(next, b.width - BT_SUMMED_BYTES);
        uint16_t sum[BT_SUMMED_BYTES] = {0};
        uint32_t square[BT_SUMMED_BYTES] = {0};
        for (size_t r = 0; r < b.rows; r++) {
            const uint8_t *x = (const uint8_t *)b.data + (ptrdiff_t)r * b.pitch + first;
            IN_REGISTERS for (size_t c = 0; c < BT_SUMMED_BYTES; c++) {
                sum[c] = (uint16_t)(sum[c] + x[c]);
                square[c] += (uint16_t)(x[c] * x[c]);
            }
        }
        memcpy(sums + first, sum, sizeof sum);
        memcpy(squares + first, square, sizeof square);
    }
}

/* ---- Resize ---- */

/* What a pixel writes past its end, the next one writes over. */
static void lerp_pixels(const bt_lerp_args *args, float *restrict out) {
    bt_lerp_args p = *args;
    for (size_t i = 0; i < p.count; i++, out += p.channels) {
        const float *a = p.x + (p.pairs[2 * i] - p.first) * p.channels;
        const float *b = p.x + (p.pairs[2 * i + 1] - p.first) * p.channels;
        float fraction = p.fractions[i];
        for (size_t at = 0; at < p.channels; at += BT_COLUMNS)
            EACH_COLUMN (c) out[at + c] = a[at + c] + (b[at + c] - a[at + c]) * fraction;
    }
}
