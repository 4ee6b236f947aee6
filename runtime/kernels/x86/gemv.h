/* One row of int16 by rows of int8 weights.
 *
 * Two neighbouring weights are read as one int16, even + 128 + 256 * odd, and a shift gives `odd`. The sums
 * of the even channels follow from those of both.
 *
 * Include first: vector256.h or vector512.h.
 * Define first:  the enum `method`, with WORDS among its values, and multiply_add. */
typedef int16_t signed_words __attribute__((vector_size(VECTOR_BYTES)));

/* The first or the last four words of each 128 bits, from a and b by turns. */
BT_INLINE vec zip_words(bool last, vec a, vec b) {
#if VECTOR_BYTES == 64
    return last ? _mm512_unpackhi_epi16(a, b) : _mm512_unpacklo_epi16(a, b);
#else
    return last ? _mm256_unpackhi_epi16(a, b) : _mm256_unpacklo_epi16(a, b);
#endif
}

/* A vector of each of four rows. Its sums are those of both and of the odd, for each half in turn. */
BT_INLINE void add_rows(const int8_t *const rows[4], size_t c, const vec x[2], int32_t *sums) {
    vec w[4];
    UNROLLED for (size_t i = 0; i < 4; i++) w[i] = get(rows[i] + c);
    UNROLLED for (size_t half = 0; half < 2; half++, sums += 2 * LANES) {
        vec both = get(sums), odd = get(sums + LANES);
        UNROLLED for (size_t i = 0; i < 2; i++) {
            vec pairs = zip_words(half, w[2 * i], w[2 * i + 1]);
            both = multiply_add(WORDS, both, x[i], pairs);
            odd = multiply_add(WORDS, odd, x[i], (vec)((signed_words)pairs >> 8));
        }
        put(sums, both);
        put(sums + LANES, odd);
    }
}

static void gemv(const bt_gemv_args *given) {
    const bt_gemv_args g = *given;
    uint32_t total = 0;
    memset(g.sums, 0, g.width * sizeof *g.sums);
    for (size_t k = 0; k < g.count; k += BT_GEMV_STEP) {
        const int8_t *rows[2 * BT_GEMV_STEP];
        UNROLLED for (size_t i = 0; i < 2 * BT_GEMV_STEP; i++) rows[i] = g.weights + g.terms[k + i] * g.width;
        total += (uint32_t)(g.values[k] + g.values[k + 1] + g.values[k + 2] + g.values[k + 3]);
        vec x[2] = {broadcast(g.values + k), broadcast(g.values + k + 2)};
        for (size_t c = 0; c < g.width; c += BT_CACHE_LINE) {
            UNROLLED for (size_t i = BT_GEMV_STEP; i < 2 * BT_GEMV_STEP; i++)
                _mm_prefetch((const char *)rows[i] + c, _MM_HINT_T0);
            UNROLLED for (size_t at = 0; at < BT_CACHE_LINE; at += VECTOR_BYTES)
                add_rows(rows, c + at, x, g.sums + c + at);
        }
    }
    for (int32_t *sums = g.sums; sums < g.sums + g.width; sums += VECTOR_BYTES) {
        uint32_t found[2][2][LANES];
        memcpy(found, sums, sizeof found);
        for (size_t word = 0; word < 2 * LANES; word++) {
            size_t half = word / 4 % 2, lane = word / 8 * 4 + word % 4;
            sums[2 * word] = (int32_t)(found[half][0][lane] - 256 * found[half][1][lane] - 128 * total);
            sums[2 * word + 1] = (int32_t)found[half][1][lane];
        }
    }
}
