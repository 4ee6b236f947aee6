/* Depthwise convolution: a few pixels by 16 or 8 channels, summed in registers.
 *
 * Define after: add_tap. */
#include "epilogue.h"

/* Adds x times w, channel by channel: to one vector of sums, or to two if the lanes are int16. */
BT_INLINE void add_tap(bt_dtype type, vec *sums, vec x, vec w);

BT_INLINE size_t lane_bytes(bt_dtype type) { return type == BT_INT16 ? 2 : 4; }

/* One plane's taps, a register of channels at a time. Each column is loaded once, ahead of its first use. */
BT_INLINE void slide(bt_dtype type, size_t pixels, size_t vectors, size_t columns, size_t stride, vec *sums,
                     const char *plane, size_t pitch, const char *weights, size_t weights_pitch) {
    size_t reach = (pixels - 1) * stride + columns, ahead = 8 - columns - 1;
    EACH (v, vectors * lane_bytes(type) / 4) {
        vec w[5], x[2 * MAX_ROWS + 5], *part = sums + v * 4 / lane_bytes(type);
        EACH (j, columns) w[j] = get(weights + j * weights_pitch);
        EACH (i, bt_min(ahead, reach)) x[i] = get(plane + i * pitch);
        EACH (i, reach) {
            EACH (j, columns) {
                if (i >= j && (i - j) % stride == 0 && (i - j) / stride < pixels)
                    add_tap(type, part + (i - j) / stride * vectors, x[i], w[j]);
            }
            if (i + ahead < reach) x[i + ahead] = get(plane + (i + ahead) * pitch);
        }
        plane += 16;
        weights += 16;
    }
}

/* With `columns` of 0 it suits any window, by taking one column at a time. */
BT_INLINE void depthwise_tile(bt_dtype type, size_t pixels, size_t vectors, size_t columns, size_t stride,
                              const bt_depthwise_args *d, size_t pixel, size_t channel) {
    size_t lane = lane_bytes(type), pitch = d->channels * lane, weights_pitch = d->weights_pitch * lane;
    size_t first = pixel * d->stride * pitch + channel * lane;
    vec sums[MAX_SUMS];
    EACH (i, pixels * vectors) sums[i] = get((const int32_t *)d->start + channel + 4 * (i % vectors));

    const char *weights = (const char *)d->weights + channel * lane;
    const char *const *next = d->planes, *const *end = next + d->plane_count;
    do {
        const char *plane = *next + first;
        if (columns) {
            slide(type, pixels, vectors, columns, stride, sums, plane, pitch, weights, weights_pitch);
            weights += columns * weights_pitch;
        }
        for (size_t j = 0; !columns && j < d->columns; j++, weights += weights_pitch)
            slide(type, pixels, vectors, 1, 1, sums, plane + j * d->dilation * pitch, d->stride * pitch,
                  weights, 0);
    } while (++next != end);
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

BT_INLINE void depthwise(bt_dtype type, const bt_depthwise_args *d) {
    size_t channels = bt_round_up(d->channels, 8), wide = channels / 16 * 16;
    if (d->columns == 3 && d->stride == 1 && d->dilation == 1)
        depthwise_as(type, 4, 3, 1, *d, 0, wide);
    else if (d->columns == 3 && d->stride == 2 && d->dilation == 1)
        depthwise_as(type, 4, 3, 2, *d, 0, wide);
    else if (d->columns == 5 && d->stride == 1 && d->dilation == 1)
        depthwise_as(type, 4, 5, 1, *d, 0, wide);
    else
        depthwise_as(type, 4, 0, 0, *d, 0, wide);
    if (wide < channels) depthwise_as(type, 2, 0, 0, *d, wide, channels);
}

/* The fields of a bt_depthwise that follow from this file. */
#define DEPTHWISE_TILE .pixels = 1, .lanes = 8, .fused_multiple = 8
