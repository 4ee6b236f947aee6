/* The kernels of Dense, Normalize and Attention. As with rows.h, a set builds them with its own flags. */
#include "scalar.h"

/* x86 has its own of those that are not plain. */
#define BT_PLAIN_TOKEN_KERNELS                                                                               \
    .measure = measure, .to_words = to_words, .scale_sums = scale_sums, .softmax_words = softmax_words
#define BT_TOKEN_KERNELS                                                                                     \
    .to_bytes = to_bytes, .normalize = normalize, .softmax = softmax, BT_PLAIN_TOKEN_KERNELS

/* One vector of the widest set. Narrower ones are unrolled once they are vectors, to stay in registers. */
#if defined(__aarch64__) || (defined(__x86_64__) && defined(__AVX2__))
#define IN_REGISTERS _Pragma("GCC unroll 4")
#else
#define IN_REGISTERS ROLLED
#endif
#define EACH_LANE(c) IN_REGISTERS for (size_t c = 0; c < BT_QUERY_LANES; c++)

/* `maximum`, for where a zero's sign does not matter. Each form is one instruction on its own CPU. */
#ifdef __aarch64__
#define GREATER fmaxf
#else
#define GREATER maximum
#endif

/* ---- From floats to integers ---- */

BT_INLINE float weighed(bool gained, const bt_rows *a, const float *row, size_t i) {
    return gained ? fmaf(row[i], a->gain[i], a->shift[i]) : row[i];
}

/* A float's bits order as its size does, with NaN last. Unlike floats, compilers may compare them in lanes.
 */
BT_INLINE void measure_as(bool gained, bt_rows a, float *restrict low, float *restrict high) {
    for (size_t r = 0; r < a.count; r++) {
        const float *row = a.x + (ptrdiff_t)r * a.pitch;
        uint32_t negative = bits_of(-0.0f);
        int32_t positive = 0;
        for (size_t i = 0; i < a.width; i++) {
            uint32_t bits = bits_of(weighed(gained, &a, row, i));
            negative = bits > negative ? bits : negative;
            positive = (int32_t)bits > positive ? (int32_t)bits : positive;
        }
        low[r] = float_of(negative);
        high[r] = float_of((uint32_t)positive);
    }
}

static void measure(const bt_rows *a, float *low, float *high) {
    if (a->gain)
        measure_as(true, *a, low, high);
    else
        measure_as(false, *a, low, high);
}

BT_INLINE void to_bytes_as(bool gained, bt_bytes_args a, uint8_t *restrict out) {
    for (size_t r = 0; r < a.rows.count; r++, out += a.pitch) {
        const float *row = a.rows.x + (ptrdiff_t)r * a.rows.pitch;
        float inverse = a.inverses[r];
        uint32_t zero = (uint32_t)a.zeros[r];
        for (size_t i = 0; i < a.rows.width; i++) {
            int16_t q = (int16_t)(rounded_product(weighed(gained, &a.rows, row, i), inverse) + zero);
            q = q < 0 ? 0 : q;
            q = q > 255 ? 255 : q;
            out[i] = (uint8_t)q ^ a.flip;
        }
    }
}

static inline void to_bytes(const bt_bytes_args *a) {
    if (a->rows.gain)
        to_bytes_as(true, *a, a->out);
    else
        to_bytes_as(false, *a, a->out);
}

/* In two loops, so that no row waits for its own division. */
BT_INLINE void to_words_as(size_t width, bt_rows a, float levels, int16_t *restrict out, size_t pitch,
                           float *restrict steps) {
    for (size_t r = 0; r < a.count; r++) {
        const float *row = a.x + (ptrdiff_t)r * a.pitch;
        int32_t size = 0;
        ROLLED for (size_t i = 0; i < width; i++) {
            int32_t bits = (int32_t)(bits_of(row[i]) & INT32_MAX);
            size = bits > size ? bits : size;
        }
        steps[r] = float_of((uint32_t)size);
    }
    for (size_t r = 0; r < a.count; r++, out += pitch) {
        const float *row = a.x + (ptrdiff_t)r * a.pitch;
        float size = usable(steps[r]), inverse = levels / size;
        steps[r] = size * (1 / levels);
        ROLLED for (size_t i = 0; i < width; i++) out[i] = (int16_t)rounded_product(row[i], inverse);
    }
}

/* Nearly every head has one of these two widths, for which a loop costs as much as its work. */
static void to_words(const bt_rows *a, float levels, int16_t *out, size_t pitch, float *steps) {
    if (a->width == 32)
        to_words_as(32, *a, levels, out, pitch, steps);
    else if (a->width == 64)
        to_words_as(64, *a, levels, out, pitch, steps);
    else
        to_words_as(a->width, *a, levels, out, pitch, steps);
}

/* ---- From sums to floats ---- */

