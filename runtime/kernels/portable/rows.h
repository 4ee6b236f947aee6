/* Kernels over rows, which compilers vectorize well. An instruction set includes this file to have them
 * built with its own flags, and lists them with BT_ROW_KERNELS. */
#include "convert.h"

#define BT_ROW_KERNELS                                                                                       \
    .rescale = rescale, .apply = apply, .fold = fold, .weigh = weigh, .lerp = lerp, .lrn = lrn,              \
    .widen = widen, .center = center, .max_u8 = max_u8, .interleave = interleave

BT_INLINE void rescale_as(bool integer, bool residual, bt_rescale_args a, float *restrict values) {
    for (size_t at = 0; at < a.pixels * a.width; at += a.width)
        for (size_t c = 0; c < a.width; c++) {
            float sum = integer ? (float)((const int32_t *)a.sums)[at + c] : ((const float *)a.sums)[at + c];
            float x = sum * a.multiplier[c] + a.offset[c];
            values[at + c] = clamp(residual ? x + values[at + c] * a.residual_scale : x, a.low, a.high);
        }
}

static void rescale(const bt_rescale_args *a) {
    if (a->integer && a->residual) rescale_as(true, true, *a, a->values);
    if (a->integer && !a->residual) rescale_as(true, false, *a, a->values);
    if (!a->integer && a->residual) rescale_as(false, true, *a, a->values);
    if (!a->integer && !a->residual) rescale_as(false, false, *a, a->values);
}

/* Through memcpy, because the sums change their type where they lie. */
BT_INLINE void activate_as(bt_activation kind, bool integer, bt_activate_args a, char *restrict sums) {
    for (size_t at = 0; at < a.pixels * a.width; at += a.width)
        for (size_t c = 0; c < a.width; c++) {
            int32_t bits;
            memcpy(&bits, sums + 4 * (at + c), sizeof bits);
            float sum = integer ? (float)bits : float_of((uint32_t)bits);
            float x = sum * a.multiplier[c] + a.offset[c];
            x = kind >= BT_LEAKY_RELU ? with_gain(kind, x, a.slopes[c]) : dense_activation(kind, x);
            memcpy(sums + 4 * (at + c), &x, sizeof x);
        }
}

static inline void activate(const bt_activate_args *a) {
#define CASE(kind)                                                                                           \
    if (BT_MAY_ACTIVATE(kind) && a->activation == kind) activate_as(kind, a->integer, *a, a->sums);
    BT_CONV_ACTIVATIONS(CASE)
#undef CASE
}

#ifdef BT_ON_DEVICE
/* A loop for each function that the model uses, and no other. */
static void apply(bt_function function, const float *a, const float *b, const float *c, float *restrict out,
                  size_t n) {
#define CASE(name, arity)                                                                                    \
    for (size_t i = 0; function == name && i < n; i++) out[i] = evaluate(name, a[i], b[i], c[i]);
    BT_APPLIED_FUNCTIONS(CASE)
#undef CASE
}
#else
BT_INLINE bool is_series(bt_function function) {
    return function == BT_POW || function == BT_SIGMOID || function == BT_QUICK_SWISH ||
           (function >= BT_EXP && function <= BT_ERF);
}

/* A series is long, so it has one loop, of whole vectors, and no copies of that for the last few values. */
enum { SERIES_LANES = BT_MAX_LANES };

BT_NOINLINE void apply_series(bt_function function, const float *a, const float *b, float *restrict out,
                              size_t vectors) {
#define CASE(name, arity)                                                                                    \
    if (is_series(name) && function == name)                                                                 \
        for (size_t i = 0; i < vectors * SERIES_LANES; i++) out[i] = evaluate(name, a[i], b[i], 0);
    BT_MAP_FUNCTIONS(CASE)
#undef CASE
}

static void apply(bt_function function, const float *a, const float *b, const float *c, float *restrict out,
                  size_t n) {
#define CASE(name, arity)                                                                                    \
    case name:                                                                                               \
        if (is_series(name)) break;                                                                          \
        for (size_t i = 0; i < n; i++) out[i] = evaluate(name, a[i], b[i], c[i]);                            \
        return;
    switch (function) {
        BT_MAP_FUNCTIONS(CASE)
    case BT_FUNCTIONS: return;
    }
#undef CASE
    size_t whole = n - n % SERIES_LANES;
    apply_series(function, a, b, out, whole / SERIES_LANES);
    if (whole == n) return;
    float last[3][SERIES_LANES] = {{0}};
    memcpy(last[0], a + whole, (n - whole) * sizeof *a);
    memcpy(last[1], b + whole, (n - whole) * sizeof *b);
    apply_series(function, last[0], last[1], last[2], 1);
    memcpy(out + whole, last[2], (n - whole) * sizeof *out);
}
#endif

BT_INLINE void fold_as(bt_function function, const float *x, size_t rows, ptrdiff_t pitch,
                       float *restrict total, size_t n) {
    if (n == 1) {
        for (size_t r = 0; r < rows; r++) *total = evaluate(function, *total, x[(ptrdiff_t)r * pitch], 0);
        return;
    }
    for (size_t r = 0; r < rows; r++) {
        const float *row = x + (ptrdiff_t)r * pitch;
        for (size_t i = 0; i < n; i++) total[i] = evaluate(function, total[i], row[i], 0);
    }
}

