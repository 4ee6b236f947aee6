/* Depthwise convolution: four pixels by a few vectors of channels, summed in registers.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h.
 * Define first:  the enum `method`, with FLOAT among its values, and multiply_add.
 * Define after:  stack_columns. */
#include "../portable/stack.h"

enum { PIXELS = 4, WIDEST = LANES / 4 };

/* For a constant number of columns and stride: neighbouring pixels share each load of the plane. */
BT_INLINE void add_plane(method how, size_t columns, size_t stride, size_t vectors, vec *sums,
                         const char *plane, size_t pitch, const char *weights, size_t tap) {
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        vec w[5];
        UNROLLED for (size_t j = 0; j < columns; j++) {
            w[j] = get(weights + j * tap + v * VECTOR_BYTES);
            PIN(w[j]);
        }
        UNROLLED for (size_t column = 0; column < (PIXELS - 1) * stride + columns; column++) {
            vec in = get(plane + column * pitch + v * VECTOR_BYTES);
            PIN(in);
            UNROLLED for (size_t r = 0; r < PIXELS; r++) {
                size_t j = column - r * stride;
                if (j < columns) sums[r * vectors + v] = multiply_add(how, sums[r * vectors + v], in, w[j]);
            }
        }
    }
}

/* `columns` is 0 for any shape, which goes a column at a time. */
BT_INLINE void add_planes(method how, size_t columns, size_t stride, size_t vectors, vec *sums,
                          const bt_depthwise_args *d, size_t at, const char *weights) {
    size_t pitch = 4 * d->channels, tap = 4 * d->weights_pitch, q = 0;
    do {
        const char *plane = d->planes[q] + at;
        if (columns) add_plane(how, columns, stride, vectors, sums, plane, pitch, weights, tap);
        for (size_t j = 0; !columns && j < d->columns; j++)
            add_plane(how, 1, 1, vectors, sums, plane + j * d->dilation * pitch, d->stride * pitch,
                      weights + j * tap, 0);
        weights += d->columns * tap;
    } while (++q < d->plane_count);
    pin_all(sums, PIXELS * vectors);
}

BT_INLINE void depthwise_row(method how, size_t columns, size_t stride, size_t vectors,
                             const bt_depthwise_args *d, const prepared_epilogue *by, size_t c) {
    for (size_t x = 0; x < d->pixels; x += PIXELS) {
        vec sums[MAX_SUMS];
        UNROLLED for (size_t i = 0; i < PIXELS * vectors; i++) sums[i] =
            get((const int32_t *)d->start + c + i % vectors * LANES);
        add_planes(how, columns, stride, vectors, sums, d, 4 * (x * d->stride * d->channels + c),
                   (const char *)d->weights + 4 * c);
        end_tile(how != FLOAT, false, PIXELS, vectors, sums, by, d->sums, bt_round_up(d->channels, LANES), x,
                 c, d->pixels - x);
    }
}

/* The rarer shapes have loops of their own only at the widest. */
BT_INLINE void depthwise_pixels(method how, size_t vectors, bt_depthwise_args d, const prepared_epilogue *by,
                                size_t c) {
    bool three = d.dilation == 1 && d.columns == 3,
         five = d.dilation == 1 && d.columns == 5 && vectors == WIDEST;
    if (three && d.stride == 1)
        depthwise_row(how, 3, 1, vectors, &d, by, c);
    else if (three && d.stride == 2)
        depthwise_row(how, 3, 2, vectors, &d, by, c);
    else if (five && d.stride == 1)
        depthwise_row(how, 5, 1, vectors, &d, by, c);
    else if (five && d.stride == 2 && how != FLOAT)
        depthwise_row(how, 5, 2, vectors, &d, by, c);
    else
        depthwise_row(how, 0, 0, vectors, &d, by, c);
}

BT_INLINE void depthwise(method how, const bt_depthwise_args *d) {
    lookup_table table;
    prepared_epilogue made;
    const prepared_epilogue *by = d->epilogue ? &made : NULL;
    if (by) made = prepare_epilogue(d->epilogue, &table);
    size_t c = 0;
    for (; c + (WIDEST - 1) * LANES < d->channels; c += WIDEST * LANES)
        depthwise_pixels(how, WIDEST, *d, by, c);
    for (; how != FLOAT && WIDEST > 2 && c + LANES < d->channels; c += 2 * LANES)
        depthwise_pixels(how, 2, *d, by, c);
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
        .name = label, .stack = stacker, .run = kernel, .input = from, .weights = type, .folds = true,       \
        .pixels = PIXELS, .lanes = LANES, .fused_multiple = WHOLE_CHANNELS                                   \
    }
