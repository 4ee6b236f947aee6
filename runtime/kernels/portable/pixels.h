/* The kernels that resize frames. A set that includes this gets them in its own vectors, and can finish a row
 * of its own kernel with one of the functions that start at a pixel. */
#include "kernels.h"

BT_INLINE uint8_t clamped_byte(int32_t sum, int shift) {
    sum = sum < 0 ? 0 : sum >> shift;
    return (uint8_t)(sum > 255 ? 255 : sum);
}

enum { LUMA = 1220542, RED_V = 1673527, GREEN_U = -409993, GREEN_V = -852492, BLUE_U = 2116026 };

BT_INLINE void nv12_pairs(const uint8_t *luma, const uint8_t *chroma, uint8_t *restrict out, size_t count) {
    for (size_t x = 0; x < count; x += 2) {
        int32_t u = chroma[x] - 128, v = chroma[x + 1] - 128;
        UNROLLED for (size_t i = x; i < x + 2; i++) {
            int32_t y = ((luma[i] < 16 ? 16 : luma[i]) - 16) * LUMA + (1 << 19);
            out[3 * i] = clamped_byte(y + RED_V * v, 20);
            out[3 * i + 1] = clamped_byte(y + GREEN_U * u + GREEN_V * v, 20);
            out[3 * i + 2] = clamped_byte(y + BLUE_U * u, 20);
        }
    }
}

BT_INLINE void blend_from(size_t first, bt_across_args a, int16_t *out) {
    for (size_t i = first; i < a.count; i++) {
        const uint8_t *left = a.row + a.offsets[i];
        for (size_t c = 0; c < 3; c++)
            out[3 * i + (a.swap ? 2 - c : c)] =
                (int16_t)((left[c] * (a.weights[i] & 0xFFFF) + left[3 + c] * (a.weights[i] >> 16)) >> 4);
    }
}

BT_INLINE void filter_from(size_t first, bt_across_args a, uint8_t *out) {
    for (size_t i = first; i < a.count; i++)
        for (size_t c = 0; c < 3; c++) {
            int32_t sum = 1 << (BT_FILTER_BITS - 1);
            ROLLED for (size_t k = 0; k < a.taps; k++) sum +=
                a.row[a.offsets[i] + 3 * k + c] * a.weights[i * a.taps + k];
            out[3 * i + (a.swap ? 2 - c : c)] = clamped_byte(sum, BT_FILTER_BITS);
        }
}

static inline void blend_down(const int16_t *upper, const int16_t *lower, int16_t weight,
                              uint8_t *restrict out, size_t n) {
    int16_t rest = (int16_t)(BT_BLEND_ONE - weight);
    for (size_t i = 0; i < n; i++)
        out[i] = (uint8_t)((uint16_t)(((upper[i] * rest) >> 16) + ((lower[i] * weight) >> 16) + 2) >> 2);
}

BT_INLINE void filter_down_plainly(const uint8_t *rows, const int32_t *weights, size_t taps,
                                   uint8_t *restrict out, size_t n) {
    enum { BLOCK = 256 };
    for (size_t first = 0; first < n; first += BLOCK) {
        int32_t sums[BLOCK];
        size_t count = bt_min(BLOCK, n - first);
        for (size_t i = 0; i < count; i++) sums[i] = 1 << (BT_FILTER_BITS - 1);
        for (size_t k = 0; k < taps; k++)
            for (size_t i = 0; i < count; i++) sums[i] += rows[k * n + first + i] * weights[k];
        for (size_t i = 0; i < count; i++) out[first + i] = clamped_byte(sums[i], BT_FILTER_BITS);
    }
}

#define BT_SET_PIXEL_KERNELS                                                                                 \
    .from_nv12 = from_nv12, .blend_across = blend_across, .blend_down = blend_down,                          \
    .filter_across = filter_across, .filter_down = filter_down
