/* Every kernel in plain C11. */
#include "pixels.h"
#include "axes.h"
#include "recurrent.h"
#include "rows.h"
#include "stack.h"
#include "winograd.h"

enum { LANES = 16 };

typedef union {
    uint32_t integers[LANES];
    float floats[LANES];
} lanes;

/* A float and a pair of int16 both take four bytes, so both types step through memory alike. */
BT_INLINE void accumulate(bool integer, lanes *sums, const void *x, size_t x_step, const void *weights) {
    const int16_t *pairs = x, *w = weights;
    ROLLED for (size_t c = 0; c < LANES; c++) if (integer) sums->integers[c] +=
        (uint32_t)(pairs[2 * c * x_step] * w[2 * c]) + (uint32_t)(pairs[2 * c * x_step + 1] * w[2 * c + 1]);
    else sums->floats[c] = fmaf(((const float *)x)[c * x_step], ((const float *)weights)[c], sums->floats[c]);
}

BT_INLINE void gemm(bool integer, bt_gemm_args g) {
    for (size_t r = 0; r < g.a.row_count; r++) {
        const lanes *weights = g.weights;
        lanes sums;
        memcpy(&sums, (const uint32_t *)g.start + r * g.start_pitch, sizeof sums);
        for (size_t t = 0; t < g.a.run_count; t++)
            for (size_t at = 0; at < g.a.run_bytes; at += 4)
                accumulate(integer, &sums, g.a.data + g.a.rows[r] + g.a.runs[t] + at, 0, weights++);
        memcpy((lanes *)g.sums + r, &sums, sizeof sums);
    }
}

BT_INLINE void depthwise(bool integer, bt_depthwise_args d) {
    lanes *out = d.sums;
    for (size_t x = 0; x < d.pixels; x++)
        for (size_t c = 0; c < d.channels; c += LANES) {
            const uint32_t *weights = (const uint32_t *)d.weights + c;
            lanes sums;
            memcpy(&sums, (const uint32_t *)d.start + c, sizeof sums);
            for (size_t q = 0; q < d.plane_count; q++)
                for (size_t j = 0; j < d.columns; j++, weights += d.weights_pitch) {
                    size_t at = (x * d.stride + j * d.dilation) * d.channels + c;
                    accumulate(integer, &sums, d.planes[q] + 4 * at, 1, weights);
                }
            memcpy(out++, &sums, sizeof sums);
        }
}

static void gemm_i16(const bt_gemm_args *g) { gemm(true, *g); }
static void gemm_f32(const bt_gemm_args *g) { gemm(false, *g); }
static void depthwise_i16(const bt_depthwise_args *d) { depthwise(true, *d); }
static void depthwise_f32(const bt_depthwise_args *d) { depthwise(false, *d); }
static void stack_u8(const bt_stack_args *s) { stack_as(BT_UINT8, *s); }

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = table[x[i]];
}

BT_INLINE void requantize_pixel(bool residual, bt_epilogue f, const int32_t *sums, uint8_t *restrict out) {
    float low = (float)(f.low_byte - f.zero_point), high = (float)(f.high_byte - f.zero_point);
    for (size_t c = 0; c < f.channels; c++) {
        float value = (float)sums[c] * f.multiplier[c];
        if (residual) value += (float)((uint8_t)f.residual[c] - f.residual_zero_point) * f.residual_scale;
        out[c] = (uint8_t)(nearest(clamp(value, low, high)) + f.zero_point);
    }
    if (f.table) lookup(out, f.table, out, f.channels);
}

static void requantize(const bt_epilogue *epilogue, const int32_t *sums, size_t width, size_t pixels) {
    for (size_t x = 0; x < pixels; x++) {
        bt_epilogue f = bt_epilogue_from(*epilogue, x, 0, 1);
        if (f.residual)
            requantize_pixel(true, f, sums + x * width, (uint8_t *)f.out);
        else
            requantize_pixel(false, f, sums + x * width, (uint8_t *)f.out);
    }
}

