/* The kernels that resize frames. Wider sets use them too, since a frame arrives at the speed of memory.
 *
 * Include first: x86/vector256.h. */
#include "../portable/pixels.h"

#define IN_BOTH_HALVES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)

BT_INLINE vec eight_bytes(const void *p) {
    long long bytes;
    memcpy(&bytes, p, sizeof bytes);
    return _mm256_set1_epi64x(bytes);
}

/* The first 12 bytes of each half, `apart` bytes apart. It spills 4 bytes after each. */
BT_INLINE void put_halves(void *out, size_t apart, vec x) {
    _mm_storeu_si128(out, _mm256_castsi256_si128(x));
    _mm_storeu_si128((void *)((char *)out + apart), _mm256_extracti128_si256(x, 1));
}

static void from_nv12(const uint8_t *luma, const uint8_t *chroma, uint8_t *out, size_t count) {
    const vec pixels = IN_BOTH_HALVES(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, -1, -1, -1, -1);
    size_t x = 0;
    for (; x + 16 < count; x += 16) {
        __m128i above_black = _mm_subs_epu8(_mm_loadu_si128((const void *)(luma + x)), _mm_set1_epi8(16));
        integers y = (integers)_mm256_cvtepu16_epi32(above_black);
        integers uv = (integers)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)(chroma + x)));
        integers u = (uv & 255) - 128, v = (uv >> 8) - 128;
        integers even = (y & 255) * LUMA + (1 << 19), odd = (y >> 8) * LUMA + (1 << 19);
        integers terms[3] = {v * RED_V, u * GREEN_U + v * GREEN_V, u * BLUE_U};
        vec colours[3]; /* as words, in the pixels' order */
        UNROLLED for (size_t c = 0; c < 3; c++) colours[c] = _mm256_srai_epi16(
            _mm256_blend_epi16((vec)((even + terms[c]) >> 16), (vec)(odd + terms[c]), 0xAA), 4);
        vec low = _mm256_packus_epi16(_mm256_unpacklo_epi64(colours[0], colours[1]), colours[2]);
        vec high = _mm256_packus_epi16(_mm256_unpackhi_epi64(colours[0], colours[1]),
                                       _mm256_unpackhi_epi64(colours[2], colours[2]));
        low = _mm256_shuffle_epi8(low, pixels);
        high = _mm256_shuffle_epi8(high, pixels);
        put_halves(out + 3 * x, 12, _mm256_permute2x128_si256(low, high, 0x20));
        put_halves(out + 3 * x + 24, 12, _mm256_permute2x128_si256(low, high, 0x31));
    }
    nv12_pairs(luma + x, chroma + x, out + 3 * x, count - x);
}

static void blend_across(const bt_across_args *given, int16_t *out) {
    const bt_across_args a = *given;
    const vec pairs = IN_BOTH_HALVES(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
    const vec pixels = a.swap ? IN_BOTH_HALVES(4, 5, 2, 3, 0, 1, 12, 13, 10, 11, 8, 9, -1, -1, -1, -1)
                              : IN_BOTH_HALVES(0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 13, -1, -1, -1, -1);
    size_t i = 0;
    for (; i + 4 < a.count; i += 4) {
        vec weights = _mm256_castsi128_si256(_mm_loadu_si128((const void *)(a.weights + i))), sums[2];
        UNROLLED for (int k = 0; k < 2; k++) { /* pixels k and k + 2 */
            vec taps = _mm256_blend_epi32(eight_bytes(a.row + a.offsets[i + (size_t)k]),
                                          eight_bytes(a.row + a.offsets[i + (size_t)k + 2]), 0xF0);
            vec own = _mm256_permutevar8x32_epi32(weights, (vec)((integers){0, 0, 0, 0, 2, 2, 2, 2} + k));
            sums[k] = _mm256_srli_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(taps, pairs), own), 4);
        }
        put_halves(out + 3 * i, 12, _mm256_shuffle_epi8(_mm256_packs_epi32(sums[0], sums[1]), pixels));
    }
    blend_from(i, a, out);
}

BT_INLINE vec filtered_bytes(integers sums[4]) {
    UNROLLED for (size_t i = 0; i < 4; i++) sums[i] =
        (sums[i] + (1 << (BT_FILTER_BITS - 1))) >> BT_FILTER_BITS;
    return _mm256_packus_epi16(_mm256_packs_epi32((vec)sums[0], (vec)sums[1]),
                               _mm256_packs_epi32((vec)sums[2], (vec)sums[3]));
}

/* Four pixels at a time. A vector's halves sum the even and the odd taps. */
static void filter_across(const bt_across_args *given, uint8_t *out) {
    const bt_across_args a = *given;
    const integers pair = {0, 1, 2, 2, 3, 4, 5, 5}, which = {0, 0, 0, 0, 1, 1, 1, 1};
    const vec widen = (vec)(pair - 256);
    const vec pixels = a.swap ? IN_BOTH_HALVES(2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, -1, -1, -1, -1)
                              : IN_BOTH_HALVES(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    size_t i = 0;
    for (; i + 5 < a.count; i += 4) {
        integers sums[4] = {0};
        const uint8_t *taps[4];
        UNROLLED for (size_t p = 0; p < 4; p++) taps[p] = a.row + a.offsets[i + p];
        for (size_t k = 0; k < a.taps; k += 2) UNROLLED for (size_t p = 0; p < 4; p++) {
                __m256 weights = (__m256)eight_bytes(a.weights + (i + p) * a.taps + k);
                sums[p] += (integers)_mm256_shuffle_epi8(eight_bytes(taps[p] + 3 * k), widen) *
                           (integers)_mm256_permutevar_ps(weights, (vec)which);
            }
        UNROLLED for (size_t p = 0; p < 4; p++) sums[p] +=
            (integers)_mm256_permute2x128_si256((vec)sums[p], (vec)sums[p], 1);
        vec bytes = _mm256_shuffle_epi8(filtered_bytes(sums), pixels);
        _mm_storeu_si128((void *)(out + 3 * i), _mm256_castsi256_si128(bytes));
    }
    filter_from(i, a, out);
}

static void filter_down(const uint8_t *rows, const int32_t *weights, size_t taps, uint8_t *out, size_t n) {
    if (n < VECTOR_BYTES) {
        filter_down_plainly(rows, weights, taps, out, n);
        return;
    }
    for (size_t next = 0; next < n; next += VECTOR_BYTES) {
        size_t i = bt_min(next, n - VECTOR_BYTES);
        integers sums[4] = {0};
        for (size_t k = 0; k < taps; k++)
            UNROLLED for (size_t v = 0; v < 4; v++) sums[v] +=
                (integers)bytes_to_int32(rows + k * n + i + v * LANES, LANES) * weights[k];
        put(out + i,
            _mm256_permutevar8x32_epi32(filtered_bytes(sums), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }
}
