/* The kernels of a recurrent layer: held to libm, and to the portable set's bits. */
#include "harness.h"

#include <math.h>

extern const bt_kernels bt_portable;

static float *moderate_floats(size_t count) {
    float *x = guarded(4 * count);
    for (size_t i = 0; i < count; i++) x[i] = (float)random_in(-3000, 3000) / 997;
    return x;
}

static double squashed(const bt_cell_args *a, size_t which, double x) {
    bt_gate g = a->gates ? a->gates[which] : (bt_gate){.function = which > 0, .clip = INFINITY};
    x = fmin(fmax(x, -g.clip), g.clip);
    switch (g.function) {
    case BT_GATE_SIGMOID: return 1 / (1 + exp(-x));
    case BT_GATE_TANH: return tanh(x);
    case BT_GATE_RELU: return fmax(x, 0);
    case BT_GATE_AFFINE: return g.alpha * x + g.beta;
    case BT_GATE_LEAKY_RELU: return x < 0 ? g.alpha * x : x;
    case BT_GATE_THRESHOLDED_RELU: return x > g.alpha ? x : 0;
    case BT_GATE_SCALED_TANH: return g.alpha * tanh(g.beta * x);
    case BT_GATE_HARD_SIGMOID: return fmin(fmax(g.alpha * x + g.beta, 0), 1);
    case BT_GATE_ELU: return x < 0 ? g.alpha * expm1(x) : x;
    case BT_GATE_SOFTSIGN: return x / (1 + fabs(x));
    default: return log1p(exp(x));
    }
}

/* The next hidden state of one unit, whose gates start at `at`. */
static double plain_state(const bt_cell_args *a, size_t at, size_t state) {
    const float *x = a->inputs + at, *s = a->feedback + at;
    size_t w = a->width;
    if (a->cell == BT_RNN) return squashed(a, 0, x[0] + s[0]);
    if (a->cell < BT_LSTM) {
        double update = squashed(a, 0, x[0] + s[0]);
        double reset = a->cell == BT_GRU ? squashed(a, 0, x[w] + s[w]) : 1;
        return (1 - update) * squashed(a, 1, x[2 * w] + reset * s[2 * w]) + update * a->hidden[state];
    }
    double p[3] = {0}, c = a->memory[state];
    for (size_t i = 0; a->peepholes && i < 3; i++) p[i] = a->peepholes[i * w + state % w];
    double input = squashed(a, 0, x[0] + s[0] + p[0] * c);
    double forget = a->cell == BT_LSTM ? squashed(a, 0, x[2 * w] + s[2 * w] + p[2] * c) : 1 - input;
    c = forget * c + input * squashed(a, 1, x[3 * w] + s[3 * w]);
    return squashed(a, 0, x[w] + s[w] + p[1] * c) * squashed(a, 2, c);
}

void test_cell(const bt_kernels *set) {
    bt_gate gates[3];
    for (size_t i = 0; i < 3; i++)
        gates[i] = (bt_gate){.function = (bt_gate_function)random_in(0, BT_GATE_FUNCTIONS - 1),
                             .alpha = 0.37f,
                             .beta = 0.6f,
                             .clip = random_in(0, 1) ? 2 : INFINITY};
    bt_cell_args a = {.cell = (bt_cell)random_in(0, BT_LSTM_COUPLED), /* a bounded one is plain here */
                      .rows = size_in(1, 3),
                      .width = size_in(1, 3) * BT_MAX_LANES};
    a.gates = (a.cell == BT_GRU || a.cell == BT_LSTM) && random_in(0, 1) ? NULL : gates;
    a.resets = a.cell == BT_GRU_RESET_FIRST && random_in(0, 1);
    bool moderate = random_in(0, 1);
    float *(*floats)(size_t) = moderate ? moderate_floats : random_floats;
    size_t count = a.cell == BT_RNN ? 1 : a.cell < BT_LSTM ? 3 : 4, n = a.rows * a.width;
    a.peepholes = a.gates && count == 4 && random_in(0, 1) ? floats(3 * a.width) : NULL;
    a.inputs = floats(count * n), a.feedback = floats(count * n);
    a.hidden = floats(n), a.memory = floats(n);
    double *truth = guarded(8 * n);
    for (size_t i = 0; i < n; i++) truth[i] = plain_state(&a, i / a.width * count * a.width + i % a.width, i);

    bt_cell_args b = a;
    b.inputs = copy_of(a.inputs, 4 * count * n);
    b.hidden = copy_of(a.hidden, 4 * n), b.memory = copy_of(a.memory, 4 * n);
    set->cell(&a);
    bt_portable.cell(&b);
    CHECK(same_floats(a.hidden, b.hidden, n) && same_floats(a.memory, b.memory, n));
    for (size_t i = 0; !a.resets && i < n; i++) {
        CHECK(same_floats(&a.inputs[i / a.width * count * a.width + i % a.width], &a.hidden[i], 1));
        CHECK(!moderate || fabs(a.hidden[i] - truth[i]) <= 1e-3 * (1 + fabs(truth[i])));
    }
}

void test_split_words(const bt_kernels *set) {
    size_t n = size_in(1, 4) * BT_MAX_LANES;
    int16_t *words = random_int16s(n, INT16_MIN, INT16_MAX);
    uint8_t *out = guarded(2 * n), flip = random_in(0, 1) ? 0x80 : 0;
    set->split_words(words, n, flip, out);
    for (size_t i = 0; i < n; i++) CHECK((out[i] ^ flip) + 256 * (out[n + i] ^ flip) == words[i] + 32768);
}

void test_from_words(const bt_kernels *set) {
    size_t n = size_in(1, 4) * BT_MAX_LANES;
    bool split = random_in(0, 1);
    uint32_t *sums = (uint32_t *)random_int32s(split ? 2 * n : n);
    float *scales = random_floats(n), *bias = random_floats(n), step = extreme_float();
    float *out = guarded(4 * n), *expected = guarded(4 * n);
    for (size_t i = 0; i < n; i++)
        expected[i] =
            (float)(int32_t)(sums[i] + (split ? 256 * sums[n + i] : 0)) * step * scales[i] + bias[i];
    set->from_words(sums, split, n, step, scales, bias, out);
    CHECK(same_floats(out, expected, n));
}