BT_INLINE void activate_pixel(bt_activation kind, bool residual, bt_epilogue f, const int32_t *sums,
                              uint8_t *restrict out) {
    float low = (float)-f.zero_point, high = (float)(255 - f.zero_point);
    for (size_t c = 0; c < f.channels; c++) {
        float value = with_gain(kind, (float)sums[c] * f.multiplier[c], f.gain[c]);
        if (residual) value += (float)((uint8_t)f.residual[c] - f.residual_zero_point) * f.residual_scale;
        out[c] = (uint8_t)(nearest(clamp(value, low, high)) + f.zero_point);
    }
}

static void requantize_activated(const bt_epilogue *epilogue, const int32_t *sums, size_t width,
                                 size_t pixels) {
    for (size_t x = 0; x < pixels; x++, sums += width) {
        bt_epilogue f = bt_epilogue_from(*epilogue, x, 0, 1);
#define CASE(kind)                                                                                           \
    if (BT_MAY_ACTIVATE(kind) && f.activation == kind) {                                                     \
        if (f.residual) activate_pixel(kind, true, f, sums, (uint8_t *)f.out);                               \
        if (!f.residual) activate_pixel(kind, false, f, sums, (uint8_t *)f.out);                             \
    }
        BT_CONV_ACTIVATIONS(CASE)
#undef CASE
    }
}

#define GEMM(label, kernel, type, terms)                                                                     \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .input = type, .weights = type, .rows = 1, .channels = LANES,          \
        .lanes = LANES, .group = terms, .step = terms, .pass_bytes = 1024                                    \
    }

#define DEPTHWISE(label, stacker, kernel, from, type)                                                        \
    {                                                                                                        \
        .name = label, .stack = stacker, .run = kernel, .input = from, .weights = type, .pixels = 1,         \
        .lanes = LANES                                                                                       \
    }

/* Generated firmware names those that it uses as depthwise_INPUT_WEIGHTS. */
static const bt_depthwise depthwise_uint8_int16 =
    DEPTHWISE("i16", stack_u8, depthwise_i16, BT_UINT8, BT_INT16);
static const bt_depthwise depthwise_int16_int16 =
    DEPTHWISE("i16", stack_i16, depthwise_i16, BT_INT16, BT_INT16);
static const bt_depthwise depthwise_float32_float32 =
    DEPTHWISE("f32", stack_f32, depthwise_f32, BT_FLOAT32, BT_FLOAT32);
static const bt_depthwise depthwise_bfloat16_float32 =
    DEPTHWISE("f32", stack_bf16, depthwise_f32, BT_BFLOAT16, BT_FLOAT32);

#ifndef BT_ON_DEVICE
static void from_nv12(const uint8_t *luma, const uint8_t *chroma, uint8_t *out, size_t count) {
    nv12_pairs(luma, chroma, out, count);
}
static void blend_across(const bt_across_args *a, int16_t *out) { blend_from(0, *a, out); }
static void filter_across(const bt_across_args *a, uint8_t *out) { filter_from(0, *a, out); }
static void filter_down(const uint8_t *rows, const int32_t *weights, size_t taps, uint8_t *out, size_t n) {
    filter_down_plainly(rows, weights, taps, out, n);
}

const bt_kernels bt_portable = {
    .name = "portable",
    .speeds = &(const bt_speeds){.int16 = 4, .transform = 1, .fetch = 4},
    .gemms = {GEMM("i16", gemm_i16, BT_INT16, 2), GEMM("f32", gemm_f32, BT_FLOAT32, 1)},
    .depthwises = {&depthwise_uint8_int16, &depthwise_int16_int16, &depthwise_float32_float32,
                   &depthwise_bfloat16_float32},
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .requantize = requantize,
    .requantize_activated = requantize_activated,
    .activate = activate,
    .lookup = lookup,
    .store = store,
    .load = load,
    BT_ROW_KERNELS,
    BT_SET_PIXEL_KERNELS,
    BT_TOKEN_KERNELS,
    BT_AXIS_KERNELS,
    BT_RECURRENT_KERNELS,
};
#endif
