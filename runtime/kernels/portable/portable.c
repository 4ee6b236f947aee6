/* Every kernel in plain C11. */
#include "rows.h"
#include "winograd.h"

BT_INLINE void add_pairs(uint32_t *sums, const int16_t *x, size_t x_step, const int16_t *weights) {
    for (size_t c = 0; c < BT_STRIP; c++)
        sums[c] +=
            (uint32_t)(x[c * x_step] * weights[2 * c]) + (uint32_t)(x[c * x_step + 1] * weights[2 * c + 1]);
}

BT_INLINE void add_products(float *sums, const float *x, size_t x_step, const float *weights) {
    for (size_t c = 0; c < BT_STRIP; c++) sums[c] = fmaf(x[c * x_step], weights[c], sums[c]);
}

typedef union {
    uint32_t integers[BT_STRIP];
    float floats[BT_STRIP];
} cell;

/* A float and a pair of int16 both take four bytes, so both types step through memory alike. */
BT_INLINE void accumulate(bool integer, cell *sums, const char *x, size_t x_step, const char *weights) {
    if (integer)
        add_pairs(sums->integers, (const void *)x, 2 * x_step, (const void *)weights);
    else
        add_products(sums->floats, (const void *)x, x_step, (const void *)weights);
}

BT_INLINE void gemm(bool integer, const bt_gemm_args *g) {
    for (size_t r = 0; r < g->rows; r++) {
        const char *a = (const char *)g->a + r * g->pitch, *weights = g->weights;
        cell sums;
        memcpy(&sums, (const char *)g->start + r * g->start_step * BT_CELL, BT_CELL);
        for (size_t k = 0; k < (integer ? g->depth / 2 : g->depth); k++)
            accumulate(integer, &sums, a + 4 * k, 0, weights + k * BT_CELL);
        memcpy((char *)g->sums + r * BT_CELL, &sums, BT_CELL);
    }
}

static void gemm_i16(const bt_gemm_args *g) { gemm(true, g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(false, g); }

BT_INLINE void depthwise(bool integer, const bt_depthwise_args *d) {
    for (size_t y = 0; y < d->rows; y++)
        for (size_t x = 0; x < d->width; x++) {
            const char *cells = (const char *)d->cells + (y * d->y_step + x * d->x_step) * BT_CELL;
            const char *weights = d->weights;
            cell sums;
            memcpy(&sums, d->start, BT_CELL);
            for (size_t i = 0; i < d->kernel_rows; i++)
                for (size_t j = 0; j < d->kernel_cells; j++, weights += BT_CELL)
                    accumulate(integer, &sums, cells + (i * d->i_step + j * d->j_step) * BT_CELL, 1, weights);
            memcpy((char *)d->sums + (y * d->sums_line + x * d->sums_step) * BT_CELL, &sums, BT_CELL);
        }
}

static void depthwise_i16(const bt_depthwise_args *d) { depthwise(true, d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(false, d); }

BT_INLINE void pair(bool bytes, bt_pair_args p, int16_t *restrict out) {
    for (size_t r = 0; r < p.rows; r++)
        for (size_t j = 0; j < p.cells; j++, out += 2 * BT_STRIP) {
            int16_t sides[2][BT_STRIP];
            for (size_t side = 0; side < 2; side++) {
                size_t y = (size_t)p.top + r, x = (size_t)p.left + j * p.step + side * p.gap;
                for (size_t c = 0; c < BT_STRIP; c++) sides[side][c] = (int16_t)p.padding;
                if (y >= p.height || x >= p.width) continue;
                size_t at = (y * p.width + x) * p.pitch;
                for (size_t c = 0; c < p.channels && c < BT_STRIP; c++)
                    sides[side][c] =
                        bytes ? ((const uint8_t *)p.image)[at + c] : ((const int16_t *)p.image)[at + c];
            }
            for (size_t c = 0; c < BT_STRIP; c++) out[2 * c] = sides[0][c], out[2 * c + 1] = sides[1][c];
        }
}

static void pair_u8(const bt_pair_args *p) { pair(true, *p, p->pairs); }
static void pair_i16(const bt_pair_args *p) { pair(false, *p, p->pairs); }

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = table[x[i]];
}

static void requantize(const bt_requantize_args *args) {
    bt_requantize_args q = *args;
    float low = (float)(q.low - q.zero_point), high = (float)(q.high - q.zero_point);
    for (size_t y = 0; y < q.rows; y++)
        for (size_t x = 0; x < q.width; x++) {
            const int32_t *sums = q.sums + (y * q.sums_line + x) * BT_STRIP;
            float values[BT_STRIP];
            uint8_t bytes[BT_STRIP] = {0};
            for (size_t c = 0; c < BT_STRIP; c++) values[c] = (float)sums[c] * q.multiplier[c];
            if (q.residual.data) {
                memcpy(bytes, q.residual.data + y * q.residual.line + x * q.residual.pitch, q.channels);
                for (size_t c = 0; c < BT_STRIP; c++)
                    values[c] += (float)(bytes[c] - q.residual_zero_point) * q.residual_scale;
            }
            for (size_t c = 0; c < BT_STRIP; c++)
                bytes[c] = (uint8_t)(nearest(clamp(values[c], low, high)) + q.zero_point);
            if (q.table) lookup(bytes, q.table, bytes, BT_STRIP);
            memcpy(q.out.data + y * q.out.line + x * q.out.pitch, bytes, q.channels);
        }
}

const bt_kernels bt_portable = {
    .name = "portable",
    .gemms = {{"i16", gemm_i16, BT_INT16, BT_BOUND_NONE, 0}, {"f32", gemm_f32, BT_FLOAT32, BT_BOUND_NONE, 0}},
    .pair_u8 = pair_u8,
    .pair_i16 = pair_i16,
    .depthwise_i16 = depthwise_i16,
    .depthwise_f32 = depthwise_f32,
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .requantize = requantize,
    .lookup = lookup,
    .store = store,
    BT_ROW_KERNELS,
};
