/* Storing floats as bytes, which every quantized model does to its input. Follows portable/rows.h. */
#include "vector.h"

BT_INLINE __m256i quantize_eight(const float *x, __m256 scale) {
    __m256 steps = _mm256_div_ps(_mm256_loadu_ps(x), scale);
    steps = _mm256_and_ps(steps, _mm256_cmp_ps(steps, steps, _CMP_ORD_Q));
    /* Too low a value converts to the lowest integer, which saturates as it should. */
    return _mm256_cvtps_epi32(_mm256_min_ps(steps, _mm256_set1_ps(256)));
}

static void store_bytes_first(const bt_block *block, const float *values, size_t pitch) {
    bt_block b = *block;
    if (b.step == 1 && b.pitch == (ptrdiff_t)b.width && pitch == b.width) b.width *= b.rows, b.rows = 1;
    if (b.dtype != BT_UINT8 || b.step != 1 || b.width < 32) {
        store(block, values, pitch);
        return;
    }
    const __m256 scale = _mm256_set1_ps(b.scale);
    const __m256i zero_point = _mm256_set1_epi16((int16_t)b.zero_point),
                  order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (size_t r = 0; r < b.rows; r++)
        for (size_t next = 0; next < b.width; next += 32) {
            size_t i = next + 32 <= b.width ? next : b.width - 32;
            __m256i halves[2];
            UNROLLED for (size_t h = 0; h < 2; h++) {
                const float *x = values + r * pitch + i + 16 * h;
                halves[h] = _mm256_adds_epi16(
                    _mm256_packs_epi32(quantize_eight(x, scale), quantize_eight(x + 8, scale)), zero_point);
            }
            put((uint8_t *)b.data + (ptrdiff_t)r * b.pitch + i,
                _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves[0], halves[1]), order));
        }
}
