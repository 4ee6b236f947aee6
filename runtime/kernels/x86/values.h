/* What lanes/kernels.h needs of an x86 set.
 *
 * Include first: vector256.h or vector512.h, epilogue.h and portable/rows.h. */
enum { MAP_VECTORS = 8 };

BT_INLINE floats ceiled(floats x, floats high) { return at_most(x, high); }
BT_INLINE floats floored(floats x, floats low) { return at_least(x, low); }
BT_INLINE floats fused(floats a, floats b, floats c) { return (floats)add_product((vec)c, (vec)a, (vec)b); }
BT_INLINE integers widen_bytes(const void *p) { return (integers)bytes_to_int32(p, LANES); }

BT_INLINE integers widen_words(const void *p) {
#if VECTOR_BYTES == 64
    return (integers)_mm512_cvtepi16_epi32(_mm256_loadu_si256(p));
#else
    return (integers)_mm256_cvtepi16_epi32(_mm_loadu_si128(p));
#endif
}

#if VECTOR_BYTES == 64
BT_INLINE vec min_words(vec a, vec b) { return _mm512_min_epi16(a, b); }
BT_INLINE bool has_lowest_word(vec x) { return _mm512_cmple_epi16_mask(x, splat16(INT16_MIN)); }
#else
BT_INLINE vec min_words(vec a, vec b) { return _mm256_min_epi16(a, b); }
BT_INLINE bool has_lowest_word(vec x) {
    return _mm256_movemask_epi8(_mm256_cmpeq_epi16(x, splat16(INT16_MIN)));
}
#endif

BT_INLINE void put_bytes(size_t rows, const floats x[4], int32_t zero_point, char *out, size_t pitch) {
    vec bytes = pack(x, true, zero_point);
    put_rows(rows, rows, &bytes, out, pitch, VECTOR_BYTES / rows, rows);
}

BT_INLINE void put_words(const floats x[2], int32_t zero_point, char *out, size_t pitch) {
    vec both = words_in_order(
        pack_words((vec)((integers)rounded(x[0]) + zero_point), (vec)((integers)rounded(x[1]) + zero_point)));
    put_rows(2, 2, &both, out, pitch, 2 * LANES, 2);
}

/* x / scale. 512 bits divide slowly, so there a product by the rounded inverse is corrected once by its exact
 * remainder. That is the correctly rounded quotient, or NaN if anything overflows. */
BT_INLINE floats quotient(bool divides, floats x, float scale, float inverse) {
    if (!divides) return x;
    if (VECTOR_BYTES == 32) return x / scale;
    floats first = x * inverse;
    return fused(fused(-first, splat(scale), x), splat(inverse), first);
}

/* NaN and whatever passes int32 convert to the lowest integer. One look for that is cheaper than clamps. */
BT_INLINE bool quantize_bytes(bool divides, const floats *x, float scale, int32_t zero_point, char *out) {
    float inverse = 1 / scale;
    vec least = splat16(0);
    UNROLLED for (size_t v = 0; v < MAP_VECTORS; v += 4) {
        vec halves[2];
        UNROLLED for (size_t i = 0; i < 2; i++) {
            halves[i] = pack_words(rounded(quotient(divides, x[v + 2 * i], scale, inverse)),
                                   rounded(quotient(divides, x[v + 2 * i + 1], scale, inverse)));
            least = v + i ? min_words(least, halves[i]) : halves[i];
            halves[i] = add_words_saturating(halves[i], splat16((int16_t)zero_point));
        }
        put(out + v * LANES, pack_bytes(halves[0], halves[1]));
    }
    return !has_lowest_word(least);
}

#if VECTOR_BYTES == 32
typedef __m128i bytes16;

BT_INLINE bytes16 zip(size_t element, bool high, bytes16 a, bytes16 b) {
    if (element == 1) return high ? _mm_unpackhi_epi8(a, b) : _mm_unpacklo_epi8(a, b);
    if (element == 2) return high ? _mm_unpackhi_epi16(a, b) : _mm_unpacklo_epi16(a, b);
    return high ? _mm_unpackhi_epi32(a, b) : _mm_unpacklo_epi32(a, b);
}

BT_INLINE bytes16 pick(bytes16 x, bytes16 places) { return _mm_shuffle_epi8(x, places); }

#include "../lanes/move.h"
#endif

#include "../lanes/kernels.h"
