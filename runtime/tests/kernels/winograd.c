/* The Winograd transforms, against their matrices. */
#include "harness.h"

void test_winograd_input(const bt_kernels *set) {
    static const int32_t b[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                    {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
    size_t channels = size_in(BT_WINOGRAD_INPUTS, 100), stride = channels + size_in(0, 9),
           count = span(36, stride, channels);
    const uint8_t *pixels[36];
    for (size_t p = 0; p < 36; p++) pixels[p] = random_bytes(channels);
    int16_t *out = guarded(2 * count), *expected = copy_of(out, 2 * count);
    for (size_t position = 0; position < 36; position++)
        for (size_t c = 0; c < channels; c++) {
            int32_t total = 0;
            for (size_t p = 0; p < 36; p++)
                total += b[position / 6][p / 6] * b[position % 6][p % 6] * pixels[p][c];
            expected[position * stride + c] = (int16_t)total;
        }
    set->winograd_input(pixels, channels, out, stride);
    SAME(out, expected, count);
}

void test_winograd_output(const bt_kernels *set) {
    static const int32_t a[4][6] = {
        {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 4}};
    const bt_gemm *gemm = bt_find_gemm(set, BT_INT16, BT_BOUND_NONE);
    size_t width = gemm->lanes * size_in(1, gemm->channels / gemm->lanes);
    size_t stride = width * size_in(1, 5), line = width * size_in(4, 9), count = span(4, line, 4 * width);
    int32_t *products = guarded(4 * span(36, stride, width)), *start = random_int32s(width);
    int32_t *sums = guarded(4 * count), *expected = copy_of(sums, 4 * count);
    for (size_t c = 0; c < width; c++) {
        uint32_t m[36]; /* products come 576 times too large, modulo 2^32 */
        for (size_t p = 0; p < 36; p++) {
            m[p] = (uint32_t)extreme_in(-(1 << 25), (1 << 25) - 1);
            products[p * stride + c] = (int32_t)(576 * m[p]);
        }
        for (size_t out = 0; out < 16; out++) {
            uint32_t total = 0;
            for (size_t p = 0; p < 36; p++) total += (uint32_t)(a[out / 4][p / 6] * a[out % 4][p % 6]) * m[p];
            total = ((total + (1u << 25)) % (1u << 26)) - (1u << 25); /* 26 bits survive, with their sign */
            expected[out / 4 * line + out % 4 * width + c] = (int32_t)(total + (uint32_t)start[c]);
        }
    }
    set->winograd_output(products, stride, width, start, sums, line);
    SAME(sums, expected, count);
}
