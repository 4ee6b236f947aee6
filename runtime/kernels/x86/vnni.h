/* The products of both VNNI sets. vpdpbusd widens to 32 bits
 * before it adds, so the weights need no bound.
 *
 * Include first: vector256.h or vector512.h.
 * Define first:  dot_bytes and dot_words. */
typedef enum { BYTES, WORDS, FLOAT } method;

BT_INLINE vec multiply_add(method how, vec sum, vec x, vec weights) {
    if (how == FLOAT) return dot_floats(sum, x, weights);
    return how == BYTES ? dot_bytes(sum, x, weights) : dot_words(sum, x, weights);
}

#include "epilogue.h"

#include "depthwise.h"
#include "gemm.h"
#include "sparse.h"

BT_INLINE void add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                       size_t end, stream *w) {
    do {
        fetch_ahead(w, vectors);
        add_word(how, rows, vectors, sums, a, at, w);
    } while ((at += 4) != end);
}

BT_INLINE void stack_columns(size_t group, const char *const *rows, char *out, size_t count) {
    vec x[4];
    UNROLLED for (size_t i = 0; i < group; i++) x[i] = get_some(rows[i], count);
    transpose(x);
    UNROLLED for (size_t i = 0; i < 4; i++) {
        if (i * LANES < count) put_some(out + i * VECTOR_BYTES, x[i], 4 * bt_min(count - i * LANES, LANES));
    }
}

static void stack_u8(const bt_stack_args *s) { stack_bytes(4, VECTOR_BYTES, s); }
BYTE_DEPTHWISE(depthwise_u8)
