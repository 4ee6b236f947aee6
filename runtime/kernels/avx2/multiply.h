/* AVX2's ways to multiply. tiles.h explains those of its integer matrix products.
 *
 * Include first: x86/vector256.h. */
typedef enum { OCTET, QUAD, PAIR, WORDS, PACKED, FLOAT } method;

/* In assembly, because the compiler copies each sum to a new register when given the intrinsic. */
BT_INLINE vec add_pairs(vec sum, vec x, vec weights) {
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(x, weights)));
    return sum;
}

BT_INLINE vec multiply_add(method how, vec sum, vec x, vec weights) {
    if (how == FLOAT) return dot_floats(sum, x, weights);
    return how == WORDS ? add_pairs(sum, x, weights)
                        : add_pairs(sum, _mm256_maddubs_epi16(x, weights), splat16(1));
}

#include "x86/epilogue.h"

#include "x86/depthwise.h"
#include "x86/gemm.h"
#include "x86/sparse.h"

BT_INLINE void add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                       size_t end, stream *w) {
    for (size_t last = end - 4; at < last; at += 8) {
        fetch_ahead(w, 2 * vectors);
        add_word(how, rows, vectors, sums, a, at, w);
        add_word(how, rows, vectors, sums, a, at + 4, w);
    }
    if (at < end) add_word(how, rows, vectors, sums, a, at, w);
}

/* Pairs of rows as int16, so that one vpmaddwd does two taps. */
BT_INLINE void stack_columns(size_t group, const char *const *rows, char *out, size_t count) {
    const vec widen = _mm256_setr_epi8(0, -1, 1, -1, 2, -1, 3, -1, 4, -1, 5, -1, 6, -1, 7, -1, 8, -1, 9, -1,
                                       10, -1, 11, -1, 12, -1, 13, -1, 14, -1, 15, -1);
    vec x[2];
    UNROLLED for (size_t i = 0; i < group; i++) {
        __m128i bytes = _mm_setzero_si128();
        memcpy(&bytes, rows[i], count);
        x[i] = _mm256_broadcastsi128_si256(bytes);
    }
    vec pairs[2] = {_mm256_shuffle_epi8(_mm256_unpacklo_epi8(x[0], x[1]), widen),
                    _mm256_shuffle_epi8(_mm256_unpackhi_epi8(x[0], x[1]), widen)};
    if (count < 16) {
        memcpy(out, pairs, 4 * count);
        return;
    }
    put(out, pairs[0]);
    put(out + VECTOR_BYTES, pairs[1]);
}
