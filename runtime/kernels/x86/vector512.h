/* What the x86 kernels need of a vector, in 512 bits. */
#include "intrinsics.h"

typedef __m512i vec;
#define VECTOR_BYTES 64
#include "vector.h"

enum { WHOLE_CHANNELS = 1 };

BT_INLINE uint64_t mask_of(size_t count) { return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1; }

BT_INLINE vec get_some(const void *p, size_t bytes) {
    return IS_CONSTANT(bytes, VECTOR_BYTES) ? get(p) : _mm512_maskz_loadu_epi8(mask_of(bytes), p);
}

BT_INLINE void put_some(void *p, vec x, size_t bytes) {
    if (IS_CONSTANT(bytes, VECTOR_BYTES))
        put(p, x);
    else
        _mm512_mask_storeu_epi8(p, mask_of(bytes), x);
}

/* The first bytes of one of `parts` equal parts of x. */
BT_INLINE void put_part(void *p, vec x, size_t parts, size_t part, size_t bytes) {
    if (parts == 1) {
        put_some(p, x, bytes);
    } else if (parts == 2) {
        __m256i half = part ? _mm512_extracti64x4_epi64(x, 1) : _mm512_castsi512_si256(x);
        if (IS_CONSTANT(bytes, 32))
            _mm256_storeu_si256(p, half);
        else
            _mm256_mask_storeu_epi8(p, (uint32_t)mask_of(bytes), half);
    } else {
        __m128i quarter = part == 0   ? _mm512_castsi512_si128(x)
                          : part == 1 ? _mm512_extracti32x4_epi32(x, 1)
                          : part == 2 ? _mm512_extracti32x4_epi32(x, 2)
                                      : _mm512_extracti32x4_epi32(x, 3);
        if (IS_CONSTANT(bytes, 16))
            _mm_storeu_si128(p, quarter);
        else
            _mm_mask_storeu_epi8(p, (uint16_t)mask_of(bytes), quarter);
    }
}

BT_INLINE vec bytes_to_int32(const void *p, size_t count) {
    return _mm512_cvtepu8_epi32(IS_CONSTANT(count, 16) ? _mm_loadu_si128(p)
                                                       : _mm_maskz_loadu_epi8((uint16_t)mask_of(count), p));
}

BT_INLINE vec bytes_to_int16(const void *p, size_t count) {
    return _mm512_cvtepu8_epi16(IS_CONSTANT(count, 32)
                                    ? _mm256_loadu_si256(p)
                                    : _mm256_maskz_loadu_epi8((uint32_t)mask_of(count), p));
}

BT_INLINE vec splat16(int16_t x) { return _mm512_set1_epi16(x); }
BT_INLINE vec splat8(uint8_t x) { return _mm512_set1_epi8((char)x); }
BT_INLINE vec min_bytes(vec a, vec b) { return _mm512_min_epu8(a, b); }
BT_INLINE vec max_bytes(vec a, vec b) { return _mm512_max_epu8(a, b); }
BT_INLINE uint64_t nonzero_lanes(vec x) { return _mm512_test_epi32_mask(x, x); }
BT_INLINE vec rounded(floats x) { return _mm512_cvtps_epi32((__m512)x); }
BT_INLINE floats at_most(floats x, floats high) { return (floats)_mm512_min_ps((__m512)high, (__m512)x); }
BT_INLINE floats at_least(floats x, floats low) { return (floats)_mm512_max_ps((__m512)low, (__m512)x); }
BT_INLINE vec add_product(vec sum, vec a, vec b) {
    return (vec)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)sum);
}

/* The same for a sum that stays in its register. */
BT_INLINE vec dot_floats(vec sum, vec x, vec weights) {
    DOT("vfmadd231ps", add_product, sum, x, weights);
    return sum;
}

/* Packs and unpacks work within 128 bits. This undoes the order that two rounds of them make. */
BT_INLINE vec reorder(vec x) {
    return _mm512_permutexvar_epi32(_mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0),
                                    x);
}

/* Two rounds of saturation take four vectors of int32 to one of bytes. Between them they are out of order. */
BT_INLINE vec pack_words(vec a, vec b) { return _mm512_packs_epi32(a, b); }
BT_INLINE vec add_words_saturating(vec a, vec b) { return _mm512_adds_epi16(a, b); }
BT_INLINE vec pack_bytes(vec a, vec b) { return reorder(_mm512_packus_epi16(a, b)); }

/* The words that `pack_words` made of its first vector, and then those of its second. */
BT_INLINE vec words_in_order(vec x) {
    return _mm512_permutexvar_epi32(_mm512_set_epi32(15, 14, 11, 10, 7, 6, 3, 2, 13, 12, 9, 8, 5, 4, 1, 0),
                                    x);
}

/* Four rows of bytes to four vectors of lanes that each hold a column. */
BT_INLINE void transpose(vec x[4]) {
    UNROLLED for (size_t i = 0; i < 4; i++) x[i] = reorder(x[i]);
    vec a = _mm512_unpacklo_epi8(x[0], x[1]), b = _mm512_unpackhi_epi8(x[0], x[1]);
    vec c = _mm512_unpacklo_epi8(x[2], x[3]), d = _mm512_unpackhi_epi8(x[2], x[3]);
    x[0] = _mm512_unpacklo_epi16(a, c);
    x[1] = _mm512_unpackhi_epi16(a, c);
    x[2] = _mm512_unpacklo_epi16(b, d);
    x[3] = _mm512_unpackhi_epi16(b, d);
}

/* The first CPUs with VNNI cannot permute bytes. So the table is permuted as words: entry i and entry
 * 128 + i share one, and two permutes reach all 128. */
typedef struct {
    vec words[4];
} lookup_table;

BT_INLINE void prepare_table(const uint8_t *table, lookup_table *out) {
    for (size_t i = 0; i < 4; i++)
        out->words[i] = (vec)((words)bytes_to_int16(table + 32 * i, 32) |
                              (words)bytes_to_int16(table + 128 + 32 * i, 32) << 8);
}

/* The words for the low seven bits of each word of `index`. */
BT_INLINE words look_up_words(const lookup_table *t, vec index) {
    return (words)_mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, splat16(64)),
                                          _mm512_permutex2var_epi16(t->words[0], index, t->words[1]),
                                          _mm512_permutex2var_epi16(t->words[2], index, t->words[3]));
}

BT_INLINE vec look_up(const lookup_table *table, vec x) {
    const uint64_t odd_bytes = 0xAAAAAAAAAAAAAAAA;
    words even = look_up_words(table, x), odd = look_up_words(table, (vec)((words)x >> 8));
    vec low = _mm512_mask_blend_epi8(odd_bytes, (vec)even, (vec)(odd << 8));
    vec high = _mm512_mask_blend_epi8(odd_bytes, (vec)(even >> 8), (vec)odd);
    return _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), low, high);
}
