/* The kernels of portable/tokens.h in which fma takes the time. Rows of odd widths go to those. */
#include "vector.h"

BT_INLINE floats weighed(const bt_rows *a, size_t r, size_t i) {
    floats x = get(a->x + (ptrdiff_t)r * a->pitch + i);
    return a->gain ? fused(x, get(a->gain + i), get(a->shift + i)) : x;
}

static void measure(const bt_rows *rows, float *low, float *high) {
    bt_rows a = *rows;
    if (a.width % 4) {
        bt_portable.measure(rows, low, high);
        return;
    }
    for (size_t r = 0; r < a.count; r++) {
        v128_t negative = (v128_t)all(-0.0f), positive = {0};
        for (size_t i = 0; i < a.width; i += 4) {
            v128_t bits = (v128_t)weighed(&a, r, i);
            negative = wasm_u32x4_max(negative, bits);
            positive = wasm_i32x4_max(positive, bits);
        }
        EACH (turn, 3) {
            negative = wasm_u32x4_max(negative, wasm_i32x4_shuffle(negative, negative, 1, 2, 3, 0));
            positive = wasm_i32x4_max(positive, wasm_i32x4_shuffle(positive, positive, 1, 2, 3, 0));
        }
        low[r] = ((floats)negative)[0];
        high[r] = ((floats)positive)[0];
    }
}

BT_INLINE v128_t low_halves(const words x[2]) {
    return wasm_i16x8_shuffle((v128_t)x[0], (v128_t)x[1], 0, 2, 4, 6, 8, 10, 12, 14);
}

static void to_bytes(const bt_bytes_args *args) {
    bt_bytes_args a = *args;
    if (a.rows.width % 8) {
        bt_portable.to_bytes(args);
        return;
    }
    for (size_t r = 0; r < a.rows.count; r++) {
        wide inverse = all_wide(a.inverses[r]);
        for (size_t i = 0; i < a.rows.width; i += 8) {
            words q[2];
            EACH (v, 2)
                q[v] = rounded_products(weighed(&a.rows, r, i + 4 * v), inverse) + (uint32_t)a.zeros[r];
            v128_t bytes = wasm_u8x16_narrow_i16x8(low_halves(q), low_halves(q));
            wasm_v128_store64_lane(a.out + r * a.pitch + i, bytes ^ wasm_i8x16_splat((int8_t)a.flip), 0);
        }
    }
}

static void to_words(const bt_rows *rows, float levels, int16_t *out, size_t pitch, float *steps) {
    bt_rows a = *rows;
    if (a.width % 8) {
        bt_portable.to_words(rows, levels, out, pitch, steps);
        return;
    }
    for (size_t r = 0; r < a.count; r++, out += pitch) {
        const float *row = a.x + (ptrdiff_t)r * a.pitch;
        v128_t most = {0};
        for (size_t i = 0; i < a.width; i += 4)
            most = wasm_i32x4_max(most, wasm_f32x4_abs((v128_t)get(row + i)));
        EACH (turn, 3) most = wasm_i32x4_max(most, wasm_i32x4_shuffle(most, most, 1, 2, 3, 0));
        float size = usable(((floats)most)[0]);
        steps[r] = size * (1 / levels);
        wide inverse = all_wide(levels / size);
        for (size_t i = 0; i < a.width; i += 8) {
            words q[2];
            EACH (v, 2) q[v] = rounded_products(get(row + i + 4 * v), inverse);
            wasm_v128_store(out + i, low_halves(q));
        }
    }
}

static void scale_sums(const bt_scale_args *args) {
    bt_scale_args a = *args;
    if (a.channels % 4) {
        bt_portable.scale_sums(args);
        return;
    }
    for (size_t r = 0; r < a.rows; r++) {
        float *out = a.out + (ptrdiff_t)r * a.pitch;
        for (size_t c = 0; c < a.channels; c += 4) {
            words sum = get_words(a.sums + r * a.width + c) - (uint32_t)a.zeros[r] * get_words(a.totals + c);
            floats x = fused(converted(sum) * a.steps[r], get(a.multiplier + c), get(a.offset + c));
            x = activated(a.activation, x);
            if (a.residual) x += get(a.residual + (ptrdiff_t)r * a.residual_pitch + c);
            put(out + c, canonicals(x));
        }
    }
}

