/* Depthwise convolution: a few pixels by 16 or 8 channels, summed in registers.
 *
 * Define after: add_tap. */
#include "epilogue.h"

/* Adds x times w, channel by channel: to one vector of sums, or to two if the lanes are int16. */
BT_INLINE void add_tap(bt_dtype type, vec *sums, vec x, vec w);

BT_INLINE size_t lane_bytes(bt_dtype type) { return type == BT_INT16 ? 2 : 4; }

/* `count` addresses that are `pitch` apart, each in a register. Left to itself, GCC works out one for every
 * vector ahead of the loops, and spills them. */
BT_INLINE void spread_out(size_t count, const char *first, size_t pitch, const char **all) {
    EACH (i, count) {
        all[i] = i ? all[i - 1] + pitch : first;
        __asm__ volatile("" : "+r"(all[i]));
    }
}

/* One plane's taps, a register of channels at a time. Each column is loaded once, ahead of its first use.
 * So is each sum, if it `starts`. */
BT_INLINE void slide(bt_dtype type, size_t pixels, size_t vectors, size_t columns, size_t stride, vec *sums,
                     bool starts, const int32_t *start, const char *plane, size_t pitch, const char *weights,
                     size_t weights_pitch) {
    size_t reach = (pixels - 1) * stride + columns, ahead = columns > 3 ? 2 : 3;
    const char *in[2 * MAX_ROWS + 5], *taps[5];
    spread_out(reach, plane, pitch, in);
    spread_out(columns, weights, weights_pitch, taps);
    EACH (v, vectors * lane_bytes(type) / 4) {
        vec w[5], x[2 * MAX_ROWS + 5], *part = sums + v * 4 / lane_bytes(type);
        EACH (j, columns) w[j] = get(taps[j] + 16 * v);
        EACH (i, bt_min(ahead, reach)) x[i] = get(in[i] + 16 * v);
        if (starts) part[0] = get(start + 4 * v);
        EACH (i, reach) {
            if (starts && i % stride == 0 && i / stride + 1 < pixels)
                part[(i / stride + 1) * vectors] = get(start + 4 * v);
            EACH (j, columns) {
                if (i >= j && (i - j) % stride == 0 && (i - j) / stride < pixels)
                    add_tap(type, part + (i - j) / stride * vectors, x[i], w[j]);
            }
            if (i + ahead < reach) x[i + ahead] = get(in[i + ahead] + 16 * v);
        }
    }
}

/* With `columns` of 0 it suits any window, by taking one column at a time. */
BT_INLINE void depthwise_tile(bt_dtype type, size_t pixels, size_t vectors, size_t columns, size_t stride,
                              const bt_depthwise_args *d, size_t pixel, size_t channel) {
    size_t lane = lane_bytes(type), pitch = d->channels * lane, weights_pitch = d->weights_pitch * lane;
    size_t first = pixel * d->stride * pitch + channel * lane;
    vec sums[MAX_SUMS];
    const int32_t *start = (const int32_t *)d->start + channel;
    bool single = type == BT_INT8 && columns == 3; /* a plane */
    if (!single)
        EACH (i, pixels * vectors) sums[i] = get(start + 4 * (i % vectors));

    const char *weights = (const char *)d->weights + channel * lane;
    const char *const *next = d->planes, *const *end = next + d->plane_count;
    do {
        const char *plane = *next + first;
        if (columns) {
            slide(type, pixels, vectors, columns, stride, sums, single, start, plane, pitch, weights,
                  weights_pitch);
            weights += columns * weights_pitch;
        }
        for (size_t j = 0; !columns && j < d->columns; j++, weights += weights_pitch)
            slide(type, pixels, vectors, 1, 1, sums, false, start, plane + j * d->dilation * pitch,
                  d->stride * pitch, weights, 0);
    } while (!single && ++next != end);
    end_tile(type != BT_FLOAT32, pixels, vectors, sums, d->epilogue, d->sums, bt_round_up(d->channels, 8),
             pixel, channel);
}

/* The channels from `first` to `end`. */
BT_INLINE void depthwise_as(bt_dtype type, size_t vectors, size_t columns, size_t stride, bt_depthwise_args d,
                            size_t first, size_t end) {
    size_t x = 0;
    for (; x + MAX_ROWS <= d.pixels; x += MAX_ROWS)
        for (size_t c = first; c < end; c += 4 * vectors)
            depthwise_tile(type, MAX_ROWS, vectors, columns, stride, &d, x, c);
    for (; x + 2 <= d.pixels; x += 2)
        for (size_t c = first; c < end; c += 4 * vectors)
            depthwise_tile(type, 2, vectors, columns, stride, &d, x, c);
    for (size_t c = first; x < d.pixels && c < end; c += 4 * vectors)
        depthwise_tile(type, 1, vectors, columns, stride, &d, x, c);
}

/* Each shape is a function of its own, and so has the registers to itself. */
#define SHAPE(name, type, vectors, columns, stride)                                                          \
    BT_NOINLINE void name(const bt_depthwise_args *d, size_t first, size_t end) {                            \
        depthwise_as(type, vectors, columns, stride, *d, first, end);                                        \
    }

#define DEPTHWISE_KERNEL(name, type)                                                                         \
    SHAPE(name##_three, type, 4, 3, 1)                                                                       \
    SHAPE(name##_three_by_two, type, 4, 3, 2)                                                                \
    SHAPE(name##_five, type, 4, 5, 1)                                                                        \
    SHAPE(name##_any, type, 4, 0, 0)                                                                         \
    SHAPE(name##_narrow, type, 2, 0, 0)                                                                      \
    static void name(const bt_depthwise_args *d) {                                                           \
        size_t channels = bt_round_up(d->channels, 8), wide = channels / 16 * 16;                            \
        bool tall = type == BT_INT8 && d->columns == 3 && d->plane_count > 1;                                \
        size_t columns = d->dilation == 1 && !tall ? d->columns : 0;                                         \
        if (wide)                                                                                            \
            (columns == 3 && d->stride == 1   ? name##_three                                                 \
             : columns == 3 && d->stride == 2 ? name##_three_by_two                                          \
             : columns == 5 && d->stride == 1 ? name##_five                                                  \
                                              : name##_any)(d, 0, wide);                                     \
        if (wide < channels) name##_narrow(d, wide, channels);                                               \
    }

/* The fields of a bt_depthwise that follow from this file. */
#define DEPTHWISE_TILE .pixels = 1, .lanes = 8, .fused_multiple = 8
