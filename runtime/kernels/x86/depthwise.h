/* Depthwise convolution: four pixels by a few vectors of channels, summed in registers.
 *
 * The set defines `method`, with FLOAT among its values, and multiply_add. */
#include "../portable/stack.h"

enum { PIXELS = 4, WIDEST = LANES / 4 };

/* With a constant shape, neighbouring pixels share each load of a plane. */
BT_INLINE void depthwise_tile(method how, size_t vectors, bool constant, const bt_depthwise_args *d,
                              const finisher *by, size_t x, size_t c) {
    size_t pitch = 4 * d->channels, tap = 4 * d->weights_pitch;
    const char *weights = (const char *)d->weights + 4 * c;
    vec sums[MAX_SUMS];
    UNROLLED for (size_t i = 0; i < PIXELS * vectors; i++) sums[i] =
        get((const int32_t *)d->start + c + i % vectors * LANES);
    size_t q = 0;
    do {
        const char *plane = d->planes[q] + x * d->stride * pitch + 4 * c;
        UNROLLED for (size_t v = 0; v < vectors; v++, plane += VECTOR_BYTES) {
            if (constant) {
                vec w[5];
                UNROLLED for (size_t j = 0; j < d->columns; j++) {
                    w[j] = get(weights + j * tap + v * VECTOR_BYTES);
                    SETTLE(w[j]);
                }
                UNROLLED for (size_t column = 0; column < (PIXELS - 1) * d->stride + d->columns; column++) {
                    vec in = get(plane + column * pitch);
                    SETTLE(in);
                    UNROLLED for (size_t r = 0; r < PIXELS; r++) {
                        size_t j = column - r * d->stride;
                        if (j < d->columns)
                            sums[r * vectors + v] = multiply_add(how, sums[r * vectors + v], in, w[j]);
                    }
                }
                continue;
            }
            for (size_t j = 0; j < d->columns; j++) {
                vec w = get(weights + j * tap + v * VECTOR_BYTES);
                UNROLLED for (size_t r = 0; r < PIXELS; r++) {
                    vec in = get(plane + (r * d->stride + j * d->dilation) * pitch);
                    sums[r * vectors + v] = multiply_add(how, sums[r * vectors + v], in, w);
                }
            }
        }
        weights += d->columns * tap;
    } while (++q < d->plane_count);
    settle_all(sums, PIXELS * vectors);
    end_tile(how != FLOAT, PIXELS, vectors, sums, by, d->sums, bt_round_up(d->channels, LANES), x, c,
             d->pixels - x);
}

BT_INLINE void depthwise_pixels(method how, size_t vectors, bt_depthwise_args d, const finisher *by,
                                size_t c) {
#define SHAPE(kernel, step)                                                                                  \
    if (d.columns == kernel && d.stride == step && d.dilation == 1) {                                        \
        d.columns = kernel;                                                                                  \
        d.stride = step;                                                                                     \
        for (size_t x = 0; x < d.pixels; x += PIXELS) depthwise_tile(how, vectors, true, &d, by, x, c);      \
        return;                                                                                              \
    }
    SHAPE(3, 1)
    SHAPE(3, 2)
    SHAPE(5, 1)
    SHAPE(5, 2)
#undef SHAPE
    for (size_t x = 0; x < d.pixels; x += PIXELS) depthwise_tile(how, vectors, false, &d, by, x, c);
}

BT_INLINE void depthwise(method how, const bt_depthwise_args *d) {
    lookup_table table;
    finisher made;
    const finisher *by = d->finish ? &made : NULL;
    if (by) made = finisher_of(d->finish, &table);
    size_t c = 0;
    for (; c + (WIDEST - 1) * LANES < d->channels; c += WIDEST * LANES)
        depthwise_pixels(how, WIDEST, *d, by, c);
    for (; WIDEST > 2 && c + LANES < d->channels; c += 2 * LANES) depthwise_pixels(how, 2, *d, by, c);
    for (; c < d->channels; c += LANES) depthwise_pixels(how, 1, *d, by, c);
}

/* Stacks `group` rows of bytes, `most` columns at a time. */
BT_INLINE void stack_columns(size_t group, const char *const *rows, char *out, size_t count);

/* `count` columns of each piece from `first` on, `most` at a time. A row of padding does not move. */
BT_INLINE void stack_block(size_t group, size_t most, const bt_stack_args *s, size_t first, size_t turns,
                           size_t step, size_t out_step) {
    const char *rows[BT_MAX_GROUP];
    size_t steps[BT_MAX_GROUP];
    UNROLLED for (size_t i = 0; i < group; i++) {
        rows[i] = s->rows[i] ? s->rows[i] + first : s->padding;
        steps[i] = s->rows[i] ? step : 0;
    }
    for (char *out = (char *)s->out + 4 * first; turns; turns--, out += 4 * out_step) {
        stack_columns(group, rows, out, most);
        UNROLLED for (size_t i = 0; i < group; i++) rows[i] += steps[i];
    }
}

/* The loop that is innermost runs along the only piece, or else across the pieces. */
BT_INLINE void stack_bytes(size_t group, size_t most, const bt_stack_args *s) {
    size_t done = s->pieces == 1 ? s->length / most * most : 0;
    if (done) stack_block(group, most, s, 0, done / most, most, most);
    for (; done + most <= s->length; done += most)
        stack_block(group, most, s, done, s->pieces, s->pitch, s->length);
    if (s->length - done == most / 2)
        stack_block(group, most / 2, s, done, s->pieces, s->pitch, s->length);
    else if (done < s->length)
        stack_block(group, s->length - done, s, done, s->pieces, s->pitch, s->length);
}

#define DEPTHWISE(label, stacker, kernel, from, type)                                                        \
    &(const bt_depthwise) {                                                                                  \
        .name = label, .stack = stacker, .run = kernel, .input = from, .weights = type, .pixels = PIXELS,    \
        .lanes = LANES, .finishes = WHOLE_CHANNELS                                                           \
    }
