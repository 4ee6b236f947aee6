/* The kernels of a recurrent layer, in loops of one length that compilers turn into whole vectors. An
 * instruction set includes this file to have them built with its own flags. */
#include "scalar.h"

#define BT_RECURRENT_KERNELS .cell = cell, .split_words = split_words, .from_words = from_words

enum { UNITS = BT_MAX_LANES };
#define EACH_UNIT ROLLED for (size_t i = 0; i < UNITS; i++)

/* The greatest exponent. If GCC knows it, it works out both ends apart, and blends them in at twice the cost.
 */
#ifdef BT_FIRMWARE
static const float most_exponent = 60;
#else
static const volatile float most_exponent = 60;
#endif

/* 2^t + add. Near t = 0 it keeps its relative precision for an `add` of -1 too. */
BT_INLINE float power_plus(float t, float add, float most) {
    t = clamp(t, -most, most);
    float r = t - (t + BT_ROUNDER - BT_ROUNDER);
    float p = fmaf(fmaf(0.0013324005f, r, 0.009666204f), r, 0.05550524f);
    float power = two_to(nearest(t));
    return fmaf(fmaf(fmaf(p, r, 0.24022353f), r, 0.6931471f), r * power, power + add);
}

BT_INLINE float gate_sigmoid(float x, float most) { return 1 / power_plus(x * -1.44269504f, 1, most); }
BT_INLINE float gate_tanh(float x, float most) {
    return power_plus(x * 2.88539008f, -1, most) / power_plus(x * 2.88539008f, 1, most);
}

BT_NOINLINE void apply_any_gate(const bt_gate *gate, float *restrict x) {
    const float alpha = gate->alpha, beta = gate->beta, clip = gate->clip, most = most_exponent;
    EACH_UNIT x[i] = clamp(x[i], -clip, clip);
    switch (gate->function) {
    case BT_GATE_SIGMOID: EACH_UNIT x[i] = gate_sigmoid(x[i], most); break;
    case BT_GATE_TANH: EACH_UNIT x[i] = gate_tanh(x[i], most); break;
    case BT_GATE_RELU: EACH_UNIT x[i] = maximum(x[i], 0); break;
    case BT_GATE_AFFINE: EACH_UNIT x[i] = alpha * x[i] + beta; break;
    case BT_GATE_LEAKY_RELU: EACH_UNIT x[i] = x[i] < 0 ? alpha * x[i] : x[i]; break;
    case BT_GATE_THRESHOLDED_RELU: EACH_UNIT x[i] = x[i] <= alpha ? 0 : x[i]; break;
    case BT_GATE_SCALED_TANH: EACH_UNIT x[i] = alpha * gate_tanh(beta * x[i], most); break;
    case BT_GATE_HARD_SIGMOID: EACH_UNIT x[i] = clamp(alpha * x[i] + beta, 0, 1); break;
    case BT_GATE_ELU:
        EACH_UNIT x[i] = x[i] < 0 ? alpha * power_plus(x[i] * 1.44269504f, -1, most) : x[i];
        break;
    case BT_GATE_SOFTSIGN: EACH_UNIT x[i] = x[i] / (fabsf(x[i]) + 1); break;
    default: EACH_UNIT x[i] = maximum(x[i], 0) + exact_log(power_plus(fabsf(x[i]) * -1.44269504f, 1, most));
    }
}

BT_INLINE void apply_gate(bool usual, const bt_cell_args *a, size_t which, float *restrict x) {
    const float most = most_exponent;
    if (!usual)
        apply_any_gate(&a->gates[which], x);
    else if (which == 0)
        EACH_UNIT x[i] = gate_sigmoid(x[i], most);
    else
        EACH_UNIT x[i] = gate_tanh(x[i], most);
}

