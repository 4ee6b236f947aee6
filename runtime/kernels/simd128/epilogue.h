/* From a Conv's integer sums to bytes, eight channels at a time. */
#include "vector.h"

BT_INLINE void put_bytes(void *out, const words x[2]) {
    v128_t halves = wasm_i16x8_narrow_i32x4((v128_t)x[0], (v128_t)x[1]);
    wasm_v128_store64_lane(out, wasm_u8x16_narrow_i16x8(halves, halves), 0);
}

BT_INLINE floats with_gains(bt_activation kind, floats x, floats gain) {
    if (kind == BT_LEAKY_RELU)
        return (floats)wasm_v128_bitselect((v128_t)(x * gain), (v128_t)x, (v128_t)(x < 0));
    if (kind != BT_SWISH) return activated(kind, x) * gain;
    floats y = greatest(fused(x, gain, all(BT_SWISH_VERTEX)), all(0)), p = fused(y, y, all(BT_SWISH_FLOOR));
    EACH (i, 4) p *= p;
    return x / fused(p, p, all(1));
}

BT_INLINE void epilogue_pixel(bt_activation kind, bt_epilogue f, const int32_t *sums, float low, float high) {
    for (size_t c = 0; c < f.channels; c += 8) {
        words bytes[2];
        EACH (v, 2) {
            size_t at = c + 4 * v;
            floats value = converted(get_words(sums + at)) * get(f.multiplier + at);
            if (kind) value = with_gains(kind, value, get(f.gain + at));
            if (f.residual) {
                v128_t halves = wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(f.residual + at));
                words residual = (words)wasm_u32x4_extend_low_u16x8(halves) - (uint32_t)f.residual_zero_point;
                value += converted(residual) * f.residual_scale;
            }
            bytes[v] = (words)(within(value, low, high) + BT_ROUNDER) +
                       ((uint32_t)f.zero_point - bits_of(BT_ROUNDER));
        }
        put_bytes(f.out + c, bytes);
    }
}

BT_INLINE void epilogue_as(bt_activation kind, const bt_epilogue *epilogue, const int32_t *sums, size_t width,
                           size_t pixels) {
    bt_epilogue f = *epilogue;
    f.channels -= f.channels % 8;
    float low = (float)((kind ? 0 : f.low_byte) - f.zero_point);
    float high = (float)((kind ? 255 : f.high_byte) - f.zero_point);
    for (size_t x = 0; x < pixels; x++) {
        bt_epilogue pixel = bt_epilogue_from(f, x, 0, 1);
        epilogue_pixel(kind, pixel, sums + x * width, low, high);
        if (!kind && f.table)
            bt_portable.lookup((uint8_t *)pixel.out, f.table, (uint8_t *)pixel.out, f.channels);
    }
    bt_epilogue rest = bt_epilogue_from(*epilogue, 0, f.channels, 1);
    if (rest.channels)
        (kind ? bt_portable.requantize_activated : bt_portable.requantize)(&rest, sums + f.channels, width,
                                                                           pixels);
}

static void requantize(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    epilogue_as(BT_NO_ACTIVATION, f, sums, width, pixels);
}

static void requantize_activated(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
#define CASE(kind)                                                                                           \
    if (f->activation == kind) epilogue_as(kind, f, sums, width, pixels);
    BT_CONV_ACTIVATIONS(CASE)
#undef CASE
}

static void activate(const bt_activate_args *args) {
    bt_activate_args a = *args;
    for (float *row = a.sums, *end = row + a.pixels * a.width; row != end; row += a.width)
        for (size_t c = 0; c < a.width; c += 4) {
            floats sum = a.integer ? converted(get_words(row + c)) : get(row + c);
            floats gain = a.activation >= BT_LEAKY_RELU ? get(a.slopes + c) : all(1);
            put(row + c, with_gains(a.activation, sum * get(a.multiplier + c) + get(a.offset + c), gain));
        }
}
