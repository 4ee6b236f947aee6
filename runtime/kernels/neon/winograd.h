/* The transforms of portable/winograd.h, which compilers leave in scalars. Several lines are worked on at
 * once, in plain vector arithmetic, so that the compiler has independent instructions to interleave. */
#include "vector.h"

/* One line of B^T d, in place. Its elements are `step` apart. */
BT_INLINE void input_line(int16x8_t *d, size_t step) {
    int16x8_t d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step], d5 = d[5 * step];
    int16x8_t four = vdupq_n_s16(4), even = d4 - d2, odd = d3 - d1;
    int16x8_t a = vmlsq_s16(d4, d2, four), b = vmlsq_s16(d3, d1, four);
    d[0] = vmlaq_s16(even, d0 - d2, four);
    d[step] = a + b;
    d[2 * step] = a - b;
    d[3 * step] = even + (odd + odd);
    d[4 * step] = even - (odd + odd);
    d[5 * step] = vmlsq_s16(d5 - d3, odd, four);
}

static void winograd_input(const uint8_t *const pixels[36], size_t channels, int16_t *out, size_t stride) {
    for (size_t next = 0; next < channels; next += 16) {
        size_t first = bt_min(next, channels - 16);
        int16x8_t across[6][12]; /* [y][x][half] */
        ROLLED for (size_t y = 0; y < 6; y++) {
            int16x8_t d[12];
            EACH (x, 6) {
                uint8x16_t bytes = vld1q_u8(pixels[6 * y + x] + first);
                d[2 * x] = (int16x8_t)vmovl_u8(vget_low_u8(bytes));
                d[2 * x + 1] = (int16x8_t)vmovl_high_u8(bytes);
            }
            EACH (i, 2) input_line(d + i, 2);
            EACH (i, 12) across[y][i] = d[i];
        }
        ROLLED for (size_t x = 0; x < 6; x++) {
            int16x8_t d[12];
            EACH (i, 12) d[i] = across[i / 2][2 * x + i % 2];
            EACH (i, 2) input_line(d + i, 2);
            EACH (i, 12) vst1q_s16(out + (i / 2 * 6 + x) * stride + first + i % 2 * 8, d[i]);
        }
    }
}

/* One line of A^T m, modulo 2^32, into the first four of its elements. */
BT_INLINE void output_line(uint32x4_t *m, size_t step) {
    uint32x4_t sum1 = m[step] + m[2 * step], difference1 = m[step] - m[2 * step];
    uint32x4_t sum2 = m[3 * step] + m[4 * step], difference2 = (m[3 * step] - m[4 * step]) << 1;
    m[0] = m[0] + sum2 + sum1;
    m[step] = difference1 + difference2;
    m[2 * step] = sum1 + (sum2 << 2);
    m[3 * step] = difference1 + ((difference2 + m[5 * step]) << 2);
}

static void winograd_output(const int32_t *products, size_t stride, size_t width, const int32_t *start,
                            int32_t *sums, size_t line) {
    uint32x4_t inverse_of_9 = vdupq_n_u32(0x38E38E39);
    for (size_t c = 0; c < width; c += 8) {
        uint32x4_t across[6][8]; /* [y][x][half] */
        ROLLED for (size_t y = 0; y < 6; y++) {
            uint32x4_t m[12];
            EACH (i, 12) m[i] = (uint32x4_t)vld1q_s32(products + (6 * y + i / 2) * stride + c + i % 2 * 4);
            EACH (i, 2) output_line(m + i, 2);
            EACH (i, 8) across[y][i] = m[i];
        }
        ROLLED for (size_t x = 0; x < 4; x++) {
            uint32x4_t m[12];
            vec result[8];
            EACH (i, 12) m[i] = across[i / 2][2 * x + i % 2];
            EACH (i, 2) output_line(m + i, 2);
            EACH (i, 8)
                result[i] = vsraq_n_s32(vld1q_s32(start + c + i % 2 * 4), (vec)(m[i] * inverse_of_9), 6);
            EACH (i, 8) vst1q_s32(sums + i / 2 * line + x * width + c + i % 2 * 4, result[i]);
        }
    }
}
