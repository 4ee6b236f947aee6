/* Products of bytes without sdot. smlal makes eight at a time if it sums them in int16 lanes, and the
 * weights' bound says how many a lane may take before it is widened: see docs/internals/kernels.md. Inputs
 * are signed here, so any two products fit a lane unless a weight is -128.
 *
 * A register of int16 is two lanes for each of four channels. A step's eight inputs are spread over 16 bytes,
 * so that the low half, the high half, and both again with their words swapped bring a lane its four terms.
 */
#include "gemm.h"

enum { BOUNDED_ROWS = 3 };

static const uint8_t spread[16] = {0, 2, 1, 3, 4, 6, 5, 7, 1, 3, 0, 2, 5, 7, 4, 6};

/* Puts each eight terms of four channels where their inputs will be. */
static void arrange_bounded(char *panel, size_t bytes) {
    static const uint8_t channels[16] = {0, 0, 8, 8, 16, 16, 24, 24, 0, 0, 8, 8, 16, 16, 24, 24};
    uint8x16_t order = vaddq_u8(vld1q_u8(spread), vld1q_u8(channels));
    for (uint8_t *w = (uint8_t *)panel; w < (uint8_t *)panel + bytes; w += 32) {
        uint8x16x2_t terms = vld1q_u8_x2(w);
        vst1q_u8(w, vqtbl2q_u8(terms, order));
        vst1q_u8(w + 16, vqtbl2q_u8(terms, veorq_u8(order, vdupq_n_u8(4))));
    }
}

/* Two vectors of channels, for each row: six products pass before a lane is needed again. */
BT_INLINE void add_halves(bool fresh, bool swap, size_t rows, size_t vectors, vec *lanes, vec *x,
                          const vec *w) {
    EACH (i, 2 * rows) {
        vec *lane = lanes + i / 2 * vectors + i % 2;
        if (fresh) SET("smull %0.8h, %1.8b, %2.8b", *lane, x[i / 2], w[i % 2]);
        if (!fresh) UPDATE2("smlal %0.8h, %1.8b, %2.8b", *lane, x[i / 2], w[i % 2]);
    }
    EACH (i, 2 * rows) {
        UPDATE2("smlal2 %0.8h, %1.16b, %2.16b", lanes[i / 2 * vectors + i % 2], x[i / 2], w[i % 2]);
        if (swap && i % 2) UPDATE0("rev64 %0.4s, %0.4s", x[i / 2]);
    }
}

/* One step, or two whose lanes go on from the first to the second. */
BT_INLINE void add_bounded(method how, size_t steps, size_t rows, size_t vectors, vec *sums,
                           const char *const *a, size_t at, const char *weights, vec order) {
    vec lanes[4 * BOUNDED_ROWS];
    EACH (step, steps) {
        half bytes[BOUNDED_ROWS];
        vec x[BOUNDED_ROWS], w[8]; /* each vector of weights, then each again for the swapped inputs */
        const char *from = weights + 32 * vectors * step;
        EACH (r, rows) bytes[r] = get_half(a[r] + at + 8 * step);
        EACH (k, 4) {
            w[k] = get(from + k % vectors * 32 + k / vectors * 16);
            if (k < rows) SET("tbl %0.16b, {%1.16b}, %2.16b", x[k], bytes[k], order);
        }
        EACH (pair, vectors) {
            size_t k = 2 * pair, v = k % vectors;
            bool swapped = k >= vectors, last = v + 2 == vectors;
            add_halves(how == PAIRS || !(step || swapped), last && !swapped, rows, vectors, lanes + v, x,
                       w + k);
            if (last && (how == PAIRS || (swapped && step + 1 == steps)))
                EACH (i, rows * vectors) UPDATE1("sadalp %0.4s, %1.8h", sums[i], lanes[i]);
            if (k + 4 < 2 * vectors)
                EACH (i, 2) w[k + 4 + i] = get(from + (k + i) * 32 + 16);
        }
    }
}
