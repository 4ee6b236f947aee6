/* The kernels of lanes.h. A formula is checked against the portable kernels, one function after another. */
#include "harness.h"

#include <math.h>

extern const bt_kernels bt_portable;

static bt_dtype random_type(void) { return (bt_dtype[]){BT_UINT8, BT_INT16, BT_FLOAT32}[size_in(0, 2)]; }

static bt_block random_block(bt_dtype dtype, size_t count) {
    bt_block b = {.rows = 1, .width = count, .step = 1, .dtype = dtype, .scale = 1};
    b.data = dtype == BT_FLOAT32 ? (void *)random_floats(count) : random_bytes(count * bt_bytes_of(dtype));
    if (dtype == BT_FLOAT32) return b;
    b.scale = random_in(0, 1) ? 0.5f * (float)random_in(1, 2) : (float)random_in(1, 9999) / 3000;
    b.zero_point = dtype == BT_UINT8 ? random_in(0, 255) : random_in(INT16_MIN, INT16_MAX);
    return b;
}

static float *loaded(const bt_block *b) {
    float *values = guarded(4 * b->width);
    bt_portable.load(b, values, b->width);
    return values;
}

static bt_operand operand_of(const bt_block *b) {
    bt_cursor cursor = b->dtype == BT_UINT8 ? BT_BYTES : b->dtype == BT_INT16 ? BT_WORDS : BT_FLOATS;
    return (bt_operand){b->data, cursor, b->scale, b->zero_point};
}

static uint8_t by_type(bt_dtype dtype, bt_opcode floats) {
    return (uint8_t)(floats + (dtype == BT_UINT8) + 2 * (dtype == BT_INT16));
}

/* The input, which is also saved, and then a few steps that each take a row, an array or that. */
void test_formula(const bt_kernels *set) {
    enum { OUT, IN, ROW, ARRAY, SAVED, BYTES, OPERANDS };
    static const struct {
        bt_opcode opcode;
        bt_function function;
        bool swapped;
    } steps[] = {{BT_PLUS, BT_ADD, 0},          {BT_MINUS, BT_SUB, 0},
                 {BT_SUBTRACT_FROM, BT_SUB, 1}, {BT_TIMES, BT_MUL, 0},
                 {BT_OVER, BT_DIV, 0},          {BT_DIVIDE_INTO, BT_DIV, 1},
                 {BT_AT_MOST, BT_MIN, 0},       {BT_AT_LEAST, BT_MAX, 0},
                 {BT_EXPONENTIAL, BT_EXP, 0},   {BT_APPLY, BT_WHERE, 0},
                 {BT_APPLY, BT_LESS, 0},        {BT_APPLY, BT_ERF, 0},
                 {BT_APPLY, BT_TANH, 0},        {BT_LOGISTIC, BT_SIGMOID, 0},
                 {BT_LEAKED, BT_LEAK, 0},       {BT_SWISHED, BT_QUICK_SWISH, 0},
                 {BT_PLUS_BYTES, BT_ADD, 0},    {BT_TIMES_BYTES, BT_MUL, 0}};
    size_t n = BT_CHUNK + size_in(0, 300), period = size_in(1, 200);
    bt_block in = random_block(random_type(), n), out = random_block(random_type(), n);
    for (size_t i = 0; in.dtype == BT_FLOAT32 && i < n; i += size_in(1, 3)) /* near ties of the store */
        ((float *)in.data)[i] = ((float)random_in(-255, 255) + 0.5f) * out.scale;
    float *x = loaded(&in), *row = random_floats(period + BT_CHUNK), *y = guarded(4 * n);
    bt_block bytes = random_block(BT_UINT8, n);
    float *values[OPERANDS] = {
        [BYTES] = loaded(&bytes), [ROW] = guarded(4 * n), [ARRAY] = random_floats(n), [SAVED] = loaded(&in)};
    for (size_t i = 0; i < BT_CHUNK; i++) row[period + i] = row[i];
    for (size_t i = 0; i < n; i++) values[ROW][i] = row[i % period];
    bt_operand operands[] = {operand_of(&out),
                             operand_of(&in),
                             {(char *)row, BT_PERIODIC, 1, 0},
                             {(char *)values[ARRAY], BT_FLOATS, 1, 0},
                             {guarded(4 * BT_CHUNK), BT_FIXED, 1, 0},
                             operand_of(&bytes)};
    bt_instruction code[8] = {
        {by_type(in.dtype, BT_LOAD_FLOATS), IN, 0}, {BT_SAVE, SAVED, 0}, {BT_THIRD, ROW, 0}};
    size_t count = 3;
    for (size_t left = size_in(0, 3); left; left--) {
        size_t k = size_in(0, COUNT(steps) - 1), m = size_in(ROW, SAVED);
        if (steps[k].opcode == BT_PLUS_BYTES || steps[k].opcode == BT_TIMES_BYTES) m = BYTES;
        code[count++] = (bt_instruction){(uint8_t)steps[k].opcode, (uint8_t)m, (uint8_t)steps[k].function};
        bt_portable.apply(steps[k].function, steps[k].swapped ? values[m] : x,
                          steps[k].swapped ? x : values[m], values[ROW], y, n);
        memcpy(x, y, 4 * n);
    }
    code[count] = (bt_instruction){by_type(out.dtype, BT_STORE_FLOATS), OUT, 0};
    set->lanes->formula(code, operands, n, period);
    bt_block expected = out;
    expected.data = guarded(n * bt_bytes_of(out.dtype));
    bt_portable.store(&expected, x, n);
    SAME((char *)out.data, expected.data, n * bt_bytes_of(out.dtype));
}

