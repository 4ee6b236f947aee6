/* The kernels for every AArch64 CPU. The compiler already builds the portable row kernels with NEON. */
#include "bounded.h"
#include "bytes.h"
#include "depthwise.h"
#include "floats.h"
#include "lanes.h"
#include "../portable/stack.h"

/* A lane must be a literal. */
#define BY_LANE(lane, f, ...)                                                                                \
    ((lane) == 0   ? f(__VA_ARGS__, 0)                                                                       \
     : (lane) == 1 ? f(__VA_ARGS__, 1)                                                                       \
     : (lane) == 2 ? f(__VA_ARGS__, 2)                                                                       \
                   : f(__VA_ARGS__, 3))

BT_INLINE void multiply_add(method how, size_t vectors, int32x4_t *sums, size_t index, uint8x8_t x,
                            int32x4_t w) {
    if (how == FLOATS) {
        float32x4_t sum = AS_FLOATS(sums[index % vectors]);
        float32x2_t terms = vreinterpret_f32_u8(x);
        sum = index < vectors ? vfmaq_lane_f32(sum, AS_FLOATS(w), terms, 0)
                              : vfmaq_lane_f32(sum, AS_FLOATS(w), terms, 1);
        PIN(sum);
        sums[index % vectors] = AS_BITS(sum);
        return;
    }
    int32x4_t *pair = sums + 2 * index % vectors;
    int16x8_t weights = vreinterpretq_s16_s32(w);
    pair[0] =
        BY_LANE(2 * index / vectors, vmlal_lane_s16, pair[0], vget_low_s16(weights), vreinterpret_s16_u8(x));
    PIN(pair[0]);
    pair[1] = BY_LANE(2 * index / vectors, vmlal_high_lane_s16, pair[1], weights, vreinterpret_s16_u8(x));
    PIN(pair[1]);
}

/* The last float of a run whose length is odd. */
BT_INLINE void add_float(size_t rows, size_t vectors, int32x4_t *sums, const char *const *a, size_t at,
                         const char *weights) {
    uint8x8_t x[MAX_ROWS];
    EACH (r, rows) x[r] = vreinterpret_u8_f32(vld1_dup_f32((const float *)(a[r] + at)));
    EACH (v, vectors) {
        int32x4_t w = get(weights + 16 * v);
        EACH (r, rows) multiply_add(FLOATS, vectors, sums + r * vectors, v, x[r], w);
    }
}

BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, int32x4_t *sums, const char *const *a,
                              size_t at, size_t end, const char *weights) {
    size_t step = how == OCTETS ? 16 : 8,
           whole = how == OCTETS || how == FLOATS ? end - (end - at) % step : end;
    uint8x16_t order = vld1q_u8(spread);
    for (; at != whole; at += step, weights += 4 * step * vectors) {
        if (how == FLOATS || how == WORDS)
            add_step(how, rows, vectors, sums, a, at, weights);
        else
            add_bounded(how, step / 8, rows, vectors, sums, a, at, weights, order);
    }
    if (whole == end) return weights;
    if (how == FLOATS) add_float(rows, vectors, sums, a, at, weights);
    if (how == OCTETS) add_bounded(how, 1, rows, vectors, sums, a, at, weights, order);
    return weights + 2 * step * vectors;
}

BT_INLINE void add_tap(bt_dtype type, int32x4_t *sums, int32x4_t x, int32x4_t w) {
    if (type == BT_FLOAT32) {
        float32x4_t sum = vfmaq_f32(AS_FLOATS(*sums), AS_FLOATS(x), AS_FLOATS(w));
        PIN(sum);
        *sums = AS_BITS(sum);
        return;
    }
    int16x8_t a = vreinterpretq_s16_s32(x), b = vreinterpretq_s16_s32(w);
    sums[0] = vmlal_s16(sums[0], vget_low_s16(a), vget_low_s16(b));
    PIN(sums[0]);
    sums[1] = vmlal_high_s16(sums[1], a, b);
    PIN(sums[1]);
}

/* smlal does one tap at a time, so a plane is one row, in int16. */
BT_INLINE void stack_row(bt_dtype input, bt_stack_args s) {
    size_t element = bt_bytes_of(input), moves = s.rows[0] ? element : 0;
    int16_t *out = s.out;
    for (size_t piece = 0; piece < s.pieces; piece++) {
        const uint8_t *in = (const uint8_t *)(s.rows[0] ? s.rows[0] : s.padding) + piece * s.pitch * moves;
        size_t left = s.length;
        for (; left >= 64 / element; left -= 64 / element, in += 64 / element * moves) {
            uint8x16_t x[4];
            EACH (i, 4) x[i] = vreinterpretq_u8_s32(get(in + 16 * i));
            EACH (i, 4) {
                if (input == BT_UINT8) vst2q_u8((uint8_t *)out, (uint8x16x2_t){{x[i], vdupq_n_u8(0)}});
                if (input == BT_INT16) vst1q_u8((uint8_t *)out, x[i]);
                out += 16 / element;
            }
        }
        for (; left >= 8; left -= 8, in += 8 * moves, out += 8)
            vst1q_s16(out, input == BT_UINT8 ? vreinterpretq_s16_u16(vmovl_u8(vld1_u8(in)))
                                             : vreinterpretq_s16_u8(vld1q_u8(in)));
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
static void depthwise_words(const bt_depthwise_args *d) { depthwise(BT_INT16, d); }
static void depthwise_floats(const bt_depthwise_args *d) { depthwise(BT_FLOAT32, d); }

#define BOUNDED(label, kernel, needed)                                                                       \
    &(const bt_gemm) {                                                                                       \
        .name = label, .run = kernel, .arrange = arrange_bounded, .input = BT_INT8, .weights = BT_INT8,      \
        .bound = needed, .group = 8, .step = 8, TILE_OF(BOUNDED_ROWS)                                        \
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
    .speeds = &(const bt_speeds){.bytes = {0, 4, 4.6f, 5}, .int16 = 3.3f, .transform = 0.4f, .fetch = 2},
    .pivots = true,
    .gemms = {BOUNDED("octet", gemm_octets, BT_BOUND_OCTET), BOUNDED("quad", gemm_quads, BT_BOUND_QUAD),
              BOUNDED("pair", gemm_pairs, BT_BOUND_PAIR), GEMM("i16", gemm_words, BT_INT16, 4),
              GEMM("f32", gemm_floats, BT_FLOAT32, 1)},
    .depthwises = {DEPTHWISE("i16", stack_bytes, depthwise_words, BT_UINT8, BT_INT16),
                   DEPTHWISE("i16", stack_words, depthwise_words, BT_INT16, BT_INT16),
                   DEPTHWISE("f32", stack_f32, depthwise_floats, BT_FLOAT32, BT_FLOAT32),
                   DEPTHWISE("f32", stack_bf16, depthwise_floats, BT_BFLOAT16, BT_FLOAT32)},
    .requantize = requantize,
    .rescale = rescale,
    .store = store,
    .lookup = lookup,
};
