/* What the x86 kernels need of a vector, in 256 bits. */
#include "intrinsics.h"

typedef __m256i vec;
#define VECTOR_BYTES 32
#include "vector.h"

/* There are no masks for bytes, so partial vectors go through memory. */
enum { WHOLE_CHANNELS = LANES };

BT_INLINE vec get_some(const void *p, size_t bytes) {
    if (bytes == VECTOR_BYTES) return get(p);
    if (IS_CONSTANT(bytes, 16)) return _mm256_zextsi128_si256(_mm_loadu_si128(p));
    vec x = _mm256_setzero_si256();
    memcpy(&x, p, bytes);
    return x;
}

BT_INLINE void put_some(void *p, vec x, size_t bytes) { memcpy(p, &x, bytes); }

/* One of `parts` equal parts of x. Only a whole part, or three quarters of the only one, may be asked for. */
BT_INLINE void put_part(void *p, vec x, size_t parts, size_t part, size_t bytes) {
    __m128i half = 2 * part < parts ? _mm256_castsi256_si128(x) : _mm256_extracti128_si256(x, 1);
    if (parts == 1)
        put_some(p, x, bytes);
    else if (parts == 2)
        _mm_storeu_si128(p, half);
    else
        _mm_storel_epi64(p, part % 2 ? _mm_unpackhi_epi64(half, half) : half);
}

BT_INLINE vec bytes_to_int32(const void *p, size_t count) {
    (void)count;
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(p));
}

BT_INLINE vec bytes_to_int16(const void *p, size_t count) {
    (void)count;
    return _mm256_cvtepu8_epi16(_mm_loadu_si128(p));
}

BT_INLINE vec splat16(int16_t x) { return _mm256_set1_epi16(x); }
BT_INLINE vec splat8(uint8_t x) { return _mm256_set1_epi8((char)x); }
BT_INLINE vec min_bytes(vec a, vec b) { return _mm256_min_epu8(a, b); }
BT_INLINE vec max_bytes(vec a, vec b) { return _mm256_max_epu8(a, b); }
BT_INLINE uint64_t nonzero_lanes(vec x) { return (uint8_t)~_mm256_movemask_ps((__m256)((integers)x == 0)); }
BT_INLINE vec rounded(floats x) { return _mm256_cvtps_epi32((__m256)x); }
BT_INLINE floats at_most(floats x, floats high) { return (floats)_mm256_min_ps((__m256)high, (__m256)x); }
BT_INLINE floats at_least(floats x, floats low) { return (floats)_mm256_max_ps((__m256)low, (__m256)x); }
BT_INLINE vec add_product(vec sum, vec a, vec b) {
    return (vec)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)sum);
}

/* The same for a sum that stays in its register. */
BT_INLINE vec dot_floats(vec sum, vec x, vec weights) {
    DOT("vfmadd231ps", add_product, sum, x, weights);
    return sum;
}

/* Two rounds of saturation take four vectors of int32 to one of bytes. Between them they are out of order. */
BT_INLINE vec pack_words(vec a, vec b) { return _mm256_packs_epi32(a, b); }
BT_INLINE vec add_words_saturating(vec a, vec b) { return _mm256_adds_epi16(a, b); }
BT_INLINE vec pack_bytes(vec a, vec b) {
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(a, b), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* The words that `pack_words` made of its first vector, and then those of its second. */
BT_INLINE vec words_in_order(vec x) { return _mm256_permute4x64_epi64(x, 0xD8); }

/* Four rows of bytes to four vectors of lanes that each hold a column. */
BT_INLINE void transpose(vec x[4]) {
    UNROLLED for (size_t i = 0; i < 4; i++) x[i] =
        _mm256_permutevar8x32_epi32(x[i], _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    vec a = _mm256_unpacklo_epi8(x[0], x[1]), b = _mm256_unpackhi_epi8(x[0], x[1]);
    vec c = _mm256_unpacklo_epi8(x[2], x[3]), d = _mm256_unpackhi_epi8(x[2], x[3]);
    x[0] = _mm256_unpacklo_epi16(a, c);
    x[1] = _mm256_unpackhi_epi16(a, c);
    x[2] = _mm256_unpacklo_epi16(b, d);
    x[3] = _mm256_unpackhi_epi16(b, d);
}

/* vpshufb reads 16 entries, and gives zero for an index with its top bit set. So each half of the table
 * is a running XOR of eight rows, of which an index takes those up to its own. */
typedef struct {
    vec rows[16];
} lookup_table;

BT_INLINE void prepare_table(const uint8_t *table, lookup_table *out) {
    const __m128i *rows = (const void *)table;
    for (size_t i = 0; i < 16; i++) {
        __m128i row = _mm_loadu_si128(rows + i);
        out->rows[i] =
            _mm256_broadcastsi128_si256(i % 8 ? _mm_xor_si128(row, _mm_loadu_si128(rows + i - 1)) : row);
    }
}

BT_INLINE vec look_up(const lookup_table *table, vec x) {
    vec index = _mm256_and_si256(x, splat8(0x7F)), low = _mm256_setzero_si256(), high = low;
    UNROLLED for (size_t i = 0; i < 8; i++) {
        low = _mm256_xor_si256(low, _mm256_shuffle_epi8(table->rows[i], index));
        high = _mm256_xor_si256(high, _mm256_shuffle_epi8(table->rows[8 + i], index));
        index = _mm256_sub_epi8(index, splat8(16));
        PIN(low);
        PIN(high);
        PIN(index);
    }
    return _mm256_blendv_epi8(low, high, x);
}
