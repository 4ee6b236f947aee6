/* The kernels of portable/tokens.h and axes.h that compilers do badly: they pack bytes and sum
 * across lanes slowly, and do not interleave the steps of vectors that wait for themselves.
 *
 * Include first: vector256.h or vector512.h, and values.h. */
#include "../portable/axes.h"

#define X86_TOKEN_KERNELS                                                                                    \
    .to_bytes = rows_to_bytes, .softmax = softmax_of_scores, .sum_bytes = sum_byte_vectors,                  \
    .normalize = normalize_rows, .softmax_columns = softmax_down, .softmax_row = softmax_along,              \
    .argmax_columns = argmax_down, BT_PLAIN_TOKEN_KERNELS, BT_PLAIN_AXIS_KERNELS

#if VECTOR_BYTES == 64
#define WIDEST(name) _mm512_##name
#else
#define WIDEST(name) _mm256_##name
#endif

BT_INLINE floats fused_with(floats a, floats b, float c) { return fused(a, b, splat(c)); }

/* NaN is rare, so one test does for all four. */
BT_INLINE void make_canonical(floats x[4]) {
    floats all = (x[0] + x[1]) + (x[2] + x[3]);
    if (__builtin_expect(nonzero_lanes((vec)(all != all)) != 0, 0))
        EACH_OF_FOUR x[i] = unless_nan(x[i], 0x7FC00000);
}

/* For a row's ragged end, which is too rare for a copy of the code at each use. */
BT_NOINLINE floats get_few(const float *x, size_t count) {
    return (floats)get_some(x, 4 * bt_min(count, LANES));
}

BT_INLINE vec joined(bool greatest, vec a, vec b) {
    return (vec)(greatest ? at_least((floats)a, (floats)b) : (floats)a + (floats)b);
}

/* Lane i sums all lanes of x[i], or finds the greatest: the upper half to the lower, until one is left. */
BT_INLINE floats across_four(bool greatest, vec x[4]) {
    EACH_OF_FOUR {
#if VECTOR_BYTES == 64
        x[i] = joined(greatest, x[i], _mm512_shuffle_i32x4(x[i], x[i], 0x4E));
        x[i] = joined(greatest, x[i], _mm512_shuffle_i32x4(x[i], x[i], 0xB1));
#else
        x[i] = joined(greatest, x[i], _mm256_permute2x128_si256(x[i], x[i], 1));
#endif
    }
    vec a = joined(greatest, WIDEST(unpacklo_epi32)(x[0], x[1]), WIDEST(unpackhi_epi32)(x[0], x[1]));
    vec b = joined(greatest, WIDEST(unpacklo_epi32)(x[2], x[3]), WIDEST(unpackhi_epi32)(x[2], x[3]));
    return (floats)joined(greatest, WIDEST(unpacklo_epi64)(a, b), WIDEST(unpackhi_epi64)(a, b));
}

/* Past the last row, that one is taken again. */
BT_INLINE void four_rows(const bt_rows *a, size_t first, size_t numbers[4], const float *rows[4]) {
    EACH_OF_FOUR {
        numbers[i] = bt_min(first + i, a->count - 1);
        rows[i] = a->x + (ptrdiff_t)numbers[i] * a->pitch;
    }
}

/* ---- From floats to integers ---- */

/* `count` is LANES, unless the whole row is shorter. */
BT_INLINE floats weighed_at(const bt_rows *a, const float *row, size_t at, size_t count) {
    if (!IS_CONSTANT(count, LANES)) {
        floats x = get_few(row + at, count);
        return a->gain ? fused(x, get_few(a->gain + at, count), get_few(a->shift + at, count)) : x;
    }
    floats x = read_floats(row + at);
    return a->gain ? fused(x, read_floats(a->gain + at), read_floats(a->shift + at)) : x;
}

/* The integers nearest to the exact products. */
BT_INLINE vec whole_products(floats x, float by) {
    return (vec)((doublewords)fused_with(x, splat(by), BT_ROUNDER) - bits_of(BT_ROUNDER));
}