/* Some units of one row. Gates are `width` apart in `x`, `s` and `peepholes`. */
BT_INLINE void step_lstm(bool usual, const bt_cell_args *a, float *restrict x, const float *restrict s,
                         float *restrict h, float *restrict c, const float *restrict peepholes) {
    const size_t width = a->width;
    float input[UNITS], output[UNITS], forget[UNITS], news[UNITS];
    EACH_UNIT input[i] = x[i] + s[i];
    EACH_UNIT output[i] = x[width + i] + s[width + i];
    EACH_UNIT forget[i] = x[2 * width + i] + s[2 * width + i];
    EACH_UNIT news[i] = x[3 * width + i] + s[3 * width + i];
    if (peepholes) {
        EACH_UNIT input[i] += peepholes[i] * c[i];
        EACH_UNIT forget[i] += peepholes[2 * width + i] * c[i];
    }
    apply_gate(usual, a, 0, input);
    apply_gate(usual, a, 0, forget);
    apply_gate(usual, a, 1, news);
    if (!usual && a->cell == BT_LSTM_COUPLED) EACH_UNIT forget[i] = 1 - input[i];
    EACH_UNIT c[i] = news[i] = forget[i] * c[i] + input[i] * news[i];
    if (peepholes) EACH_UNIT output[i] += peepholes[width + i] * c[i];
    apply_gate(usual, a, 0, output);
    apply_gate(usual, a, 2, news);
    EACH_UNIT x[i] = h[i] = output[i] * news[i];
}

BT_INLINE void step_gru(bool usual, const bt_cell_args *a, float *restrict x, const float *restrict s,
                        float *restrict h, float *restrict c) {
    const size_t width = a->width;
    float update[UNITS], reset[UNITS], news[UNITS];
    if (usual || a->cell == BT_GRU || a->resets) {
        EACH_UNIT reset[i] = x[width + i] + s[width + i];
        apply_gate(usual, a, 0, reset);
    } else {
        EACH_UNIT reset[i] = 1;
    }
    if (!usual && a->resets) {
        EACH_UNIT c[i] = reset[i] * h[i];
        return;
    }
    EACH_UNIT update[i] = x[i] + s[i];
    apply_gate(usual, a, 0, update);
    EACH_UNIT news[i] = x[2 * width + i] + reset[i] * s[2 * width + i];
    apply_gate(usual, a, 1, news);
    EACH_UNIT x[i] = h[i] = (1 - update[i]) * news[i] + update[i] * h[i];
}

BT_INLINE void step_rnn(const bt_cell_args *a, float *restrict x, const float *restrict s,
                        float *restrict h) {
    EACH_UNIT x[i] += s[i];
    apply_any_gate(a->gates, x);
    EACH_UNIT h[i] = x[i];
}

BT_INLINE void step_rows(bool usual, size_t gates, const bt_cell_args a) {
    for (size_t row = 0; row < a.rows; row++)
        for (size_t unit = 0; unit < a.width; unit += UNITS) {
            size_t sum = row * gates * a.width + unit, state = row * a.width + unit;
            float *x = a.inputs + sum, *h = a.hidden + state, *c = a.memory + state;
            const float *s = a.feedback + sum;
            if (gates == 1) step_rnn(&a, x, s, h);
            if (gates == 3) step_gru(usual, &a, x, s, h, c);
            if (gates == 4)
                step_lstm(usual, &a, x, s, h, c, !usual && a.peepholes ? a.peepholes + unit : NULL);
        }
}

BT_NOINLINE void any_cell(const bt_cell_args *a) {
    if (a->cell == BT_RNN)
        step_rows(false, 1, *a);
    else if (a->cell < BT_LSTM)
        step_rows(false, 3, *a);
    else
        step_rows(false, 4, *a);
}

static void cell(const bt_cell_args *a) {
    if (a->gates)
        any_cell(a);
    else if (a->cell == BT_GRU)
        step_rows(true, 3, *a);
    else
        step_rows(true, 4, *a);
}

static void split_words(const int16_t *x, size_t n, uint8_t flip, uint8_t *restrict out) {
    for (size_t at = 0; at < n; at += UNITS) {
        EACH_UNIT out[at + i] = (uint8_t)x[at + i] ^ flip;
        EACH_UNIT out[n + at + i] = (uint8_t)((uint16_t)x[at + i] >> 8 ^ 0x80 ^ flip);
    }
}

static void from_words(const uint32_t *sums, bool split, size_t n, float step, const float *scales,
                       const float *bias, float *restrict out) {
    const uint32_t *high = split ? sums + n : sums, mask = split ? UINT32_MAX : 0;
    for (size_t at = 0; at < n; at += UNITS) EACH_UNIT {
            int32_t sum = (int32_t)(sums[at + i] + (high[at + i] << 8 & mask));
            out[at + i] = (float)sum * step * scales[at + i] + bias[at + i];
        }
}
