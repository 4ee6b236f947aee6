/* The epilogues, and the kernels that move bytes. */
#include "harness.h"

#include <math.h>

static size_t output_bytes(bool integer, const bt_epilogue *f, size_t pixels) {
    return span(pixels, f->pitch, f->channels * (integer ? 1 : 4));
}

static void choose_bytes(bt_epilogue *f, size_t width) {
    bool ties = random_in(0, 1);
    float *multiplier = guarded(4 * width);
    for (size_t c = 0; c < width; c++)
        multiplier[c] = ldexpf(ties ? 1 : (float)random_in(-9999, 9999) / 5100, -random_in(1, ties ? 3 : 24));
    f->multiplier = multiplier;
    f->residual_scale = ties ? 0.5f : ldexpf((float)random_in(1, 9999), -random_in(0, 16));
    f->zero_point = random_in(0, 1) * random_in(0, 255);
    f->residual_zero_point = random_in(0, 1) * random_in(0, 255);
    f->low_byte = (uint8_t)(random_in(0, 1) * random_in(0, 255));
    f->high_byte = (uint8_t)(random_in(0, 1) ? 255 : random_in(f->low_byte, 255));
    if (random_in(0, 1)) f->table = guarded(256);
}

bt_epilogue random_epilogue(bool integer, size_t pixels, size_t channels, size_t width) {
    size_t element = integer ? 1 : 4;
    bt_epilogue f = {.channels = channels,
                     .multiplier = random_floats(width),
                     .offset = random_floats(width),
                     .pitch = (channels + size_in(0, 1) * size_in(1, 20)) * element,
                     .residual_pitch = (channels + size_in(0, 1) * size_in(1, 20)) * element,
                     .residual_scale = extreme_float(),
                     .low = random_in(0, 1) ? -INFINITY : (float)random_in(-1, 0),
                     .high = random_in(0, 1) ? INFINITY : 6};
    if (integer) choose_bytes(&f, width);
    size_t count = span(pixels, f.residual_pitch / element, channels);
    if (random_in(0, 1)) f.residual = integer ? (char *)random_bytes(count) : (char *)random_floats(count);
    f.out = guarded(output_bytes(integer, &f, pixels));
    return f;
}

sum *random_sums(const bt_kernels *set, bool integer, size_t count) {
    if (!integer) return (sum *)random_floats(count);
    int32_t *sums = random_int32s(count), middle = set->pivot * random_in(0, 1), shift = random_in(8, 16);
    if (middle && random_in(0, 1)) middle = BT_RELU_PIVOT;
    if (set->pivot && random_in(0, 1))
        for (size_t i = 0; i < count; i++) sums[i] = middle + (sums[i] >> shift);
    return (sum *)sums;
}

static float unrounded(const bt_epilogue *f, sum total, size_t x, size_t c) {
    float value = (float)(int32_t)(total.integer - (uint32_t)f->pivot) * f->multiplier[c];
    if (f->residual)
        value += (float)((uint8_t)f->residual[x * f->residual_pitch + c] - f->residual_zero_point) *
                 f->residual_scale;
    return value;
}

/* Makes it a ReLU's, which the pivot of that name needs. */
static void choose_relu(bt_epilogue *f, size_t width) {
    f->residual = NULL;
    f->zero_point = 0;
    for (size_t c = 0; c < width; c++) {
        ((float *)f->multiplier)[c] = fabsf(f->multiplier[c]);
        ((float *)f->offset)[c] = -0x1p23f * f->multiplier[c];
    }
}

void allow_pivot(int32_t pivot, bt_epilogue *f, const sum *sums, size_t width, size_t pixels) {
    bool relu = pivot == BT_PIVOT && random_in(0, 1);
    f->pivot = relu ? BT_RELU_PIVOT : pivot;
    f->small = true;
    for (size_t i = 0; i < pixels * width; i++)
        if (fabs((double)sums[i].integer - f->pivot) >= (f->pivot == BT_PIVOT ? 1 << 22 : 1 << 23))
            f->pivot = 0;
    if (f->pivot == BT_RELU_PIVOT) choose_relu(f, width);
    for (size_t x = 0; x < pixels; x++)
        for (size_t c = 0; c < f->channels; c++)
            f->small &= fabsf(unrounded(f, sums[x * width + c], x, c)) <= INT16_MAX;
    if (relu && !f->small) f->pivot = 0;
}

static uint8_t expected_byte(const bt_epilogue *f, sum total, size_t x, size_t c) {
    uint8_t byte =
        (uint8_t)fmin(fmax(rint(unrounded(f, total, x, c)) + f->zero_point, f->low_byte), f->high_byte);
    return f->table ? f->table[byte] : byte;
}

static sum expected_float(const bt_epilogue *f, sum total, size_t x, size_t c) {
    float value = total.real * f->multiplier[c] + f->offset[c];
    if (f->residual) value += ((const float *)(f->residual + x * f->residual_pitch))[c] * f->residual_scale;
    if (isnan(value)) return (sum){.integer = 0x7FC00000};
    return (sum){.real = value < f->low ? f->low : value > f->high ? f->high : value};
}

