/* The transforms of Winograd's F(4, 3), exact in integers. src/ops/conv_winograd.c explains the scaling. */
#include "kernels.h"

/* One line of B^T d, for 16 channels. Its gain is at most 10, so two passes over bytes fit int16. */
BT_INLINE void input_line(const int16_t *restrict d, size_t step, int16_t *restrict out, size_t stride) {
    for (size_t c = 0; c < BT_WINOGRAD_INPUTS; c++) {
        int16_t d0 = d[c], d1 = d[step + c], d2 = d[2 * step + c];
        int16_t d3 = d[3 * step + c], d4 = d[4 * step + c], d5 = d[5 * step + c];
        int16_t a = (int16_t)(d4 - 4 * d2), b = (int16_t)(d3 - 4 * d1);
        int16_t even = (int16_t)(d4 - d2), odd = (int16_t)(d3 - d1);
        out[c] = (int16_t)(4 * (d0 - d2) + even);
        out[stride + c] = (int16_t)(a + b);
        out[2 * stride + c] = (int16_t)(a - b);
        out[3 * stride + c] = (int16_t)(even + 2 * odd);
        out[4 * stride + c] = (int16_t)(even - 2 * odd);
        out[5 * stride + c] = (int16_t)(d5 - d3 - 4 * odd);
    }
}

static void winograd_input(const uint8_t *const pixels[36], size_t channels, int16_t *out, size_t stride) {
    for (size_t next = 0; next < channels; next += BT_WINOGRAD_INPUTS) {
        size_t first = next + BT_WINOGRAD_INPUTS <= channels ? next : channels - BT_WINOGRAD_INPUTS;
        int16_t patch[36 * BT_WINOGRAD_INPUTS], half[36 * BT_WINOGRAD_INPUTS];
        for (size_t p = 0; p < 36; p++)
            for (size_t c = 0; c < BT_WINOGRAD_INPUTS; c++)
                patch[p * BT_WINOGRAD_INPUTS + c] = pixels[p][first + c];
        for (size_t x = 0; x < 6; x++)
            input_line(patch + x * BT_WINOGRAD_INPUTS, 6 * BT_WINOGRAD_INPUTS, half + x * BT_WINOGRAD_INPUTS,
                       6 * BT_WINOGRAD_INPUTS);
        for (size_t y = 0; y < 6; y++)
            input_line(half + y * 6 * BT_WINOGRAD_INPUTS, BT_WINOGRAD_INPUTS, out + y * 6 * stride + first,
                       stride);
    }
}

/* One line of A^T m, modulo 2^32, for four channels. */
BT_INLINE void output_line(const uint32_t *restrict m, size_t step, uint32_t *restrict out, size_t stride) {
    for (size_t c = 0; c < 4; c++) {
        uint32_t sum1 = m[step + c] + m[2 * step + c], difference1 = m[step + c] - m[2 * step + c];
        uint32_t sum2 = m[3 * step + c] + m[4 * step + c], difference2 = m[3 * step + c] - m[4 * step + c];
        out[c] = m[c] + sum1 + sum2;
        out[stride + c] = difference1 + 2 * difference2;
        out[2 * stride + c] = sum1 + 4 * sum2;
        out[3 * stride + c] = difference1 + 8 * difference2 + 4 * m[5 * step + c];
    }
}

static void winograd_output(const int32_t *products, size_t stride, size_t width, const int32_t *start,
                            int32_t *restrict sums, size_t line) {
    const uint32_t inverse_of_9 = 0x38E38E39;
    for (size_t first = 0; first < width; first += 4) {
        uint32_t half[4 * 6 * 4], scaled[4 * 4];
        for (size_t x = 0; x < 6; x++)
            output_line((const uint32_t *)products + x * stride + first, 6 * stride, half + 4 * x, 4 * 6);
        for (size_t y = 0; y < 4; y++) {
            output_line(half + 4 * 6 * y, 4, scaled, 4);
            for (size_t x = 0; x < 4; x++)
                for (size_t c = 0; c < 4; c++) {
                    int32_t sum = (int32_t)(scaled[4 * x + c] * inverse_of_9) >> 6;
                    sums[y * line + x * width + first + c] =
                        (int32_t)((uint32_t)sum + (uint32_t)start[first + c]);
                }
        }
    }
}
