/* AVX2 has five ways to multiply. Bytes go through vpmaddubsw, whose int16 lanes saturate; the tighter the
 * weights' bound, the more products share a lane before it is widened.
 *
 * Include first: x86/vector256.h. */
typedef enum { OCTET, QUAD, PAIR, WORDS, FLOAT } method;

/* In assembly, because the compiler copies each sum to a new register when given the intrinsic. */
BT_INLINE vec add_pairs(vec sum, vec x, vec weights) {
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(x, weights)));
    return sum;
}

BT_INLINE vec add_lanes(vec sum, vec x) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(x));
    return sum;
}

/* In assembly, because the compiler loads the weights once and then spills a sum to make room. */
BT_INLINE vec multiply_by_memory(vec x, const char *weights) {
    vec lanes;
    __asm__("vpmaddubsw %2, %1, %0" : "=x"(lanes) : "x"(x), "m"(*(const char(*)[32])weights));
    return lanes;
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

/* Two or four words of each row, which share one widening. Registers hold five vectors of their weights. */
BT_INLINE void add_words(size_t count, size_t rows, size_t vectors, vec *sums, const char *const *a,
                         size_t at, stream *w) {
    vec held[5];
    UNROLLED for (size_t i = 0; i < bt_min(count * vectors, 5); i++) {
        held[i] = get(w->next + i * VECTOR_BYTES);
        PIN(held[i]);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        vec lanes[2];
        UNROLLED for (size_t i = 0; i < count * vectors; i++) {
            vec x = broadcast(a[r] + at + i / vectors * 4);
            x = i < 5 ? _mm256_maddubs_epi16(x, held[i]) : multiply_by_memory(x, w->next + i * VECTOR_BYTES);
            lanes[i % vectors] = i < vectors ? x : add_lanes(lanes[i % vectors], x);
        }
        UNROLLED for (size_t v = 0; v < vectors; v++) sums[r * vectors + v] =
            add_pairs(sums[r * vectors + v], lanes[v], splat16(1));
    }
    w->next += count * vectors * VECTOR_BYTES;
}

/* Half a turn of the loop, which is the least that a run may hold. */
BT_INLINE void add_step(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        stream *w) {
    if (how == OCTET || how == QUAD)
        add_words(2, rows, vectors, sums, a, at, w);
    else
        add_word(how, rows, vectors, sums, a, at, w);
}

BT_INLINE void add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                       size_t end, stream *w) {
    size_t step = how == OCTET || how == QUAD ? 8 : 4;
    for (; at + step < end; at += 2 * step) {
        fetch_ahead(w, step / 2 * vectors);
        if (how == OCTET) {
            add_words(4, rows, vectors, sums, a, at, w);
        } else {
            add_step(how, rows, vectors, sums, a, at, w);
            add_step(how, rows, vectors, sums, a, at + step, w);
        }
    }
    if (at < end) add_step(how, rows, vectors, sums, a, at, w);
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
