/* The kernels for every AArch64 CPU. The compiler already builds the portable row kernels with NEON. */
#include "bounded.h"
#include "bytes.h"
#include "depthwise.h"
#include "lanes.h"
#include "pixels.h"
#include "values.h"
#include "winograd.h"
#include "words.h"
#include "../portable/stack.h"

BT_INLINE void multiply_add(vec *sum, vec w, half x, size_t lane) {
    if (lane == 0) UPDATE2("fmla %0.4s, %1.4s, %2.s[0]", *sum, w, x);
    if (lane == 1) UPDATE2("fmla %0.4s, %1.4s, %2.s[1]", *sum, w, x);
}

/* The last float of a run whose length is odd. */
BT_INLINE void add_float(size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                         const char *weights) {
    half x[MAX_ROWS];
    EACH (r, rows) x[r] = (half)vld1_dup_f32((const float *)(a[r] + at));
    EACH (v, vectors) {
        vec w = get(weights + 16 * v);
        EACH (r, rows) multiply_add(sums + r * vectors + v, w, x[r], 0);
    }
}

BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a,
                              size_t at, size_t end, const char *weights) {
    size_t step = how == OCTETS ? 16 : 8,
           whole = how == OCTETS || how == FLOATS ? end - (end - at) % step : end;
    vec order = (vec)vld1q_u8(spread);
    for (; at != whole; at += step, weights += 4 * step * vectors) {
        if (how == FLOATS)
            add_step(rows, vectors, sums, a, at, weights);
        else if (how == WORDS)
            add_word_step(rows, vectors, sums, a, at, weights);
        else
            add_bounded(how, step / 8, rows, vectors, sums, a, at, weights, order);
    }
    if (whole == end) return weights;
    if (how == FLOATS) add_float(rows, vectors, sums, a, at, weights);
    if (how == OCTETS) add_bounded(how, 1, rows, vectors, sums, a, at, weights, order);
    return weights + 2 * step * vectors;
}

BT_INLINE void add_tap(bt_dtype type, vec *sums, vec x, vec w) {
    if (type == BT_FLOAT32) {
        UPDATE2("fmla %0.4s, %1.4s, %2.4s", sums[0], x, w);
    } else {
        UPDATE2("smlal %0.4s, %1.4h, %2.4h", sums[0], x, w);
        UPDATE2("smlal2 %0.4s, %1.8h, %2.8h", sums[1], x, w);
    }
}

BT_INLINE void to_words(bt_dtype input, size_t vectors, const uint8_t *in, int16_t *out) {
    vec x[4];
    half bytes[4];
    EACH (v, vectors) {
        if (input == BT_UINT8) bytes[v] = get_half(in + 8 * v);
        if (input == BT_INT16) x[v] = get(in + 16 * v);
    }
    if (input == BT_UINT8)
        EACH (v, vectors) SET("uxtl %0.8h, %1.8b", x[v], bytes[v], bytes[v]);
    EACH (v, vectors) put(out + 8 * v, x[v]);
}

/* smlal does one tap at a time, so a plane is one row, in int16. */
BT_INLINE void stack_row(bt_dtype input, bt_stack_args s) {
    size_t element = bt_bytes_of(input), moves = s.rows[0] ? element : 0; /* padding stays where it is */
    int16_t *out = s.out;
    for (size_t piece = 0; piece < s.pieces; piece++) {
        const uint8_t *in = (const uint8_t *)(s.rows[0] ? s.rows[0] : s.padding) + piece * s.pitch * moves;
        size_t left = s.length;
        for (; left >= 32; left -= 32, in += 32 * moves, out += 32) to_words(input, 4, in, out);
        for (; left >= 8; left -= 8, in += 8 * moves, out += 8) to_words(input, 1, in, out);
        for (size_t i = 0; i < left; i++) *out++ = input == BT_UINT8 ? in[i] : ((const int16_t *)in)[i];
    }
}

static void gemm_octets(const bt_gemm_args *g) { gemm(OCTETS, BOUNDED_ROWS, g); }
static void gemm_quads(const bt_gemm_args *g) { gemm(QUADS, BOUNDED_ROWS, g); }
static void gemm_pairs(const bt_gemm_args *g) { gemm(PAIRS, BOUNDED_ROWS, g); }
static void gemm_words(const bt_gemm_args *g) { gemm(WORDS, MAX_ROWS, g); }
static void gemm_floats(const bt_gemm_args *g) { gemm(FLOATS, MAX_ROWS, g); }
static void stack_bytes(const bt_stack_args *s) { stack_row(BT_UINT8, *s); }
static void stack_words(const bt_stack_args *s) { stack_row(BT_INT16, *s); }
DEPTHWISE_KERNEL(depthwise_words, BT_INT16)
DEPTHWISE_KERNEL(depthwise_floats, BT_FLOAT32)

#define BOUNDED(label, kernel, needed)                                                                       \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .arrange = arrange_bounded, .input = BT_INT8, .weights = BT_INT8,      \
        .bound = needed, .symmetric = !needed, .group = 8, .step = 8, TILE_OF(BOUNDED_ROWS)                  \
    }

#define GEMM(label, kernel, type, terms)                                                                     \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .input = type, .weights = type, .group = 1, .step = terms,             \
        TILE_OF(MAX_ROWS)                                                                                    \
    }

#define DEPTHWISE(label, stacker, kernel, from, type)                                                        \
    &(const bt_depthwise) {                                                                                  \
        .name = label, .stack = stacker, .run = kernel, .input = from, .weights = type, .unstacked = true,   \
        DEPTHWISE_TILE                                                                                       \
    }

const bt_kernels bt_neon = {
    .name = "neon",
    .base = &bt_portable,
    .speeds =
        &(const bt_speeds){.bytes = {3.6f, 3.6f, 4.6f, 5}, .int16 = 3.3f, .transform = 0.4f, .fetch = 0.75f},
    .pivot = BT_PIVOT,
    .gemms = {BOUNDED("octet", gemm_octets, BT_BOUND_OCTET), BOUNDED("quad", gemm_quads, BT_BOUND_QUAD),
              BOUNDED("pair", gemm_pairs, BT_BOUND_NONE), GEMM("i16", gemm_words, BT_INT16, 4),
              GEMM("f32", gemm_floats, BT_FLOAT32, 1)},
    .depthwises = {DEPTHWISE("i16", stack_bytes, depthwise_words, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_words, depthwise_words, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_floats, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_floats, BT_BFLOAT16, BT_FLOAT32)},
    .winograd_input = winograd_input,
    .winograd_output = winograd_output,
    .requantize = requantize,
    .requantize_activated = requantize_activated,
    .lanes = &lane_kernels,
    .store = store,
    .lookup = lookup,
    .center = center,
    .max_u8 = max_u8,
    .blend_across = blend_across,
    .filter_across = filter_across,
};