static void rows_to_bytes(const bt_bytes_args *given) {
    const bt_bytes_args a = *given;
    size_t n = a.rows.width;
    for (size_t r = 0; r < a.rows.count; r++) {
        const float *row = a.rows.x + (ptrdiff_t)r * a.rows.pitch;
        uint8_t *out = a.out + r * a.pitch;
        float inverse = a.inverses[r];
        vec zero = splat16((int16_t)a.zeros[r]), flip = splat8(a.flip);
        for (size_t at = 0; n < VECTOR_BYTES && at < n; at += LANES) {
            vec q = whole_products(weighed_at(&a.rows, row, at, n - at), inverse);
            q = add_words_saturating(pack_words(q, q), zero);
            put_some(out + at, pack_bytes(q, q) ^ flip, bt_min(n - at, LANES));
        }
        for (size_t next = 0; n >= VECTOR_BYTES && next < n; next += VECTOR_BYTES) {
            size_t at = bt_min(next, n - VECTOR_BYTES);
            vec q[4];
            EACH_OF_FOUR q[i] = whole_products(weighed_at(&a.rows, row, at + i * LANES, LANES), inverse);
            put(out + at, flip ^ pack_bytes(add_words_saturating(pack_words(q[0], q[1]), zero),
                                            add_words_saturating(pack_words(q[2], q[3]), zero)));
        }
    }
}

/* ---- Normalize ---- */

/* As `sum_in_lanes`, until one vector is left. */
BT_INLINE vec sum_of_row(bool squares, const float *x, float mean, size_t n) {
    enum { PARTS = 64 / LANES };
    floats sums[PARTS] = {{0}}, last = {0};
    size_t at = 0, rest = n % LANES;
    if (rest) {
        float means[LANES];
        put(means, (vec)splat(mean));
        last = get_few(x + n - rest, rest) - get_few(means, rest);
    }
    for (; at + 64 <= n; at += 64) UNROLLED for (size_t k = 0; k < PARTS; k++) {
            floats d = read_floats(x + at + k * LANES) - mean;
            sums[k] = squares ? fused(d, d, sums[k]) : sums[k] + d;
        }
    UNROLLED for (size_t k = 0; k < PARTS; k++, at += LANES) {
        if (at >= n) break;
        floats d = at + LANES <= n ? read_floats(x + at) - mean : last;
        sums[k] = squares ? fused(d, d, sums[k]) : sums[k] + d;
    }
    UNROLLED for (size_t k = PARTS - 1; k; k--) sums[k - (k >= 4 ? 4 : k >= 2 ? 2 : 1)] += sums[k];
    return (vec)sums[0];
}

static void normalize_rows(const bt_rows *given, bool centered, float epsilon, float *out, ptrdiff_t pitch) {
    const bt_rows a = *given;
    size_t n = a.width;
    for (size_t first = 0; first < a.count; first += 4) {
        size_t numbers[4], count = bt_min(4, a.count - first);
        const float *rows[4];
        vec sums[4] = {{0}};
        floats means = {0};
        four_rows(&a, first, numbers, rows);
        if (centered) {
            ROLLED for (size_t i = 0; i < count; i++) sums[i] = sum_of_row(false, rows[i], 0, n);
            means = across_four(false, sums) / (float)n;
        }
        ROLLED for (size_t i = 0; i < count; i++) sums[i] = sum_of_row(true, rows[i], means[i], n);
        floats variances = across_four(false, sums) / (float)n + epsilon;
        float factors[4];
        _mm_storeu_ps(factors,
                      _mm_div_ps(_mm_set1_ps(1), _mm_sqrt_ps(_mm_setr_ps(variances[0], variances[1],
                                                                         variances[2], variances[3]))));
        EACH_OF_FOUR if (i >= count) means[i] = means[count - 1], factors[i] = factors[count - 1];
        for (size_t next = 0; n >= LANES && next < n; next += LANES) {
            size_t at = bt_min(next, n - LANES);
            floats x[4], gain = read_floats(a.gain + at), shift = read_floats(a.shift + at);
            EACH_OF_FOUR x[i] = fused((read_floats(rows[i] + at) - means[i]) * factors[i], gain, shift);
            make_canonical(x);
            EACH_OF_FOUR put(out + (ptrdiff_t)numbers[i] * pitch + at, (vec)x[i]);
        }
        for (size_t i = 0; n < LANES && i < count; i++) {
            floats x =
                fused((get_few(rows[i], n) - means[i]) * factors[i], get_few(a.gain, n), get_few(a.shift, n));
            put_some(out + (ptrdiff_t)numbers[i] * pitch, (vec)unless_nan(x, 0x7FC00000), 4 * n);
        }
    }
}

/* ---- Moments ---- */

/* A doubleword holds four channels. Its two squares of even ones, or of odd ones, are summed as one number,
 * from which the sum of the upper ones is taken at the end. */