/* Lays the axes out in a random order, perhaps with gaps. Returns the bytes that they span. */
static size_t lay_out(const bt_move_args *m, ptrdiff_t strides[3]) {
    size_t bytes = m->element, first = size_in(0, 2), turn = size_in(1, 2);
    for (size_t i = 0; i < 3; i++) {
        size_t k = (first + i * turn) % 3;
        strides[k] = (ptrdiff_t)(bytes + !random_in(0, 4) * m->element);
        bytes += (m->axes[k].size - 1) * (size_t)strides[k];
    }
    return bytes;
}

void test_move(const bt_kernels *set) {
    for (size_t repeat = 0; repeat < 8; repeat++) {
        bt_move_args m = {.element = (size_t)1 << size_in(0, 3)};
        for (size_t k = 0; k < 3; k++) m.axes[k].size = size_in(1, k && random_in(0, 2) ? 50 : 4);
        ptrdiff_t out[3], in[3];
        size_t bytes = lay_out(&m, out);
        m.out = guarded(bytes);
        m.in = guarded(lay_out(&m, in));
        for (size_t k = 0; k < 3; k++) m.axes[k].out = out[k], m.axes[k].in = in[k];
        bt_move_axis *odd = &m.axes[size_in(0, 2)];
        if (!random_in(0, 7)) m.in += (ptrdiff_t)(odd->size - 1) * odd->in, odd->in *= -random_in(0, 1);
        char *expected = copy_of(m.out, bytes);
        for (ptrdiff_t i = 0; i < (ptrdiff_t)m.axes[0].size; i++)
            for (ptrdiff_t j = 0; j < (ptrdiff_t)m.axes[1].size; j++)
                for (ptrdiff_t k = 0; k < (ptrdiff_t)m.axes[2].size; k++)
                    memcpy(expected + i * out[0] + j * out[1] + k * out[2],
                           m.in + i * m.axes[0].in + j * m.axes[1].in + k * m.axes[2].in, m.element);
        set->lanes->move(&m);
        SAME(m.out, expected, bytes);
    }
}

