/* The epilogue with an activation, four pixels by one vector at a time.
 *
 * Include first: vector256.h or vector512.h, and epilogue.h. */

BT_INLINE floats fused(floats a, floats b, float c) {
    return (floats)add_product((vec)splat(c), (vec)a, (vec)b);
}

#define EACH_OF_FOUR UNROLLED for (size_t i = 0; i < 4; i++)

/* As `activation` in portable/scalar.h. A step at a time for all four, since each waits for the one before.
 */
BT_INLINE void activate_four(bt_activation kind, floats x[4]) {
    if (kind == BT_HARD_SWISH) {
        EACH_OF_FOUR x[i] *= at_most(at_least(fused(x[i], splat(1.0f / 6), 0.5f), splat(0)), splat(1));
        return;
    }
    floats t[4], n[4], p[4];
    EACH_OF_FOUR t[i] = at_most(at_least(x[i] * -1.44269504f, splat(-120)), splat(120));
    EACH_OF_FOUR n[i] = t[i] + BT_EXPONENT_ROUNDER;
    EACH_OF_FOUR t[i] -= n[i] - BT_EXPONENT_ROUNDER;
    EACH_OF_FOUR p[i] = fused(fused(fused(splat(BT_EXP2_3), t[i], BT_EXP2_2), t[i], BT_EXP2_1), t[i], 1);
    EACH_OF_FOUR x[i] /= fused(p[i], (floats)((doublewords)n[i] << 23), 1);
}

/* For four pixels or more, of a vector of channels or more. The last of each may overlap the one before. */
BT_INLINE void activate_tiles(bt_activation kind, const bt_epilogue f, const int32_t *sums, size_t width,
                              size_t pixels) {
    for (size_t channel = 0; channel < f.channels; channel += LANES) {
        size_t c = bt_min(channel, f.channels - LANES);
        floats multiplier = (floats)get(f.multiplier + c), gain = (floats)get(f.gain + c);
        for (size_t pixel = 0; pixel < pixels; pixel += 4) {
            size_t x = bt_min(pixel, pixels - 4);
            floats four[4];
            EACH_OF_FOUR four[i] = to_floats(get(sums + (x + i) * width + c)) * multiplier;
            activate_four(kind, four);
            EACH_OF_FOUR four[i] *= gain;
            if (f.residual) {
                EACH_OF_FOUR {
                    vec bytes = bytes_to_int32(f.residual + (x + i) * f.residual_pitch + c, LANES);
                    four[i] += to_floats((vec)((integers)bytes - f.residual_zero_point)) * f.residual_scale;
                }
            }
            /* Too low a value converts to the lowest integer, which saturates as it should. */
            EACH_OF_FOUR four[i] = at_most(four[i], splat(256));
            vec bytes = pack(four, true, f.zero_point);
            put_rows(4, 4, &bytes, f.out + x * f.pitch + c, f.pitch, LANES, 4);
        }
    }
}

BT_NOINLINE void activate_pixels(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->activation == BT_SILU)
        activate_tiles(BT_SILU, *f, sums, width, pixels);
    else
        activate_tiles(BT_HARD_SWISH, *f, sums, width, pixels);
}

BT_NOINLINE void activate_vectors(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    if (pixels >= 4) {
        activate_pixels(f, sums, width, pixels);
        return;
    }
    for (size_t x = 0; x < pixels; x++) { /* each as four that lie in one place */
        bt_epilogue one = bt_epilogue_from(*f, x, 0, 1);
        one.pitch = 0;
        one.residual_pitch = 0;
        activate_pixels(&one, sums + x * width, 0, 4);
    }
}

static void requantize_activated(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->channels >= LANES) {
        activate_vectors(f, sums, width, pixels);
        return;
    }
    enum { RUN = 16 }; /* pixels that go through whole vectors together */
    char out[RUN][LANES], residual[RUN][LANES] = {{0}};
    bt_epilogue whole = *f;
    whole.channels = LANES;
    whole.pitch = LANES;
    whole.residual_pitch = LANES;
    whole.out = (char *)out;
    whole.residual = f->residual ? (char *)residual : NULL;
    for (size_t x = 0; x < pixels; x += RUN) {
        size_t count = bt_min(RUN, pixels - x);
        for (size_t i = 0; f->residual && i < count; i++)
            memcpy(residual[i], f->residual + (x + i) * f->residual_pitch, f->channels);
        activate_vectors(&whole, sums + x * width, width, count);
        for (size_t i = 0; i < count; i++) memcpy(f->out + (x + i) * f->pitch, out[i], f->channels);
    }
}