const char *expected_outputs(bool integer, const bt_epilogue *f, const sum *sums, size_t width,
                             size_t pixels) {
    char *expected = copy_of(f->out, output_bytes(integer, f, pixels));
    for (size_t x = 0; x < pixels; x++)
        for (size_t c = 0; c < f->channels; c++)
            if (integer)
                ((uint8_t *)expected)[x * f->pitch + c] = expected_byte(f, sums[x * width + c], x, c);
            else
                ((sum *)(expected + x * f->pitch))[c] = expected_float(f, sums[x * width + c], x, c);
    return expected;
}

void check_outputs(bool integer, const bt_epilogue *f, const char *expected, size_t pixels) {
    SAME(f->out, expected, output_bytes(integer, f, pixels));
}

void test_requantize(const bt_kernels *set) {
    size_t pixels = size_in(1, 19), channels = random_in(0, 1) ? 8 * size_in(1, 18) : size_in(1, 150);
    size_t width = bt_round_up(channels, BT_MAX_LANES);
    const sum *sums = random_sums(set, true, pixels * width);
    bt_epilogue f = random_epilogue(true, pixels, channels, width);
    if (set->pivot) allow_pivot(set->pivot, &f, sums, width, pixels);
    const char *expected = expected_outputs(true, &f, sums, width, pixels);
    set->requantize(&f, (const int32_t *)sums, width, pixels);
    check_outputs(true, &f, expected, pixels);
}

bt_activation random_activation(void) {
#define KIND(kind) kind,
    static const bt_activation kinds[] = {BT_CONV_ACTIVATIONS(KIND)};
    return kinds[size_in(0, COUNT(kinds) - 1)];
}

static float gelu(const float c[7], float x) {
    float a = fminf(fabsf(x), c[6]), r = c[5];
    for (size_t i = 5; i--;) r = fmaf(r, a, c[i]);
    return fmaf(-a, (r * r) * (r * r), x < 0 ? 0 : x);
}

static float before_gain(bt_activation kind, float x) {
    static const float by_erf[] = {0.84084855f,   -0.16680325f,    -0.052962714f, 0.007355307f,
                                   0.0031939595f, -0.00053121579f, 4.5f};
    static const float by_tanh[] = {0.84085175f,   -0.16672451f,    -0.053582601f, 0.0086829366f,
                                    0.0024723366f, -0.00043705286f, 4.25f};
    if (kind == BT_GELU || kind == BT_TANH_GELU) return gelu(kind == BT_GELU ? by_erf : by_tanh, x);
    if (kind == BT_HARD_SWISH) return x * fminf(fmaxf(fmaf(x, 1.0f / 6, 0.5f), 0), 1);
    float t = fminf(fmaxf(x * -1.44269504f, -120), 120);
    float r = t - rintf(t);
    float p = fmaf(fmaf(fmaf(0.05500893f, r, 0.24221097f), r, 0.69328293f), r, 1);
    return x / (ldexpf(p, (int)rintf(t)) + 1);
}

float activated(bt_activation kind, float x, float gain) {
    if (kind == BT_SWISH) {
        float y = fmaf(x, gain, 0.6911475f), p = y < 0 ? 0.52228476f : fmaf(y, y, 0.52228476f);
        for (size_t i = 0; i < 4; i++) p *= p;
        return x / fmaf(p, p, 1);
    }
    return kind != BT_LEAKY_RELU ? before_gain(kind, x) * gain : x < 0 ? x * gain : x;
}

void test_requantize_activated(const bt_kernels *set) {
    size_t pixels = size_in(1, 39), channels = size_in(1, random_in(0, 1) ? 20 : 150);
    size_t width = bt_round_up(channels, BT_MAX_LANES);
    int32_t *sums = random_int32s(pixels * width), shift = random_in(0, 28);
    for (size_t i = 0; i < pixels * width; i++) sums[i] >>= shift;
    float *gain = guarded(4 * width);
    for (size_t c = 0; c < width; c++) gain[c] = ldexpf((float)random_in(-999, 9999), -random_in(0, 12));
    bt_epilogue f = random_epilogue(true, pixels, channels, width);
    f.activation = random_activation();
    for (size_t c = 0; set->lanes && c < width; c++) /* values must then fit int32 */
        if (fabsf(gain[c] * f.multiplier[c]) >= 0.99f) gain[c] = 0.98f / f.multiplier[c];
    f.gain = gain;
    uint8_t *expected = copy_of(f.out, output_bytes(true, &f, pixels));
    for (size_t x = 0; x < pixels; x++)
        for (size_t c = 0; c < channels; c++) {
            float value = activated(f.activation, (float)sums[x * width + c] * f.multiplier[c], gain[c]);
            if (f.residual)
                value += (float)((uint8_t)f.residual[x * f.residual_pitch + c] - f.residual_zero_point) *
                         f.residual_scale;
            expected[x * f.pitch + c] = (uint8_t)fmin(fmax(rint(value) + f.zero_point, 0), 255);
        }
    set->requantize_activated(&f, sums, width, pixels);
    check_outputs(true, &f, (const char *)expected, pixels);
}

