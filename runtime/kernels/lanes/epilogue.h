/* Epilogues for sums that are in memory, as [pixel][width], four vectors at a time. See kernels.h. */

/* Every pixel's `vectors` vectors from channel c on. The last four may overlap those before them. */
BT_INLINE void activate_columns(bt_activation kind, size_t vectors, const bt_epilogue *f, const int32_t *sums,
                                size_t width, size_t pixels, size_t c) {
    size_t rows = 4 / vectors;
    floats multiplier[4], gain[4];
    UNROLLED for (size_t v = 0; v < vectors; v++) {
        multiplier[v] = read_floats(f->multiplier + c + v * LANES);
        gain[v] = read_floats(f->gain + c + v * LANES);
    }
    for (size_t pixel = 0; pixel < pixels; pixel += rows) {
        size_t at = bt_min(pixel, pixels - rows);
        floats x[4];
        STEP(x,
             converted((integers)read_floats(sums + (at + i / vectors) * width + c + i % vectors * LANES)) *
                 multiplier[i % vectors])
        four_with_gain(kind, f->activation == BT_TANH_GELU, x, gain, vectors);
        if (f->residual) {
            EACH_OF_FOUR {
                const char *p =
                    f->residual + (at + i / vectors) * f->residual_pitch + c + i % vectors * LANES;
                x[i] += steps_at(BT_UINT8, p, f->residual_zero_point) * f->residual_scale;
            }
        }
        put_bytes(rows, x, f->zero_point, f->out + at * f->pitch + c, f->pitch);
    }
}

/* For a vector of channels or more. The last vectors may overlap those before them. */
BT_INLINE void activate_pixels(bt_activation kind, const bt_epilogue f, const int32_t *sums, size_t width,
                               size_t pixels) {
    size_t c = 0;
    for (; f.channels >= 4 * LANES && c + 2 * LANES < f.channels; c += 4 * LANES)
        activate_columns(kind, 4, &f, sums, width, pixels, bt_min(c, f.channels - 4 * LANES));
    for (; f.channels >= 2 * LANES && c + LANES < f.channels; c += 2 * LANES)
        activate_columns(kind, 2, &f, sums, width, pixels, bt_min(c, f.channels - 2 * LANES));
    for (; c < f.channels; c += LANES)
        activate_columns(kind, 1, &f, sums, width, pixels, bt_min(c, f.channels - LANES));
}

BT_NOINLINE void activate_vectors(const bt_epilogue *f, bt_epilogue_types types, const void *sums,
                                  size_t width, size_t pixels) {
    (void)types;
    switch (f->activation) {
    case BT_SILU: activate_pixels(BT_SILU, *f, sums, width, pixels); break;
    case BT_SWISH: activate_pixels(BT_SWISH, *f, sums, width, pixels); break;
    case BT_HARD_SWISH: activate_pixels(BT_HARD_SWISH, *f, sums, width, pixels); break;
    case BT_LEAKY_RELU: activate_pixels(BT_LEAKY_RELU, *f, sums, width, pixels); break;
    default: activate_pixels(BT_GELU, *f, sums, width, pixels);
    }
}

/* Four pixels by one vector. The branches go the same way each time. */
BT_INLINE void end_columns(bool real, const bt_epilogue *f, bt_epilogue_types types, const int32_t *sums,
                           size_t width, size_t pixels, size_t c) {
    bt_dtype dtype = real ? BT_FLOAT32 : types.out;
    float least = real ? -INFINITY : (float)((dtype == BT_INT16 ? INT16_MIN : 0) - f->zero_point);
    float most = real ? INFINITY : least + (dtype == BT_INT16 ? UINT16_MAX : UINT8_MAX);
    floats low = every(clamp(f->low, least, most)), high = every(clamp(f->high, least, most));
    floats multiplier = read_floats(f->multiplier + c), offset = read_floats(f->offset + c);
    floats gain = f->activation ? read_floats(f->gain + c) : multiplier;
    bool clamps = f->low > -INFINITY || f->high < INFINITY;
    for (size_t pixel = 0; pixel < pixels; pixel += 4) {
        size_t at = bt_min(pixel, pixels - 4);
        floats x[4];
        EACH_OF_FOUR x[i] = read_floats(sums + (at + i) * width + c);
        if (types.integer) EACH_OF_FOUR x[i] = converted((integers)x[i]);
        STEP(x, x[i] * multiplier + offset)
        if (f->activation) four_with_gain(f->activation, f->activation == BT_TANH_GELU, x, &gain, 1);
#define ADD_RESIDUAL(type)                                                                                   \
    if (types.residual == type)                                                                              \
        EACH_OF_FOUR x[i] +=                                                                                 \
            steps_at(type, f->residual + (at + i) * f->residual_pitch + c * bt_bytes_of(type),               \
                     f->residual_zero_point) *                                                               \
            f->residual_scale;
        if (f->residual) {
            ADD_RESIDUAL(BT_UINT8) ADD_RESIDUAL(BT_INT16) ADD_RESIDUAL(BT_FLOAT32)
        }
#undef ADD_RESIDUAL
        char *out = f->out + at * f->pitch + c * bt_bytes_of(dtype);
        if (real) {
            if (clamps) EACH_OF_FOUR x[i] = at_most(at_least(x[i], low), high);
            EACH_OF_FOUR write_floats(out + i * f->pitch, canonicals(x[i]));
            continue;
        }
        EACH_OF_FOUR x[i] = encodable(x[i], low, high);
        if (dtype == BT_UINT8) {
            put_bytes(4, x, f->zero_point, out, f->pitch);
        } else {
            put_words(x, f->zero_point, out, f->pitch);
            put_words(x + 2, f->zero_point, out + 2 * f->pitch, f->pitch);
        }
    }
}