/* A panel's rows lie too far apart for the CPU to foresee them. */
#if defined(__x86_64__) && defined(__AVX2__)
#define FETCH_NEXT_PANEL(out) __builtin_prefetch((const void *)((uintptr_t)(out) + 4 * BT_MAX_CHANNELS), 0, 2)
#else
#define FETCH_NEXT_PANEL(out) ((void)0)
#endif

BT_INLINE void scale_columns(bt_activation kind, bool residual, size_t lanes, bt_scale_args a, size_t first,
                             size_t end, float *restrict out) {
    for (size_t r = 0; r < a.rows; r++) {
        uint32_t zero = (uint32_t)a.zeros[r];
        float step = a.steps[r];
        for (size_t at = first; at < end; at += lanes) {
            if (lanes > 1) FETCH_NEXT_PANEL(out + (ptrdiff_t)r * a.pitch + at);
            IN_REGISTERS for (size_t lane = 0; lane < lanes; lane++) {
                size_t c = at + lane;
                int32_t sum = (int32_t)((uint32_t)a.sums[r * a.width + c] - zero * (uint32_t)a.totals[c]);
                float x = dense_activation(kind, fmaf((float)sum * step, a.multiplier[c], a.offset[c]));
                if (residual) x += (a.residual + (ptrdiff_t)r * a.residual_pitch)[c];
                (out + (ptrdiff_t)r * a.pitch)[c] = canonical(x);
            }
        }
    }
}

BT_INLINE size_t scale_vectors(bt_activation kind, bool residual, const bt_scale_args *a) {
    size_t whole = a->channels - a->channels % BT_MAX_LANES;
    scale_columns(kind, residual, BT_MAX_LANES, *a, 0, whole, a->out);
    return whole;
}

static void scale_sums(const bt_scale_args *a) {
    bt_activation kind = a->activation;
    size_t c = 0;
    if (a->residual)
        c = kind == BT_NO_ACTIVATION ? scale_vectors(BT_NO_ACTIVATION, true, a) : 0;
    else if (kind == BT_NO_ACTIVATION)
        c = scale_vectors(BT_NO_ACTIVATION, false, a);
    else if (kind == BT_RELU)
        c = scale_vectors(BT_RELU, false, a);
    else if (kind == BT_SILU)
        c = scale_vectors(BT_SILU, false, a);
    else if (kind == BT_GELU)
        c = scale_vectors(BT_GELU, false, a);
    else if (kind == BT_TANH_GELU)
        c = scale_vectors(BT_TANH_GELU, false, a);
    if (c < a->channels) scale_columns(kind, a->residual, 1, *a, c, a->channels, a->out);
}

/* ---- Normalize ---- */

/* The sum of x, or of the squares of x - mean. */
BT_INLINE float sum_in_lanes(bool squares, const float *x, float mean, size_t n) {
    enum { PART = BT_MAX_LANES, ALL = 4 * PART };
    float lanes[ALL] = {0};
    size_t at = 0;
#define ADD_TERM(lane, value)                                                                                \
    lanes[lane] = squares ? fmaf((value)-mean, (value)-mean, lanes[lane]) : lanes[lane] + (value)
    for (; at + ALL <= n; at += ALL) UNROLLED for (size_t part = 0; part < ALL; part += PART) {
            EACH_LANE (c) ADD_TERM(part + c, x[at + part + c]);
        }
    ROLLED for (size_t c = 0; c < n - at; c++) ADD_TERM(c, x[at + c]);
#undef ADD_TERM
    UNROLLED for (size_t halving = 1; halving <= 6; halving++) {
        size_t half = (size_t)ALL >> halving;
        ROLLED for (size_t c = 0; c < half; c++) lanes[c] += lanes[half + c];
    }
    return lanes[0];
}

/* A few rows take each step together, since a row's steps wait for each other. */
static inline void normalize(const bt_rows *rows, bool centered, float epsilon, float *restrict out,
                             ptrdiff_t pitch) {
    enum { TOGETHER = 4 };
    bt_rows a = *rows;
    float n = (float)a.width, means[TOGETHER], factors[TOGETHER];
    for (size_t first = 0; first < a.count; first += TOGETHER) {
        const float *x = a.x + (ptrdiff_t)first * a.pitch;
        ptrdiff_t count = (ptrdiff_t)bt_min(TOGETHER, a.count - first);
        ROLLED for (ptrdiff_t r = 0; r < count; r++) means[r] =
            centered ? sum_in_lanes(false, x + r * a.pitch, 0, a.width) / n : 0;
        ROLLED for (ptrdiff_t r = 0; r < count; r++) factors[r] =
            1 / sqrtf(sum_in_lanes(true, x + r * a.pitch, means[r], a.width) / n + epsilon);
        ROLLED for (ptrdiff_t r = 0; r < count; r++) {
            const float *row = x + r * a.pitch;
            float *result = out + ((ptrdiff_t)first + r) * pitch;
            for (size_t i = 0; i < a.width; i++)
                result[i] = canonical(fmaf((row[i] - means[r]) * factors[r], a.gain[i], a.shift[i]));
        }
    }
}