void test_activate(const bt_kernels *set) {
    bt_activate_args a = {.pixels = size_in(1, 9),
                          .width = 4 * size_in(1, 16),
                          .integer = random_in(0, 1),
                          .activation = random_activation()};
    size_t count = a.pixels * a.width;
    sum *sums = a.integer ? (sum *)random_int32s(count) : (sum *)random_floats(count);
    a.sums = sums;
    a.multiplier = random_floats(a.width);
    a.offset = random_floats(a.width);
    a.slopes = random_floats(a.width);
    float *expected = guarded(4 * count);
    for (size_t i = 0; i < count; i++) {
        float x = a.integer ? (float)(int32_t)sums[i].integer : sums[i].real;
        expected[i] = activated(a.activation, x * a.multiplier[i % a.width] + a.offset[i % a.width],
                                a.activation >= BT_LEAKY_RELU ? a.slopes[i % a.width] : 1);
    }
    set->activate(&a);
    CHECK(same_floats(a.sums, expected, count));
}

void test_rescale(const bt_kernels *set) {
    bt_rescale_args a = {.pixels = size_in(1, 9),
                         .width = 4 * size_in(1, 16),
                         .integer = random_in(0, 1),
                         .residual = random_in(0, 1)};
    size_t count = a.pixels * a.width;
    a.sums = a.integer ? (void *)random_int32s(count) : random_floats(count);
    a.multiplier = random_floats(a.width);
    a.offset = random_floats(a.width);
    a.values = random_floats(count);
    a.low = random_in(0, 1) ? -INFINITY : (float)random_in(-1, 0);
    a.high = random_in(0, 1) ? INFINITY : 6;
    a.residual_scale = extreme_float();
    float *expected = copy_of(a.values, 4 * count);
    for (size_t i = 0; i < count; i++) {
        float x = a.integer ? (float)((const int32_t *)a.sums)[i] : ((const float *)a.sums)[i];
        x = x * a.multiplier[i % a.width] + a.offset[i % a.width];
        if (a.residual) x += a.values[i] * a.residual_scale;
        expected[i] = x < a.low ? a.low : x > a.high ? a.high : x;
    }
    set->rescale(&a);
    CHECK(same_floats(a.values, expected, count));
}

void test_widen(const bt_kernels *set) {
    size_t n = size_in(1, 140);
    uint8_t *x = random_bytes(n);
    int16_t *out = guarded(2 * n);
    set->widen(x, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == x[i]);
}

void test_center(const bt_kernels *set) {
    size_t n = size_in(1, 140);
    uint8_t *x = random_bytes(n);
    int8_t *out = guarded(n);
    set->center(x, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == x[i] - 128);
}

void test_interleave(const bt_kernels *set) {
    size_t n = size_in(1, 140), plane = n + size_in(0, 9);
    uint8_t *x = random_bytes(2 * plane + n), *out = guarded(3 * n);
    set->interleave(x, plane, out, n);
    for (size_t i = 0; i < 3 * n; i++) CHECK(out[i] == x[i % 3 * plane + i / 3]);
}

void test_lookup(const bt_kernels *set) {
    size_t n = size_in(1, 200);
    uint8_t *x = random_bytes(n), *before = copy_of(x, n), *table = guarded(256);
    uint8_t *out = random_in(0, 1) ? x : guarded(n);
    set->lookup(x, table, out, n);
    for (size_t i = 0; i < n; i++) CHECK(out[i] == table[before[i]]);
}

void test_max_u8(const bt_kernels *set) {
    bt_max_args m = {.pixels = size_in(1, 5),
                     .rows = size_in(0, 4),
                     .columns = size_in(0, 4),
                     .channels = size_in(1, 140)};
    m.pitch = m.channels + size_in(0, 3);
    m.step = m.pitch * size_in(1, 3);
    m.line = m.step * size_in(1, 8);
    m.out_pitch = m.channels + size_in(0, 3);
    size_t window = m.rows && m.columns ? span(m.rows, m.line, span(m.columns, m.pitch, m.channels)) : 0;
    size_t bytes = span(m.pixels, m.out_pitch, m.channels);
    m.in = random_bytes(span(m.pixels, m.step, window));
    m.out = guarded(bytes);
    uint8_t *expected = copy_of(m.out, bytes);
    for (size_t x = 0; x < m.pixels; x++)
        for (size_t c = 0; c < m.channels; c++) {
            size_t most = 0;
            for (size_t t = 0; t < m.rows * m.columns; t++)
                most = bt_max(most, m.in[x * m.step + t / m.columns * m.line + t % m.columns * m.pitch + c]);
            expected[x * m.out_pitch + c] = (uint8_t)most;
        }
    set->max_u8(&m);
    SAME(m.out, expected, bytes);
}