/* The usual int16 layer, two pixels by two vectors at a time. Returns the channels done. */
BT_INLINE size_t scale_to_words(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    float least = (float)(INT16_MIN - f->zero_point), most = least + UINT16_MAX;
    floats low = every(clamp(f->low, least, most)), high = every(clamp(f->high, least, most));
    size_t c = 0;
    for (; c + 2 * LANES <= f->channels; c += 2 * LANES) {
        floats multiplier[2] = {read_floats(f->multiplier + c), read_floats(f->multiplier + c + LANES)};
        for (size_t pixel = 0; pixel < pixels; pixel += 2) {
            size_t at = bt_min(pixel, pixels - 2);
            floats x[4];
            STEP(x, converted((integers)read_floats(sums + (at + i / 2) * width + c + i % 2 * LANES)) *
                        multiplier[i % 2])
            STEP(x, ceiled(floored(x[i], low), high))
            put_words(x, f->zero_point, f->out + at * f->pitch + 2 * c, 2 * LANES);
            put_words(x + 2, f->zero_point, f->out + (at + 1) * f->pitch + 2 * c, 2 * LANES);
        }
    }
    return c;
}

BT_NOINLINE void end_vectors(const bt_epilogue *given, bt_epilogue_types types, const void *sums,
                             size_t width, size_t pixels) {
    const bt_epilogue f = *given;
    size_t next = types.only_scales && types.out == BT_INT16 ? scale_to_words(&f, sums, width, pixels) : 0;
    for (; next < f.channels; next += LANES) {
        size_t c = bt_min(next, f.channels - LANES);
        if (types.out == BT_FLOAT32)
            end_columns(true, &f, types, sums, width, pixels, c);
        else
            end_columns(false, &f, types, sums, width, pixels, c);
    }
}

typedef void epilogue_kernel(const bt_epilogue *, bt_epilogue_types, const void *, size_t, size_t);

/* Gives `kernel` the four pixels that it needs, if there are fewer, as four that lie in one place. */
static void by_fours(epilogue_kernel *kernel, const bt_epilogue *f, bt_epilogue_types types,
                     const int32_t *sums, size_t width, size_t pixels) {
    if (pixels >= 4) {
        kernel(f, types, sums, width, pixels);
        return;
    }
    for (size_t x = 0; x < pixels; x++) {
        bt_epilogue one = bt_epilogue_from(*f, x, 0, 1);
        one.pitch = one.residual_pitch = 0;
        kernel(&one, types, sums + x * width, 0, 4);
    }
}

static void move_pixels(char *out, size_t out_pitch, const char *in, size_t pitch, size_t bytes,
                        size_t count) {
    bt_move_axis pixels = {count, (ptrdiff_t)out_pitch, (ptrdiff_t)pitch};
    bt_move_vectors(
        &(bt_move_args){.out = out, .in = in, .element = bytes, .axes = {{1, 0, 0}, {1, 0, 0}, pixels}});
}

/* And the whole vector of channels, by way of buffers. */
static void by_vectors(epilogue_kernel *kernel, const bt_epilogue *f, bt_epilogue_types types,
                       const int32_t *sums, size_t width, size_t pixels) {
    if (f->channels >= LANES) {
        by_fours(kernel, f, types, sums, width, pixels);
        return;
    }
    enum { RUN = 64 }; /* pixels */
    floats out[RUN], residual[RUN];
    bt_epilogue whole = *f;
    whole.channels = LANES;
    whole.pitch = whole.residual_pitch = sizeof *out;
    whole.out = (char *)out;
    if (f->residual) whole.residual = memset(residual, 0, bt_min(RUN, pixels) * sizeof *residual);
    for (size_t x = 0; x < pixels; x += RUN) {
        size_t count = bt_min(RUN, pixels - x);
        if (f->residual)
            move_pixels((char *)residual, sizeof *residual, f->residual + x * f->residual_pitch,
                        f->residual_pitch, f->channels * bt_bytes_of(types.residual), count);
        by_fours(kernel, &whole, types, sums + x * width, width, count);
        move_pixels(f->out + x * f->pitch, f->pitch, whole.out, sizeof *out,
                    f->channels * bt_bytes_of(types.out), count);
    }
}

static const bt_epilogue_types plain_types = {.integer = true, .out = BT_UINT8, .residual = BT_UINT8};

static void requantize_activated(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    by_vectors(activate_vectors, f, plain_types, sums, width, pixels);
}

static void any_epilogue(const bt_epilogue *f, bt_epilogue_types types, const void *sums, size_t width,
                         size_t pixels) {
    by_vectors(end_vectors, f, types, sums, width, pixels);
}
