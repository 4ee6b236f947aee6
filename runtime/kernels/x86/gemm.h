/* Matrix products: a few rows by a few vectors of channels, summed in registers.
 *
 * The set defines `method`, with FLOAT among its values, and multiply_add. It may define add_run too. */
enum { MAX_ROWS = 8 };

/* Where a tile reads its weights, and where it fetches those of the next call from. */
typedef struct {
    const char *next;
    uintptr_t ahead;
    size_t pace; /* for each vector that it reads */
} stream;

BT_INLINE void fetch_ahead(stream *w, size_t vectors) {
    _mm_prefetch((const char *)w->ahead, _MM_HINT_T1);
    w->ahead += w->pace * vectors;
}

/* Four bytes of each row. */
BT_INLINE void add_word(method how, size_t rows, size_t vectors, vec *sums, const char *const *a, size_t at,
                        stream *w) {
    vec weights[4];
    UNROLLED for (size_t v = 0; v < vectors; v++, w->next += VECTOR_BYTES) {
        weights[v] = get(w->next);
        SETTLE(weights[v]);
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

BT_INLINE void gemm_tile(method how, size_t rows, size_t vectors, const bt_gemm_args *g, const finisher *by,
                         size_t first, stream *w) {
    const char *a[MAX_ROWS];
    vec sums[MAX_SUMS];
    UNROLLED for (size_t r = 0; r < rows; r++) a[r] = g->a.data + g->a.rows[first + r];
    if (g->start_pitch) {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) sums[i] =
            get((const vec *)g->start + first * vectors + i);
    } else {
        UNROLLED for (size_t i = 0; i < rows * vectors; i++) sums[i] =
            get((const vec *)g->start + i % vectors);
    }
    w->next = g->weights;
    const uint32_t *run = g->a.runs, *end = run + g->a.run_count;
    do add_run(how, rows, vectors, sums, a, *run, *run + g->a.run_bytes, w);
    while (++run != end);
    end_tile(how != FLOAT, rows, vectors, sums, by, g->sums, vectors * LANES, first, 0, rows);
}

BT_INLINE void gemm_panel(method how, size_t rows, size_t vectors, bt_gemm_args g) {
    lookup_table table;
    finisher made;
    const finisher *by = g.finish ? &made : NULL;
    if (by) made = finisher_of(g.finish, &table);

    /* The next call's weights are fetched at a pace that ends with this call. */
    size_t count = g.a.row_count, r = 0;
    stream w = {.ahead = (uintptr_t)g.weights + g.a.run_count * g.a.run_bytes * vectors * LANES,
                .pace =
                    bt_min(VECTOR_BYTES / (uint32_t)bt_max(count / rows, 1) + 1, BT_CACHE_LINE / vectors)};
    for (; r + rows <= count; r += rows) gemm_tile(how, rows, vectors, &g, by, r, &w);
    w.pace = 0;
    if (rows > 4 && r + 4 <= count) {
        gemm_tile(how, 4, vectors, &g, by, r, &w);
        r += 4;
    }
    if (r + 2 <= count) {
        gemm_tile(how, 2, vectors, &g, by, r, &w);
        r += 2;
    }
    if (r < count) gemm_tile(how, 1, vectors, &g, by, r, &w);
}