/* The sum of x, or of the squares of x - mean. */
BT_INLINE float sum_in_lanes(bool squares, const float *x, float mean, size_t n) {
    enum { VECTORS = BT_MAX_LANES };
    floats lanes[VECTORS] = {{0}};
    for (size_t i = 0; i < n / 4; i++) {
        floats term = get(x + 4 * i), *lane = &lanes[i % VECTORS];
        *lane = squares ? fused(term - mean, term - mean, *lane) : *lane + term;
    }
    for (size_t half = VECTORS / 2; half; half /= 2)
        for (size_t v = 0; v < half; v++) lanes[v] += lanes[half + v];
    return (lanes[0][0] + lanes[0][2]) + (lanes[0][1] + lanes[0][3]);
}

static void normalize(const bt_rows *rows, bool centered, float epsilon, float *out, ptrdiff_t pitch) {
    bt_rows a = *rows;
    if (a.width % 4) {
        bt_portable.normalize(rows, centered, epsilon, out, pitch);
        return;
    }
    for (ptrdiff_t r = 0; r < (ptrdiff_t)a.count; r++) {
        const float *x = a.x + r * a.pitch;
        float n = (float)a.width, mean = centered ? sum_in_lanes(false, x, 0, a.width) / n : 0;
        float factor = 1 / sqrtf(sum_in_lanes(true, x, mean, a.width) / n + epsilon);
        for (size_t i = 0; i < a.width; i += 4)
            put(out + r * pitch + i,
                canonicals(fused((get(x + i) - mean) * factor, get(a.gain + i), get(a.shift + i))));
    }
}

BT_INLINE floats ratios(floats a, floats b) { return zeroed((v128_t)(b == 0), a / b); }

/* For the four queries from `first` on. */
BT_INLINE void share_out(bt_softmax_args a, size_t first) {
    float *scores = (float *)a.scores + first;
    floats scales = get(a.query_steps + first) * a.scale, most = all(-FLT_MAX), sums = {0}, totals = {0};
    for (size_t j = 0, at = 0; j < a.keys; j++, at += a.queries) {
        wide mask = a.whole_mask ? widened(get(a.mask + at + first)) : all_wide(a.mask[j]);
        floats s =
            fused_wide(widened(converted(get_words(scores + at)) * scales), all_wide(a.key_steps[j]), mask);
        put(scores + at, s);
        most = greatest(most, s);
    }
    for (size_t j = 0, at = 0; j < a.keys; j++, at += a.queries) {
        floats t = (get(scores + at) - most) * 1.44269504f, e = zeroed((v128_t)(t < -30), powers_of_two(t));
        sums += e;
        totals += e * a.value_steps[j];
        put(scores + at, e * a.value_steps[j]);
    }
    put(a.out_steps + first, ratios(totals, sums * (float)BT_WORD_LEVELS));
    wide factors = widened(ratios(all(BT_WORD_LEVELS), totals));
    for (size_t j = 0; j < a.keys; j += BT_KEY_GROUP) {
        words q[BT_KEY_GROUP];
        EACH (k, BT_KEY_GROUP) q[k] = rounded_products(get(scores + (j + k) * a.queries), factors);
        v128_t low = (v128_t)((q[0] & 0xFFFF) | q[1] << 16), high = (v128_t)((q[2] & 0xFFFF) | q[3] << 16);
        int16_t *out = a.shares + j * a.queries + first * BT_KEY_GROUP;
        wasm_v128_store(out, wasm_i32x4_shuffle(low, high, 0, 4, 1, 5));
        wasm_v128_store(out + 8, wasm_i32x4_shuffle(low, high, 2, 6, 3, 7));
    }
}

static void softmax_words(const bt_softmax_args *a) {
    memset((float *)a->scores + a->keys * a->queries, 0,
           -a->keys % BT_KEY_GROUP * a->queries * sizeof(float));
    for (size_t first = 0; first < a->queries; first += 4) share_out(*a, first);
}
