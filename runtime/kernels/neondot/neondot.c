/* The kernels for AArch64 with the dot product extension. sdot takes two signed operands, so inputs are
 * centred once, when they are copied into a band or a plane. */
#include "../neon/depthwise.h"
#include "../neon/lanes.h"

BT_INLINE void multiply_add(vec *sum, vec w, half x, size_t lane) {
    if (lane == 0) UPDATE2("sdot %0.4s, %1.16b, %2.4b[0]", *sum, w, x);
    if (lane == 1) UPDATE2("sdot %0.4s, %1.16b, %2.4b[1]", *sum, w, x);
}

/* An int16, less 128, is 256 times its high byte plus its centred low one. So two sdot make 16 of its
 * products, for which smlal needs four instructions at half the rate. */
enum { SPLIT_ROWS = 3 };

BT_INLINE const char *add_split(size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                                size_t end, const char *weights) {
    static const uint8_t bytes[16] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    vec order = (vec)vld1q_u8(bytes), top_bits = (vec)vdupq_n_u16(128), high[4 * SPLIT_ROWS], x[SPLIT_ROWS];
    EACH (i, rows * vectors) high[i] = vdupq_n_s32(0);
    do {
        EACH (r, rows) x[r] = get(a[r] + at);
        EACH (r, rows) UPDATE1("eor %0.16b, %0.16b, %1.16b", x[r], top_bits);
        EACH (r, rows) UPDATE1("tbl %0.16b, {%0.16b}, %1.16b", x[r], order);
        EACH (j, 2 * vectors) {
            vec w = get(weights + 16 * j);
            EACH (r, rows) {
                size_t i = r * vectors + j % vectors;
                if (j < vectors) {
                    UPDATE2("sdot %0.4s, %1.16b, %2.4b[0]", sums[i], w, x[r]);
                    UPDATE2("sdot %0.4s, %1.16b, %2.4b[2]", high[i], w, x[r]);
                } else {
                    UPDATE2("sdot %0.4s, %1.16b, %2.4b[1]", sums[i], w, x[r]);
                    UPDATE2("sdot %0.4s, %1.16b, %2.4b[3]", high[i], w, x[r]);
                }
            }
        }
        weights += 32 * vectors;
    } while ((at += 16) != end);
    EACH (i, rows * vectors) sums[i] = (vec)((uint32x4_t)sums[i] + ((uint32x4_t)high[i] << 8));
    return weights;
}

BT_INLINE const char *add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a,
                              size_t at, size_t end, const char *weights) {
    if (how == SPLIT_DOTS) return add_split(rows, vectors, sums, a, at, end, weights);
    do {
        add_step(rows, vectors, sums, a, at, weights);
        weights += 32 * vectors;
    } while ((at += 8) != end);
    return weights;
}

BT_INLINE void add_tap(bt_dtype type, vec *sums, vec x, vec w) {
    (void)type;
    UPDATE2("sdot %0.4s, %1.16b, %2.16b", *sums, x, w);
}

/* st4 interleaves four registers byte by byte. */
BT_INLINE void stack_some(size_t count, const uint8_t **in, const size_t *moves, uint8_t *out) {
    uint8x16x4_t x[2];
    EACH (k, count)
        EACH (i, 4) x[k].val[i] = (uint8x16_t)get(in[i] + 16 * k) ^ 128;
    EACH (k, count) vst4q_u8(out + 64 * k, x[k]);
    EACH (i, 4) in[i] += 16 * count * moves[i];
}

static void stack_bytes(const bt_stack_args *args) {
    bt_stack_args s = *args;
    uint8_t *out = s.out;
    const uint8_t *in[4];
    size_t moves[4]; /* a row of padding stays where it is */
    EACH (i, 4) {
        in[i] = (const uint8_t *)(s.rows[i] ? s.rows[i] : s.padding);
        moves[i] = s.rows[i] != NULL;
    }
    for (size_t piece = 0; piece < s.pieces; piece++) {
        if (piece)
            EACH (i, 4) in[i] += (s.pitch - s.length / 16 * 16) * moves[i];
        size_t left = s.length;
        for (; left >= 32; left -= 32, out += 128) stack_some(2, in, moves, out);
        for (; left >= 16; left -= 16, out += 64) stack_some(1, in, moves, out);
        for (size_t at = 0; at < left; at++)
            EACH (i, 4) *out++ = in[i][at] ^ 128;
    }
}

static void gemm_dots(const bt_gemm_args *g) { gemm(DOTS, MAX_ROWS, g); }
static void gemm_split(const bt_gemm_args *g) { gemm(SPLIT_DOTS, SPLIT_ROWS, g); }
DEPTHWISE_KERNEL(depthwise_dots, BT_INT8)

const bt_gemm bt_split_dots = {.name = "i16",
                               .run = gemm_split,
                               .input = BT_INT16,
                               .weights = BT_INT8,
                               .shift = 128,
                               .group = 4,
                               .step = 8,
                               TILE_OF(SPLIT_ROWS)};

extern const bt_kernels bt_neon;

const bt_kernels bt_neondot = {
    .name = "neondot",
    .base = &bt_neon,
    .both_pivots = true, /* not in the base, since a Cortex-A53's fmla is slow */
    .speeds = &(const bt_speeds){.bytes = {32, 32, 32, 32}, .int16 = 4, .transform = 1, .fetch = 4},
    .gemms = {&(const bt_gemm){.name = "dot",
                               .run = gemm_dots,
                               .input = BT_INT8,
                               .weights = BT_INT8,
                               .group = 4,
                               .step = 8,
                               TILE_OF(MAX_ROWS)}},
    .mixed = &bt_split_dots,
    .depthwises = {&(const bt_depthwise){.name = "dot",
                                         .stack = stack_bytes,
                                         .run = depthwise_dots,
                                         .input = BT_UINT8,
                                         .weights = BT_INT8,
                                         .shift = 128,
                                         DEPTHWISE_TILE}},
};
