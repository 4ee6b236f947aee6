/* Matrix products: a few rows by a few vectors of channels, summed in registers. Sums of WORDS seldom become
 * bytes directly, so their epilogue is not fused.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h.
 * Define first:  the enum `method`, with WORDS and FLOAT among its values, and multiply_add.
 * Define after:  add_run; gemm_i16 for WORD_PRODUCT; gemm_f32 and sparse_f32 for FLOAT_PRODUCT. */
#include "gemv.h"

enum { MAX_ROWS = 8 };

/* Where a tile reads its weights, and where it fetches those of the next call from. */
typedef struct {
    const char *next;
    uintptr_t ahead;
    size_t pace; /* for each vector that it reads */
} stream;

BT_INLINE void fetch_ahead(stream *w, size_t vectors) {
    _mm_prefetch((const char *)w->ahead, _MM_HINT_T1);
    if (vectors * VECTOR_BYTES > 2 * BT_CACHE_LINE)
        _mm_prefetch((const char *)w->ahead + BT_CACHE_LINE, _MM_HINT_T1);
    w->ahead += w->pace * vectors;
}

/* Four bytes of each row. */
BT_INLINE void add_word(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        stream *w) {
    vec weights[4];
    UNROLLED for (size_t v = 0; v < vectors; v++, w->next += VECTOR_BYTES) {
        weights[v] = get(w->next);
        PIN(weights[v]);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        vec x = broadcast(a[r] + at);
        UNROLLED for (size_t v = 0; v < vectors; v++) sums[r * vectors + v] =
            multiply_add(how, sums[r * vectors + v], x, weights[v]);
    }
}

/* Bytes `at` to `end` of each row. */
BT_INLINE void add_run(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                       size_t end, stream *w);

BT_INLINE void sum_tile(method how, size_t rows, size_t vectors, const bt_gemm_args *g, size_t first,
                        stream *w, vec *sums) {
    const char *a[MAX_ROWS];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        a[r] = g->a.data + g->a.rows[first + r];
        __asm__("" : "+r"(a[r])); /* or they are added as a vector, and moved out of it */
    }
    const vec *start = g->start;
    if (g->start_pitch) {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) sums[i] = get(start + first * vectors + i);
    } else {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) sums[i] = get(start + i % vectors);
    }
    w->next = g->weights;
    const uint32_t *run = g->a.runs, *end = run + g->a.run_count;
    do add_run(how, rows, vectors, sums, a, *run, *run + g->a.run_bytes, w);
    while (++run != end);
    pin_all(sums, rows * vectors);
}

/* The rows that are left over, in smaller tiles whose sums go to `out`. */
BT_INLINE void sum_rest(method how, size_t rows, size_t vectors, const bt_gemm_args *g, size_t first,
                        stream *w, vec *out) {
    UNROLLED for (size_t power = 0; power < 3; power++) {
        size_t part = (size_t)4 >> power;
        if (part >= rows || first + part > g->a.row_count) continue;
        vec sums[MAX_SUMS];
        sum_tile(how, part, vectors, g, first, w, sums);
        UNROLLED for (size_t i = 0; i < part * vectors; i++) put(out++, sums[i]);
        first += part;
    }
}

BT_INLINE void gemm_panel(method how, size_t rows, size_t vectors, bt_gemm_args g) {
    lookup_table table;
    prepared_epilogue made;
    const prepared_epilogue *by = how != WORDS && g.epilogue ? &made : NULL;
    if (by) made = prepare_epilogue(g.epilogue, &table);

    /* The next call's weights are fetched at a pace that ends with this call. */
    size_t count = g.a.row_count, r = 0;
    stream w = {.ahead = (uintptr_t)g.weights + g.a.run_count * g.a.run_bytes * vectors * LANES,
                .pace = (VECTOR_BYTES - 1) / (uint32_t)bt_divide_up(count, rows) + 1};
    for (; r + rows <= count; r += rows) {
        vec sums[MAX_SUMS];
        sum_tile(how, rows, vectors, &g, r, &w, sums);
        end_tile(how != FLOAT, true, rows, vectors, sums, by, g.sums, vectors * LANES, r, 0, rows);
    }
    if (r == count) return;
    vec rest[MAX_SUMS];
    sum_rest(how, rows, vectors, &g, r, &w, by ? rest : (vec *)g.sums + r * vectors);
    if (by) epilogue_stored(how != FLOAT, by, (const int32_t *)rest, vectors * LANES, r, count - r);
}

/* What every x86 set declares alike. */
#define BYTE_PRODUCT(terms)                                                                                  \
    .input = BT_UINT8, .weights = BT_INT8, .group = 4, .step = terms, .fused_multiple = WHOLE_CHANNELS
#define WORD_PRODUCT                                                                                         \
    .name = "i16", .run = gemm_i16, .gemv = gemv, .input = BT_INT16, .weights = BT_INT16, .group = 2,        \
    .step = 2
#define FLOAT_PRODUCT                                                                                        \
    .name = "f32", .run = gemm_f32, .sparse = sparse_f32, .input = BT_FLOAT32, .weights = BT_FLOAT32,        \
    .group = 1, .step = 1, .fused_multiple = WHOLE_CHANNELS
