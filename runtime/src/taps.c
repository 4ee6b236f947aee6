/* The positions and weights of docs/spec/preprocessing.md. */
#include "taps.h"

#include <math.h>

static const double PI = 3.14159265358979323846;
static const double RADIUS[] = {
    [BT_BOX] = 0.5, [BT_BILINEAR] = 1, [BT_HAMMING] = 1, [BT_BICUBIC] = 2, [BT_LANCZOS] = 3};

static double step_of(const bt_taps *t) { return (double)t->source / (double)t->target; }

/* A filter widens as it shrinks the frame. */
static double width_of(const bt_taps *t) { return t->source > t->target ? step_of(t) : 1; }

bt_taps bt_taps_for(bt_filter filter, size_t source, size_t target) {
    bool unchanged = source == target && filter != BT_LINEAR;
    bt_taps t = {.filter = unchanged ? BT_NEAREST : filter, .source = source, .target = target, .most = 2};
    t.position = step_of(&t) / 2;
    if (t.filter == BT_NEAREST)
        t.most = 1;
    else if (filter != BT_LINEAR) /* the margin is for the rounding of the window's two ends */
        t.most = bt_min((size_t)(2 * RADIUS[filter] * width_of(&t) + 1.001), source);
    return t;
}

bt_blend bt_blend_at(const bt_taps *t, size_t place) {
    int64_t denominator = 2 * (int64_t)t->target;
    int64_t numerator = (2 * (int64_t)place + 1) * (int64_t)t->source - (int64_t)t->target;
    int bits = 24;
    for (int64_t whole = numerator / denominator; whole > 0 && bits; whole /= 2) bits--;
    int64_t unit = (int64_t)1 << bits;
    /* One pixel further on, where no position is negative. */
    int64_t position = bt_divide_nearest((numerator + denominator) * unit, denominator);
    size_t next = (size_t)(position >> bits);
    return (bt_blend){
        .first = bt_max(next, 1) - 1,
        .second = bt_min(next, t->source - 1),
        .weight = (int16_t)bt_divide_nearest((position & (unit - 1)) * BT_BLEND_ONE, unit),
    };
}

static double sinc(double x) { return x == 0 ? 1 : sin(x * PI) / (x * PI); }

static double response(bt_filter filter, double x) {
    double d = fabs(x);
    if (filter == BT_BOX) return x > -0.5 && x <= 0.5;
    if (filter == BT_LANCZOS) return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (d >= RADIUS[filter]) return 0;
    if (filter == BT_BILINEAR) return 1 - d;
    if (filter == BT_HAMMING) return d == 0 ? 1 : sinc(d) * (0.54f + 0.46f * cos(d * PI));
    return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : (((d - 5) * d + 8) * d - 4) * -0.5;
}

size_t bt_weights_at(bt_taps *t, size_t place, double *scratch, int32_t *weights, size_t *count) {
    const double one = 1 << BT_FILTER_BITS;
    if (t->filter == BT_NEAREST) {
        for (; t->place < place; t->place++) t->position += step_of(t);
        *weights = (int32_t)one;
        *count = 1;
        return bt_min((size_t)t->position, t->source - 1);
    }
    double centre = ((double)place + 0.5) * step_of(t), reach = RADIUS[t->filter] * width_of(t);
    double narrowing = 1 / width_of(t), total = 0;
    size_t first = centre > reach ? (size_t)(centre - reach + 0.5) : 0;
    *count = bt_min((size_t)(centre + reach + 0.5), t->source) - first;
    for (size_t k = 0; k < *count; k++)
        total += scratch[k] = response(t->filter, ((double)(first + k) - centre + 0.5) * narrowing);
    for (size_t k = 0; k < t->most; k++) {
        double share = k < *count && total != 0 ? scratch[k] / total : 0;
        weights[k] = (int32_t)(share * one + (share < 0 ? -0.5 : 0.5));
    }
    return first;
}
