/* Depthwise convolution: a few pixels by a few vectors of channels, summed in registers.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h.
 * Define first:  the enum `method`, with WORDS and FLOAT among its values, and multiply_add.
 * Define after:  stack_columns. */
#include "../portable/stack.h"

enum { PIXELS = 8, WIDEST = LANES / 4 }; /* the most of each in a tile */

/* Hides where a value came from. Otherwise GCC works out each address ahead of the loops, and spills them. */
#define HIDE(x) __asm__ volatile("" : "+r"(x))

/* One load, however often it is used. */
BT_INLINE vec get_once(const char *p) { return (vec) * (const volatile unaligned *)p; }

/* In each lane, the first word of `a` and the second of `b`. */
BT_INLINE vec blend_words(vec a, vec b) {
#if VECTOR_BYTES == 64
    return _mm512_mask_blend_epi16(0xAAAAAAAA, a, b);
#else
    return _mm256_blend_epi16(a, b, 0xAA);
#endif
}

/* Where a tile reads a plane. If it is `mixed`, each lane's second word lies `other` bytes on. */
typedef struct {
    const char *in;
    size_t pitch; /* bytes between columns */
    bool mixed;
    ptrdiff_t other;
} plane_at;

/* One vector's taps, for a constant number of columns and stride. Neighbouring pixels share each load. */
BT_INLINE void add_columns(method how, size_t columns, size_t stride, size_t pixels, const vec *from,
                           vec *sums, plane_at p, const char *weights) {
    vec w[5];
    UNROLLED for (size_t j = 0; j < columns; j++) w[j] = get_once(weights + j * VECTOR_BYTES);
    UNROLLED for (size_t column = 0; column < (pixels - 1) * stride + columns; column++, p.in += p.pitch) {
        HIDE(p.in);
        vec x = columns > 1 ? get_once(p.in) : get(p.in);
        if (p.mixed) x = blend_words(x, get(p.in + p.other));
        UNROLLED for (size_t r = 0; r < pixels; r++) {
            size_t j = column - r * stride;
            if (j < columns) sums[r] = multiply_add(how, j ? sums[r] : from[r], x, w[j]);
        }
    }
}

/* The windows that have loops of their own: 3x3 with a stride of 1 or 2, and five columns with one of 1. */
typedef enum { SMALL, SMALL_BY_TWO, FIVE, ANY } shape;

BT_INLINE size_t small_planes(method how) { return how == FLOAT ? 3 : how == WORDS ? 2 : 1; }

BT_INLINE shape shape_of(method how, const bt_depthwise_args *d) {
    if (d->dilation > 1 || d->stride > 2) return ANY;
    if (d->columns == 3 && d->plane_count == small_planes(how)) return d->stride == 1 ? SMALL : SMALL_BY_TWO;
    return d->columns == 5 && d->stride == 1 ? FIVE : ANY;
}

/* sums = from + a plane's taps. `weights` moves past them. */
BT_INLINE void add_plane(method how, shape form, size_t pixels, const vec *from, vec *sums,
                         const bt_depthwise_args *d, plane_at p, const char **weights) {
    if (form != ANY) {
        size_t columns = form < FIVE ? 3 : 5;
        add_columns(how, columns, form == SMALL_BY_TWO ? 2 : 1, pixels, from, sums, p, *weights);
        *weights += columns * VECTOR_BYTES;
        return;
    }
    UNROLLED for (size_t r = 0; r < pixels; r++) sums[r] = from[r];
    size_t left = d->columns, step = d->dilation * p.pitch;
    if (d->stride == 1 && d->dilation == 1)
        for (; left >= 3; left -= 3, p.in += 3 * step, *weights += 3 * VECTOR_BYTES)
            add_columns(how, 3, 1, pixels, sums, sums, p, *weights);
    for (p.pitch *= d->stride; left; left--, p.in += step, *weights += VECTOR_BYTES)
        add_columns(how, 1, 1, pixels, sums, sums, p, *weights);
}