static void fold(bt_function function, const float *x, size_t rows, ptrdiff_t pitch, float *total, size_t n) {
    if (function == BT_ADD) fold_as(BT_ADD, x, rows, pitch, total, n);
    if (function == BT_MIN) fold_as(BT_MIN, x, rows, pitch, total, n);
    if (function == BT_MAX) fold_as(BT_MAX, x, rows, pitch, total, n);
}

static void weigh(const float *const *rows, const float *weights, size_t taps, float *restrict total,
                  size_t n) {
    if (taps == BT_TAPS) {
        const float *a = rows[0], *b = rows[1], *c = rows[2], *d = rows[3];
        const float p = weights[0], q = weights[1], r = weights[2], s = weights[3];
        for (size_t i = 0; i < n; i++) total[i] = total[i] + p * a[i] + q * b[i] + r * c[i] + s * d[i];
        return;
    }
    ROLLED for (size_t tap = 0; tap < taps; tap++) {
        const float *row = rows[tap], weight = weights[tap];
        for (size_t i = 0; i < n; i++) total[i] = total[i] + weight * row[i];
    }
}

static void lerp(const float *a, const float *b, float fraction, float *restrict out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = a[i] + (b[i] - a[i]) * fraction;
}

static void lrn(const bt_lrn_parameters *parameters, const float *x, float *restrict squares,
                float *restrict out, size_t n) {
    bt_lrn_parameters p = *parameters;
    size_t before = (p.size - 1) / 2;
    for (size_t i = 0; i < before; i++) squares[i] = 0;
    for (size_t i = 0; i < n; i++) squares[before + i] = x[i] * x[i];
    for (size_t i = before + n; i < n + p.size - 1; i++) squares[i] = 0;
    if (BT_SIZED(p.size == 5 && p.beta == 0.75f,
                 false)) { /* as nearly always: the sums hide behind the roots */
        for (size_t i = 0; i < n; i++) {
            const float *s = squares + i;
            float root = sqrtf(p.bias + p.alpha * (s[0] + s[1] + s[2] + s[3] + s[4]));
            out[i] = x[i] / (root * sqrtf(root));
        }
        return;
    }
    memset(out, 0, n * sizeof *out);
    fold(BT_ADD, squares, p.size, 1, out, n);
    if (p.beta == 0.75f) {
        for (size_t i = 0; i < n; i++) {
            float root = sqrtf(p.bias + p.alpha * out[i]);
            out[i] = x[i] / (root * sqrtf(root));
        }
        return;
    }
    enum { PART = BT_MAX_LANES };
    float bases[PART], betas[PART];
    for (size_t i = 0; i < PART; i++) betas[i] = p.beta;
    for (size_t first = 0; first < n; first += PART) {
        size_t count = bt_min(PART, n - first);
        for (size_t i = 0; i < count; i++) bases[i] = p.bias + p.alpha * out[first + i];
        apply(BT_POW, bases, betas, betas, out + first, count);
    }
    for (size_t i = 0; i < n; i++) out[i] = x[i] / out[i];
}

static void widen(const uint8_t *x, int16_t *restrict out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = x[i];
}

static void center(const uint8_t *x, int8_t *restrict out, size_t n) {
    for (size_t i = 0; i < n; i++) out[i] = (int8_t)(x[i] - 128);
}

static void interleave(const uint8_t *x, size_t plane, uint8_t *restrict out, size_t n) {
    for (size_t i = 0; i < n; i++)
        out[3 * i] = x[i], out[3 * i + 1] = x[plane + i], out[3 * i + 2] = x[2 * plane + i];
}

/* `width` channels at a time, which a constant makes one vector. The last may overlap the one before. */
BT_INLINE void max_of(size_t width, size_t columns, bt_max_args m) {
    for (size_t x = 0; x < m.pixels; x++)
        for (size_t next = 0; next < m.channels; next += width) {
            size_t first = bt_min(next, m.channels - width);
            uint8_t most[BT_CACHE_LINE] = {0};
            for (size_t i = 0; i < m.rows; i++)
                for (size_t j = 0; j < columns; j++) {
                    const uint8_t *in = m.in + x * m.step + i * m.line + j * m.pitch + first;
                    ROLLED for (size_t c = 0; c < width; c++) most[c] = in[c] > most[c] ? in[c] : most[c];
                }
            memcpy(m.out + x * m.out_pitch + first, most, width);
        }
}

BT_INLINE void max_in_parts(size_t width, const bt_max_args *m) {
    if (m->columns == 3)
        max_of(width, 3, *m);
    else
        max_of(width, m->columns, *m);
}

static void max_u8(const bt_max_args *m) {
    if (m->channels >= 64)
        max_in_parts(64, m);
    else if (m->channels >= 16)
        max_in_parts(16, m);
    else
        max_of(1, m->columns, *m);
}