void test_sum_windows(const bt_kernels *set) {
    bt_sum_args s = {.pixels = size_in(1, 3),
                     .rows = size_in(1, 3),
                     .columns = size_in(1, 5),
                     .channels = size_in(BT_MAX_LANES, 150)};
    size_t pitch = s.channels + size_in(0, 3), step = pitch * size_in(1, 3), line = step * size_in(1, 4);
    bt_block in = random_block(random_type(),
                               span(s.pixels, step, span(s.rows, line, span(s.columns, pitch, s.channels))));
    s.in = in.data, s.dtype = in.dtype, s.scale = in.scale, s.zero_point = in.zero_point;
    s.pitch = (ptrdiff_t)pitch, s.step = (ptrdiff_t)step, s.line = (ptrdiff_t)line;
    s.greatest = in.dtype == BT_FLOAT32 && size_in(0, 1);
    size_t count = s.pixels * s.channels;
    s.totals = random_floats(count);
    if (in.dtype == BT_UINT8) memset(s.totals, 0, 4 * count);
    float *x = loaded(&in), *expected = copy_of(s.totals, 4 * count);
    for (size_t i = 0; i < count; i++)
        for (size_t t = 0; t < s.rows * s.columns; t++) {
            float next =
                x[i / s.channels * step + t / s.columns * line + t % s.columns * pitch + i % s.channels];
            expected[i] = !s.greatest ? expected[i] + next : expected[i] < next ? next : expected[i];
        }
    set->lanes->sum_windows(&s);
    CHECK(same_floats(s.totals, expected, count));
}

void test_any_epilogue(const bt_kernels *set) {
    size_t pixels = size_in(1, random_in(0, 3) ? 9 : 70), channels = size_in(1, random_in(0, 1) ? 20 : 70);
    size_t width = bt_round_up(channels, BT_MAX_LANES), pitch = channels + size_in(0, 1) * size_in(1, 9);
    bt_epilogue_types types = {.integer = random_in(0, 1), .out = random_type(), .residual = random_type()};
    size_t count = span(pixels, pitch, channels), element = bt_bytes_of(types.out);
    bt_block out = random_block(types.out, count), residual = random_block(types.residual, count);
    sum *sums = types.integer ? (sum *)random_int32s(pixels * width) : (sum *)random_floats(pixels * width);
    for (size_t i = 0; types.integer && i < pixels * width; i++)
        sums[i].integer = (uint32_t)((int32_t)sums[i].integer >> random_in(0, 30));
    bt_epilogue f = {.channels = channels,
                     .multiplier = random_floats(width),
                     .offset = random_floats(width),
                     .gain = random_floats(width),
                     .out = out.data,
                     .pitch = pitch * element,
                     .zero_point = out.zero_point,
                     .residual = random_in(0, 1) ? residual.data : NULL,
                     .residual_pitch = pitch * bt_bytes_of(types.residual),
                     .residual_scale = extreme_float(),
                     .residual_zero_point = residual.zero_point,
                     .low = random_in(0, 1) ? -INFINITY : (float)random_in(-999, 99) / 2,
                     .high = random_in(0, 1) ? INFINITY : (float)random_in(99, 99999) / 2,
                     .activation = random_in(0, 1) ? random_activation() : BT_NO_ACTIVATION};
    types.only_scales = types.integer && !f.residual && !f.activation;
    for (size_t c = 0; types.only_scales && c < width; c++) {
        ((float *)f.offset)[c] = -0.0f;
        if (!isfinite(f.multiplier[c])) ((float *)f.multiplier)[c] = 1;
    }
    out.scale = residual.scale = 1;
    out.width = 1;
    const float *steps = loaded(&residual);
    char *expected = copy_of(f.out, count * element);
    for (size_t x = 0; x < pixels; x++)
        for (size_t c = 0; c < channels; c++) {
            sum total = sums[x * width + c];
            float value =
                (types.integer ? (float)(int32_t)total.integer : total.real) * f.multiplier[c] + f.offset[c];
            if (f.activation) value = activated(f.activation, value, f.gain[c]);
            if (f.residual) value += steps[x * pitch + c] * f.residual_scale;
            value = value < f.low ? f.low : value > f.high ? f.high : value;
            out.data = expected + (x * pitch + c) * element;
            bt_portable.store(&out, &value, 1);
        }
    set->lanes->any_epilogue(&f, types, sums, width, pixels);
    SAME(f.out, expected, count * element);
}
