/* What the kernels that resize frames are given. docs/spec/preprocessing.md has their arithmetic. */
#ifndef BT_PIXELS_H
#define BT_PIXELS_H

#include "common.h"

/* The sum of a blend's two weights, and of a filter's. */
enum { BT_BLEND_ONE = 2048, BT_FILTER_BITS = 22 };

/* Each of `count` pixels of three bytes, from `taps` neighbours in a row. */
typedef struct {
    const uint8_t *row;      /* readable for two bytes past the last tap */
    const uint32_t *offsets; /* in bytes, of each pixel's first tap */
    const int32_t
        *weights;       /* `taps` for each pixel; or for a blend one, whose high half is the second tap's */
    size_t count, taps; /* `taps` is even */
    bool swap;          /* the first and the third channel */
} bt_across_args;

#define BT_PIXEL_KERNELS(X)                                                                                  \
    /* An even count of pixels, to RGB. */                                                                   \
    X(from_nv12, (const uint8_t *luma, const uint8_t *chroma, uint8_t *out, size_t count))                   \
    X(blend_across, (const bt_across_args *, int16_t *out))                                                  \
    X(blend_down, (const int16_t *upper, const int16_t *lower, int16_t weight, uint8_t *out, size_t n))      \
    X(filter_across, (const bt_across_args *, uint8_t *out))                                                 \
    /* `taps` rows of n bytes, one after another. */                                                         \
    X(filter_down, (const uint8_t *rows, const int32_t *weights, size_t taps, uint8_t *out, size_t n))

#endif
