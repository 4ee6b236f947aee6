/* Which of a frame's pixels make a resized one, along one axis, and their weights. */
#ifndef BT_TAPS_H
#define BT_TAPS_H

#include "model.h"

typedef struct {
    bt_filter filter;
    size_t source, target; /* the frame's length, and the resized one */
    size_t most;           /* taps of one pixel */
    size_t place;          /* for BT_NEAREST: the last pixel that was asked for, and its position */
    double position;
} bt_taps;

bt_taps bt_taps_for(bt_filter filter, size_t source, size_t target);

/* For BT_LINEAR. The weight is that of the second pixel. */
typedef struct {
    size_t first, second;
    int16_t weight;
} bt_blend;

bt_blend bt_blend_at(const bt_taps *, size_t place);

/* For the other filters, and for no place before the last one. Writes `most` weights, of which `*count` are
 * in the frame, and returns the first one's pixel. `scratch` holds `most` values. */
size_t bt_weights_at(bt_taps *, size_t place, double *scratch, int32_t *weights, size_t *count);

/* The nearest whole quotient, and of two the even one. Neither number is negative. */
static inline int64_t bt_divide_nearest(int64_t numerator, int64_t denominator) {
    int64_t quotient = numerator / denominator;
    return quotient + (2 * (numerator % denominator) + (quotient & 1) > denominator);
}

#endif