/* The same for `count` planes, from `at` bytes on. */
BT_INLINE void add_planes(method how, shape form, size_t pixels, const vec *from, vec *sums,
                          const bt_depthwise_args *d, const char *const *planes, size_t count, size_t at,
                          const char **weights) {
    plane_at p = {.pitch = 4 * d->channels};
    if (form < FIVE) {
        UNROLLED for (size_t q = 0; q < count; q++) {
            p.in = planes[q] + at;
            add_plane(how, form, pixels, q ? sums : from, sums, d, p, weights);
        }
    } else {
        UNROLLED for (size_t r = 0; r < pixels; r++) sums[r] = from[r];
        do {
            p.in = *planes++ + at;
            add_plane(how, form, pixels, sums, sums, d, p, weights);
        } while (--count);
    }
    pin_all(sums, pixels);
}

/* A part of a row of outputs. */
typedef struct {
    size_t x, x_end, c, c_end;
} region;

/* Stores whole tiles, so `sums` has room for pixels up to the next multiple. */
BT_INLINE void put_sums(size_t pixels, const vec *sums, char *out, size_t pitch) {
    UNROLLED for (size_t r = 0; r < pixels; r++, out += pitch) {
        HIDE(out);
        put(out, sums[r]);
    }
}

/* Sums of WORDS take so many instructions that their epilogue runs faster as a loop of its own. */
BT_INLINE void depthwise_tiles(method how, bool paired, shape form, size_t pixels, size_t vectors,
                               const bt_depthwise_args d, const prepared_epilogue *by, region part) {
    size_t count = (form < FIVE ? small_planes(how) : d.plane_count) - paired;
    size_t width = bt_round_up(d.channels, LANES), taps = (paired ? 2 * count + 1 : count) * d.columns;
    /* A copy is safe from the stores, and so is not read again after each. */
    const prepared_epilogue own = how == FLOAT && by ? *by : (prepared_epilogue){.alters = false};
    const char *few[3], *const *planes = form < FIVE ? few : d.planes;
    UNROLLED for (size_t q = 0; q < small_planes(how); q++) few[q] = form < FIVE ? d.planes[q] : NULL;
    for (size_t x = part.x; x < part.x_end; x += pixels) {
        const char *weights = (const char *)d.weights + 4 * part.c * taps;
        for (size_t c = part.c; c < part.c_end; c += vectors * LANES) {
            size_t at = 4 * (x * d.stride * d.channels + c);
            char *raw = (char *)d.sums + 4 * (x * width + c);
            vec tile[MAX_SUMS], start[PIXELS], sums[PIXELS];
            UNROLLED for (size_t v = 0; v < vectors; v++, at += VECTOR_BYTES) {
                UNROLLED for (size_t r = 0; r < pixels; r++) start[r] =
                    get((const int32_t *)d.start + c + v * LANES);
                if (paired) {
                    plane_at both = {planes[count] + at, 4 * d.channels, true, planes[0] - planes[count]};
                    add_plane(how, form, pixels, start, start, &d, both, &weights);
                    add_planes(how, form, pixels, start, sums, &d, planes + 1, count, at, &weights);
                    put_sums(pixels, sums, raw + 4 * width * d.below, 4 * width);
                }
                add_planes(how, form, pixels, start, sums, &d, planes, count, at, &weights);
                UNROLLED for (size_t r = 0; r < pixels; r++) tile[r * vectors + v] = sums[r];
            }
            if (how == WORDS || (how == FLOAT && !by))
                put_sums(pixels, tile, raw, 4 * width);
            else if (how == FLOAT)
                epilogue_floats(false, pixels, 1, tile, &own.f, x, c, bt_min(own.f.channels - c, LANES),
                                d.pixels - x);
            else
                end_tile(true, false, pixels, vectors, tile, by, d.sums, width, x, c, d.pixels - x);
        }
    }
}

/* Each loop is a function of its own, and so has the registers to itself. */
typedef void tiles(const bt_depthwise_args *, const prepared_epilogue *, const region *);

#define TILES(name, how, paired, form, pixels, vectors)                                                      \
    BT_NOINLINE void name(const bt_depthwise_args *d, const prepared_epilogue *by, const region *part) {     \
        depthwise_tiles(how, paired, form, pixels, vectors, *d, by, *part);                                  \
    }

/* A kernel's loops. Each tile is one vector wide, but for the `wide` ones of four pixels, which may be NULL.
 */
typedef struct {
    tiles *eight[ANY + 1], *wide[ANY + 1], *four;
} loops;

