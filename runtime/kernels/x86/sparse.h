/* A product that skips the words of its input that are zero, of which a ReLU leaves many.
 *
 * No two rows skip alike, so no load of the weights is shared, and they must be in the L1 cache. The tile is
 * eight vectors: all of a row's channels, for one row or two.
 *
 * Include first: vector256.h or vector512.h.
 * Define first:  the enum `method`, and multiply_add. */
enum { SPARSE_VECTORS = BT_SPARSE_CHANNELS / LANES, SPARSE_ROWS = 8 / SPARSE_VECTORS };

/* A bit for each word that is not zero. */
BT_INLINE uint64_t find_words(const char *a, size_t bytes) {
    uint64_t found = 0;
    if (bytes == BT_SPARSE_BYTES) {
        UNROLLED for (size_t at = 0; at < BT_SPARSE_BYTES; at += VECTOR_BYTES) found |=
            nonzero_lanes(get(a + at)) << at / 4;
        return found;
    }
    for (size_t next = 0; next < bytes; next += VECTOR_BYTES) {
        size_t at = bt_min(next, bytes - VECTOR_BYTES);
        found |= nonzero_lanes(get(a + at)) << at / 4;
    }
    return found;
}

/* Adds the first of the words that are `left`. A panel is `vectors` wide. */
BT_INLINE void add_first(method how, size_t vectors, vec *sums, const char *a, uint64_t *left,
                         const char *const *panels) {
    size_t word = (size_t)__builtin_ctzll(*left);
    *left &= *left - 1;
    vec x = broadcast(a + 4 * word);
    UNROLLED for (size_t v = 0; v < SPARSE_VECTORS; v++) sums[v] = multiply_add(
        how, sums[v], x, get(panels[v / vectors] + (word * vectors + v % vectors) * VECTOR_BYTES));
}

BT_INLINE void sparse_tile(method how, size_t rows, size_t vectors, const bt_sparse_args *s, size_t first,
                           const char *const *panels) {
    const char *a[SPARSE_ROWS];
    uint64_t left[SPARSE_ROWS];
    vec sums[SPARSE_ROWS][SPARSE_VECTORS];
    UNROLLED for (size_t r = 0; r < rows; r++) {
        a[r] = s->data + s->rows[first + r];
        left[r] = find_words(a[r], s->bytes);
        UNROLLED for (size_t v = 0; v < SPARSE_VECTORS; v++) sums[r][v] =
            get((const int32_t *)s->start + (first + r) * s->start_pitch + v * LANES);
    }
    while (rows > 1 && left[0] && left[rows - 1]) {
        UNROLLED for (size_t r = 0; r < rows; r++) add_first(how, vectors, sums[r], a[r], &left[r], panels);
    }
    UNROLLED for (size_t r = 0; r < rows; r++) {
        while (left[r]) add_first(how, vectors, sums[r], a[r], &left[r], panels);
        UNROLLED for (size_t v = 0; v < SPARSE_VECTORS; v++)
            put((vec *)s->sums + (first + r) * SPARSE_VECTORS + v, sums[r][v]);
    }
}

BT_INLINE void sparse(method how, size_t vectors, bt_sparse_args s) {
    const char *panels[SPARSE_VECTORS];
    size_t count = SPARSE_VECTORS / vectors, bytes = s.bytes * vectors * LANES;
    UNROLLED for (size_t i = 0; i < count; i++) panels[i] = (const char *)s.weights + i * s.panel_bytes;

    size_t pace = bt_round_up(bt_divide_up(bytes, bt_divide_up(s.row_count, SPARSE_ROWS)), BT_CACHE_LINE);
    for (size_t r = 0, fetched = 0; r < s.row_count; r += SPARSE_ROWS) {
        for (size_t end = bt_min(fetched + pace, bytes); fetched < end; fetched += BT_CACHE_LINE) {
            UNROLLED for (size_t i = 0; i < count; i++)
                _mm_prefetch((const char *)((uintptr_t)s.next + i * s.panel_bytes + fetched), _MM_HINT_T1);
        }
        if (r + SPARSE_ROWS <= s.row_count)
            sparse_tile(how, SPARSE_ROWS, vectors, &s, r, panels);
        else
            sparse_tile(how, 1, vectors, &s, r, panels);
    }
}