static void sum_byte_vectors(const bt_block *block, uint16_t *sums, uint32_t *squares) {
    const bt_block b = *block;
    for (size_t next = 0; next < b.width; next += VECTOR_BYTES) {
        size_t count = WHOLE_CHANNELS > 1 ? VECTOR_BYTES : bt_min(b.width, VECTOR_BYTES);
        size_t first = bt_min(next, b.width - count);
        words totals[2] = {{0}};
        doublewords both[2] = {{0}}, upper[2] = {{0}};
        for (size_t r = 0; r < b.rows; r++) {
            words x = (words)get_some((const uint8_t *)b.data + (ptrdiff_t)r * b.pitch + first, count);
            UNROLLED for (size_t odd = 0; odd < 2; odd++) {
                words half = odd ? x >> 8 : x & 255;
                totals[odd] += half;
                both[odd] += (doublewords)(half * half);
                upper[odd] += (doublewords)(half * half) >> 16;
            }
        }
        uint16_t pairs[2][2 * LANES];
        uint32_t fours[4][LANES];
        UNROLLED for (size_t odd = 0; odd < 2; odd++) {
            put(pairs[odd], (vec)totals[odd]);
            put(fours[odd], (vec)(both[odd] - (upper[odd] << 16)));
            put(fours[2 + odd], (vec)upper[odd]);
        }
        for (size_t c = 0; c < count; c++)
            sums[first + c] = pairs[c % 2][c / 2], squares[first + c] = fours[c % 4][c / 4];
    }
}

/* ---- Softmax ---- */

/* As `softmax`, four keys at a time. */
static void softmax_of_scores(const bt_softmax_args *given) {
    const bt_softmax_args a = *given;
    for (size_t first = 0; first < a.queries; first += BT_QUERY_LANES) {
        float most[BT_QUERY_LANES];
        score_either(false, a, first, (float *)a.scores + first, most);
        for (size_t c = 0; c < BT_QUERY_LANES; c += LANES) {
            float *scores = (float *)a.scores + first + c;
            floats total = {0}, x[4], e[4];
            for (size_t j = 0; j < a.keys; j += 4) {
                STEP(x, read_floats(scores + bt_min(j + i, a.keys - 1) * a.queries) - read_floats(most + c))
                STEP(e, chosen(x[i] < -104, splat(0), x[i]))
                exp_of_four(e);
                EACH_OF_FOUR if (j + i < a.keys) {
                    e[i] = chosen(x[i] < -104, splat(0), e[i]);
                    total += e[i];
                    write_floats(scores + (j + i) * a.queries, e[i]);
                }
            }
            total = chosen(total == 0, splat(0), 1 / total);
            for (size_t j = 0; j < a.keys; j++, scores += a.queries)
                write_floats(scores, read_floats(scores) * total);
        }
    }
}

/* As `decay` in portable/axes.h. */
BT_INLINE void decay_four(floats d[4]) {
    floats n[4], r[4], p[4];
    STEP(d, at_least(d[i], splat(-88))) /* whose power of two has no bits set */
    STEP(n, fused_with(d[i], splat(1.44269504f), BT_EXPONENT_ROUNDER))
    STEP(r, fused(d[i], splat(1.44269504f), BT_EXPONENT_ROUNDER - n[i]))
    STEP(p, fused_with(splat(decay_terms[0]), r[i], decay_terms[1]))
    UNROLLED for (size_t k = 2; k < 6; k++) { STEP(p, fused_with(p[i], r[i], decay_terms[k])) }
    STEP(d, p[i] * (floats)((doublewords)n[i] << 23))
}