BT_INLINE void depthwise(method how, const bt_depthwise_args *d, const loops *all) {
    lookup_table table;
    prepared_epilogue made;
    const prepared_epilogue *by = how != WORDS && d->epilogue ? &made : NULL;
    if (by) made = prepare_epilogue(d->epilogue, &table);
    shape form = shape_of(how, d);
    size_t width = bt_round_up(d->channels, LANES), eights = (d->pixels + 3) / 8 * 8;
    size_t wide = all->wide[form] ? width / (WIDEST * LANES) * (WIDEST * LANES) : 0;
    if (wide) all->wide[form](d, by, &(region){0, d->pixels, 0, wide});
    if (wide == width) return;
    if (eights) all->eight[form](d, by, &(region){0, eights, wide, width});
    if (eights < d->pixels) all->four(d, by, &(region){eights, d->pixels, wide, width});
}

#define COMMON_TILES(name, how)                                                                              \
    TILES(name##_by_two, how, false, SMALL_BY_TWO, 8, 1)                                                     \
    TILES(name##_any, how, false, ANY, 8, 1)                                                                 \
    TILES(name##_end, how, false, ANY, 4, 1)

#define KERNEL_OF(name, how, ...)                                                                            \
    static void name(const bt_depthwise_args *d) {                                                           \
        static const loops all = {__VA_ARGS__, .four = name##_end};                                          \
        depthwise(how, d, &all);                                                                             \
    }

/* A wide tile's bytes fill whole vectors, which matters where a sum takes only three instructions. */
#define BYTE_DEPTHWISE(name)                                                                                 \
    COMMON_TILES(name, BYTES)                                                                                \
    TILES(name##_small, BYTES, false, SMALL, 8, 1)                                                           \
    TILES(name##_five, BYTES, false, FIVE, 8, 1)                                                             \
    TILES(name##_wide, BYTES, false, SMALL, 4, WIDEST)                                                       \
    TILES(name##_wide_by_two, BYTES, false, SMALL_BY_TWO, 4, WIDEST)                                         \
    KERNEL_OF(name, BYTES, .eight = {name##_small, name##_by_two, name##_five, name##_any},                  \
              .wide = {name##_wide, name##_wide_by_two})

#define FLOAT_DEPTHWISE(name)                                                                                \
    COMMON_TILES(name, FLOAT)                                                                                \
    TILES(name##_small, FLOAT, false, SMALL, 8, 1)                                                           \
    TILES(name##_five, FLOAT, false, FIVE, 8, 1)                                                             \
    KERNEL_OF(name, FLOAT, .eight = {name##_small, name##_by_two, name##_five, name##_any})

/* With a stride of 1, nearly every window goes by `pair`. */
#define WORD_DEPTHWISE(name, pair)                                                                           \
    COMMON_TILES(name, WORDS)                                                                                \
    KERNEL_OF(name, WORDS, .eight = {name##_any, name##_by_two, name##_any, name##_any})                     \
    TILES(pair##_small, WORDS, true, SMALL, 4, 1)                                                            \
    TILES(pair##_five, WORDS, true, FIVE, 4, 1)                                                              \
    TILES(pair##_any, WORDS, true, ANY, 4, 1)                                                                \
    static void pair(const bt_depthwise_args *d) {                                                           \
        static tiles *const all[] = {pair##_small, pair##_any, pair##_five, pair##_any};                     \
        all[shape_of(WORDS, d)](d, NULL, &(region){0, d->pixels, 0, d->channels});                           \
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
    else if (done && done < s->length) /* the last block overlaps the one before */
        stack_block(group, most, s, s->length - most, s->pieces, s->pitch, s->length);
    else if (done < s->length)
        stack_block(group, s->length - done, s, done, s->pieces, s->pitch, s->length);
}

#define DEPTHWISE(label, stacker, kernel, pairs, from, type)                                                 \
    &(const bt_depthwise) {                                                                                  \
        .name = label, .stack = stacker, .run = kernel, .run_pair = pairs, .input = from, .weights = type,   \
        .folds = true, .blocked = true, .pixels = 4, .lanes = LANES,                                         \
        .fused_multiple = type == BT_INT16 ? 0 : WHOLE_CHANNELS                                              \
    }