/* ---- Softmax, for a vector of queries at a time ---- */

BT_INLINE float ratio(float a, float b) { return b == 0 ? 0 : a / b; }

/* Scales and masks the scores where they lie, and finds each query's greatest. */
BT_INLINE void score(bool integer, bool whole_mask, bt_softmax_args a, size_t first, float *restrict scores,
                     float *restrict most) {
    float scales[BT_QUERY_LANES];
    EACH_LANE (c) scales[c] = integer ? a.query_steps[first + c] * a.scale : 0;
    EACH_LANE (c) most[c] = -FLT_MAX;
    for (size_t j = 0; j < a.keys; j++, scores += a.queries)
        EACH_LANE (c) {
            int32_t sum;
            memcpy(&sum, scores + c, sizeof sum);
            float mask = whole_mask ? a.mask[j * a.queries + first + c] : a.mask[j];
            float s =
                integer ? fmaf((float)sum * scales[c], a.key_steps[j], mask) : fmaf(scores[c], a.scale, mask);
            scores[c] = s;
            most[c] = GREATER(most[c], s);
        }
}

BT_INLINE void score_either(bool integer, bt_softmax_args a, size_t first, float *scores, float *most) {
    if (a.whole_mask)
        score(integer, true, a, first, scores, most);
    else
        score(integer, false, a, first, scores, most);
}

static inline void softmax(const bt_softmax_args *args) {
    bt_softmax_args a = *args;
    for (size_t first = 0; first < a.queries; first += BT_QUERY_LANES) {
        float *restrict scores = (float *)a.scores + first;
        float most[BT_QUERY_LANES], total[BT_QUERY_LANES] = {0};
        score_either(false, a, first, scores, most);
        for (size_t at = 0; at < a.keys * a.queries; at += a.queries)
            EACH_LANE (c) {
                /* exp gives 0 there too, but by way of subnormals, which some CPUs are slow at. */
                float x = scores[at + c] - most[c];
                float e = exact_exp(unless(x < -104, x));
                total[c] += scores[at + c] = unless(x < -104, e);
            }
        EACH_LANE (c) total[c] = ratio(1, total[c]);
        for (size_t at = 0; at < a.keys * a.queries; at += a.queries)
            EACH_LANE (c) scores[at + c] *= total[c];
    }
}

BT_INLINE uint32_t two_shares(const float *p, size_t pitch, float factor) {
    return (rounded_product(p[0], factor) & 0xFFFF) | rounded_product(p[pitch], factor) << 16;
}

BT_INLINE void share_out(const float *restrict p, size_t keys, size_t pitch, const float *restrict factors,
                         char *restrict out) {
    for (size_t j = 0; j < keys; j += BT_KEY_GROUP, p += BT_KEY_GROUP * pitch, out += 8 * pitch)
        EACH_LANE (c) {
            uint32_t low = two_shares(p + c, pitch, factors[c]);
            uint32_t high = two_shares(p + 2 * pitch + c, pitch, factors[c]);
            memcpy(out + 8 * c, &low, sizeof low);
            memcpy(out + 8 * c + 4, &high, sizeof high);
        }
}

BT_INLINE void exponentiate(bt_softmax_args a, float *restrict scores, const float *restrict most,
                            float *restrict sums, float *restrict totals) {
    for (size_t j = 0; j < a.keys; j++, scores += a.queries)
        EACH_LANE (c) {
            float t = (scores[c] - most[c]) * 1.44269504f;
            float e = unless(t < -30, quick_exp2(t));
            sums[c] += e;
            totals[c] += scores[c] = e * a.value_steps[j];
        }
}

static void softmax_words(const bt_softmax_args *args) {
    bt_softmax_args a = *args;
    memset((float *)a.scores + a.keys * a.queries, 0, -a.keys % BT_KEY_GROUP * a.queries * sizeof(float));
    for (size_t first = 0; first < a.queries; first += BT_QUERY_LANES) {
        float *scores = (float *)a.scores + first;
        float most[BT_QUERY_LANES], sums[BT_QUERY_LANES] = {0}, totals[BT_QUERY_LANES] = {0};
        float factors[BT_QUERY_LANES];
        score_either(true, a, first, scores, most);
        exponentiate(a, scores, most, sums, totals);
        EACH_LANE (c) factors[c] = ratio(BT_WORD_LEVELS, totals[c]);
        EACH_LANE (c) a.out_steps[first + c] = ratio(totals[c], sums[c] * (float)BT_WORD_LEVELS);
        share_out(scores, a.keys, a.queries, factors, (char *)(a.shares + first * BT_KEY_GROUP));
    }
}