/* Four vectors of columns, or for a narrow end, one vector four times. */
BT_NOINLINE void softmax_strip(float *x, size_t n, size_t width, size_t apart, bool logarithm) {
    floats most[4], sums[SUM_LANES][4], d[4];
    float *end = x + n * width;
    EACH_OF_FOUR most[i] = splat(-INFINITY);
    for (float *at = x; at < end; at += width) STEP(most, at_least(most[i], read_floats(at + i * apart)))
    for (size_t j = 0; j < n; j++) {
        float *at = x + j * width;
        floats *own = sums[j % SUM_LANES];
        STEP(d, read_floats(at + i * apart) - most[i])
        if (logarithm) EACH_OF_FOUR write_floats(at + i * apart, d[i]);
        decay_four(d);
        if (!logarithm) EACH_OF_FOUR write_floats(at + i * apart, d[i]);
        if (j >= SUM_LANES) EACH_OF_FOUR d[i] += own[i];
        EACH_OF_FOUR own[i] = d[i];
    }
    for (size_t lane = (bt_min(n, SUM_LANES) - 1) % SUM_LANES, half = SUM_LANES / 2; lane; lane--) {
        while (half > lane) half /= 2;
        EACH_OF_FOUR sums[lane - half][i] += sums[lane][i];
    }
    floats all = (sums[0][0] + sums[0][1]) + (sums[0][2] + sums[0][3]), by[4];
    bool spoiled = nonzero_lanes((vec)(all != all));
    float *totals = (float *)sums[0];
    if (logarithm) ROLLED for (size_t c = 0; c < 4 * LANES; c++) totals[c] = exact_log(totals[c]);
    EACH_OF_FOUR by[i] = logarithm ? sums[0][i] : 1 / sums[0][i];
    for (float *at = x; at < end; at += width) {
        EACH_OF_FOUR d[i] =
            logarithm ? read_floats(at + i * apart) - by[i] : read_floats(at + i * apart) * by[i];
        if (spoiled) EACH_OF_FOUR d[i] = canonicals(d[i]);
        EACH_OF_FOUR write_floats(at + i * apart, d[i]);
    }
}

static void softmax_down(float *x, size_t n, size_t width, bool logarithm) {
    size_t c = 0;
    for (; c + 4 * LANES <= width; c += 4 * LANES) softmax_strip(x + c, n, width, LANES, logarithm);
    for (; c < width; c += LANES) softmax_strip(x + c, n, width, 0, logarithm);
}

static void argmax_down(const float *x, size_t n, size_t width, int32_t *out) {
    for (size_t first = 0; first < width; first += 4 * LANES) {
        size_t c[4];
        floats most[4], row = {0}, best[4] = {{0}};
        EACH_OF_FOUR c[i] = bt_min(first + i * LANES, width - LANES);
        EACH_OF_FOUR most[i] = splat(-INFINITY);
        for (const float *at = x; at < x + n * width; at += width, row += 1) EACH_OF_FOUR {
                floats value = read_floats(at + c[i]);
                best[i] = chosen(most[i] < value, row, best[i]);
                most[i] = at_least(most[i], value);
            }
        EACH_OF_FOUR put(out + c[i], rounded(best[i]));
    }
}

static void softmax_along(const float *x, size_t n, bool logarithm, float *out) {
    enum { VECTORS = SUM_LANES / LANES };
    size_t whole = n - n % (4 * LANES);
    floats most[4], sums[VECTORS] = {{0}}, d[4];
    EACH_OF_FOUR most[i] = splat(-INFINITY);
    for (size_t at = 0; at < n; at += 4 * LANES)
        EACH_OF_FOUR most[i] = at_least(most[i], read_floats(x + bt_min(at + i * LANES, n - LANES)));
    vec same[4];
    EACH_OF_FOUR same[i] = (vec)at_least(at_least(most[0], most[1]), at_least(most[2], most[3]));
    float top = across_four(true, same)[0], last[4 * LANES];
    EACH_OF_FOUR put(last + i * LANES, (vec)splat(-INFINITY));
    memcpy(last, x + whole, (n - whole) * sizeof *x);
    for (size_t at = 0; at < n; at += 4 * LANES) {
        const float *in = at < whole ? x + at : last;
        __builtin_prefetch((const void *)((uintptr_t)(x + at) + 4 * n)); /* the next row is likely there */
        __builtin_prefetch((const void *)((uintptr_t)(x + at) + 4 * n + 2 * VECTOR_BYTES));
        STEP(d, read_floats(in + i * LANES) - top)
        decay_four(d);
        EACH_OF_FOUR sums[i % VECTORS] += d[i];
        EACH_OF_FOUR put((at < whole ? out + at : last) + i * LANES, (vec)d[i]);
    }
    EACH_OF_FOUR same[i] = (vec)(VECTORS > 1 ? sums[0] + sums[VECTORS - 1] : sums[0]);
    float total = across_four(false, same)[0];
    if (logarithm || total != total) {
        float shift = exact_log(total);
        for (size_t next = 0; next < n; next += LANES) {
            size_t at = bt_min(next, n - LANES);
            put(out + at, (vec)unless_nan(read_floats(x + at) - top - shift, 0x7FC00000));
        }
        return;
    }
    for (size_t at = 0; at < whole; at += LANES) put(out + at, (vec)(read_floats(out + at) * (1 / total)));
    EACH_OF_FOUR put(last + i * LANES, (vec)(read_floats(last + i * LANES) * (1 / total)));
    memcpy(out + whole, last, (n - whole) * sizeof *out);
}
