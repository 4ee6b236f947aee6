/* Products of bytes without sdot. smlal makes eight at a time if it sums them in int16 lanes, and the
 * weights' bound says how many a lane may take before it is widened: see docs/performance.md.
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

BT_INLINE void widen_lanes(size_t count, int32x4_t *sums, const int16x8_t *lanes) {
    EACH (i, count) {
        sums[i] = vpadalq_s16(sums[i], lanes[i]);
        PIN(sums[i]);
    }
}

/* Two vectors of channels, for each row: six products pass before a lane is needed again. */
BT_INLINE void add_halves(bool fresh, bool swap, size_t rows, size_t vectors, int16x8_t *lanes, int8x16_t *x,
                          const int32x4_t *weights) {
    EACH (i, 2 * rows) {
        int16x8_t *lane = lanes + i / 2 * vectors + i % 2;
        int8x8_t a = vget_low_s8(x[i / 2]), w = vget_low_s8(vreinterpretq_s8_s32(weights[i % 2]));
        *lane = fresh ? vmull_s8(a, w) : vmlal_s8(*lane, a, w);
        PIN(*lane);
    }
    EACH (i, 2 * rows) {
        int16x8_t *lane = lanes + i / 2 * vectors + i % 2;
        *lane = vmlal_high_s8(*lane, x[i / 2], vreinterpretq_s8_s32(weights[i % 2]));
        PIN(*lane);
        if (!swap || i % 2 == 0) continue;
        x[i / 2] = vreinterpretq_s8_s32(vrev64q_s32(vreinterpretq_s32_s8(x[i / 2])));
        PIN(x[i / 2]);
    }
}

/* One step, or two whose lanes go on from the first to the second. */
BT_INLINE void add_bounded(method how, size_t steps, size_t rows, size_t vectors, int32x4_t *sums,
                           const char *const *a, size_t at, const char *weights, uint8x16_t order) {
    int16x8_t lanes[4 * BOUNDED_ROWS];
    EACH (step, steps) {
        int8x16_t x[BOUNDED_ROWS];
        int32x4_t w[8]; /* in the order of their use: each vector, then each again for the swapped inputs */
        const char *from = weights + 32 * vectors * step;
        EACH (r, rows) {
            x[r] = vcombine_s8(vld1_s8((const int8_t *)a[r] + at + 8 * step), vdup_n_s8(0));
            PIN(x[r]);
        }
        EACH (k, 4) {
            w[k] = get(from + k % vectors * 32 + k / vectors * 16);
            if (k >= rows) continue;
            x[k] = vqtbl1q_s8(x[k], order);
            PIN(x[k]);
        }
        EACH (pair, vectors) {
            size_t k = 2 * pair, v = k % vectors;
            bool swapped = k >= vectors, last = v + 2 == vectors;
            add_halves(how == PAIRS || !(step || swapped), last && !swapped, rows, vectors, lanes + v, x,
                       w + k);
            if (last && (how == PAIRS || (swapped && step + 1 == steps)))
                widen_lanes(rows * vectors, sums, lanes);
            if (k + 4 < 2 * vectors)
                EACH (i, 2) w[k + 4 + i] = get(from + (k + i) * 32 + 16);
        }
    }
}
