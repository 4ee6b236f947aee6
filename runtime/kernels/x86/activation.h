/* Finishing sums through an activation, four pixels by one vector at a time. */

BT_INLINE floats fused(floats a, floats b, float c) {
    return (floats)add_product((vec)splat(c), (vec)a, (vec)b);
}

/* As `activation` in portable/scalar.h. */
BT_INLINE floats activated(bt_activation kind, floats x) {
    if (kind == BT_HARD_SWISH)
        return x * at_most(at_least(fused(x, splat(1.0f / 6), 0.5f), splat(0)), splat(1));
    floats t = at_most(at_least(x * -1.44269504f, splat(-120)), splat(120));
    floats n = t + BT_EXPONENT_ROUNDER;
    floats r = t - (n - BT_EXPONENT_ROUNDER);
    floats p = fused(fused(fused(splat(BT_EXP2_3), r, BT_EXP2_2), r, BT_EXP2_1), r, 1);
    return x / fused(p, (floats)((doublewords)n << 23), 1);
}

/* Only the first `rows` pixels are real. */
BT_INLINE vec activate_tile(bt_activation kind, const bt_finish *f, const int32_t *sums, size_t width,
                            const char *residual, size_t residual_pitch, size_t channel, size_t rows) {
    floats four[4];
    UNROLLED for (size_t i = 0; i < 4; i++) {
        floats x = to_floats(get(sums + bt_min(i, rows - 1) * width)) * (floats)get(f->multiplier + channel);
        four[i] = activated(kind, x) * (floats)get(f->gain + channel);
    }
    if (residual) {
        UNROLLED for (size_t i = 0; i < 4; i++) {
            vec bytes = bytes_to_int32(residual + bt_min(i, rows - 1) * residual_pitch, LANES);
            four[i] += to_floats((vec)((integers)bytes - f->residual_zero_point)) * f->residual_scale;
        }
    }
    /* Too low a value converts to the lowest integer, which saturates as it should. */
    UNROLLED for (size_t i = 0; i < 4; i++) four[i] = at_most(four[i], splat(256));
    return pack(four, true, f->zero_point);
}

/* For a vector of channels or more. The last may overlap the one before. */
BT_INLINE void activate_pixels(bt_activation kind, const bt_finish f, const int32_t *sums, size_t width,
                               size_t pixels) {
    for (size_t x = 0; x < pixels; x += 4)
        for (size_t next = 0; next < f.channels; next += LANES) {
            size_t c = bt_min(next, f.channels - LANES);
            const char *residual = f.residual ? f.residual + x * f.residual_pitch + c : NULL;
            vec bytes = activate_tile(kind, &f, sums + x * width + c, width, residual, f.residual_pitch, c,
                                      pixels - x);
            put_rows(4, 4, &bytes, f.out + x * f.pitch + c, f.pitch, LANES, pixels - x);
        }
}

BT_APART void activate_vectors(const bt_finish *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->activation == BT_SILU)
        activate_pixels(BT_SILU, *f, sums, width, pixels);
    else
        activate_pixels(BT_HARD_SWISH, *f, sums, width, pixels);
}

static void requantize_activated(const bt_finish *f, const int32_t *sums, size_t width, size_t pixels) {
    if (f->channels >= LANES) {
        activate_vectors(f, sums, width, pixels);
        return;
    }
    enum { RUN = 16 }; /* pixels that go through whole vectors together */
    char out[RUN][LANES], residual[RUN][LANES] = {{0}};
    bt_finish whole = *f;
    whole.channels = whole.pitch = whole.residual_pitch = LANES;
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
