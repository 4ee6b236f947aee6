/* The kernels over rows of floats that compilers make too little of. */
#include "finish.h"

extern const bt_kernels bt_portable;

BT_INLINE void rescale_as(bool integer, bool residual, size_t vectors, bt_rescale_args a, size_t c) {
    float32x4_t low = vdupq_n_f32(a.low), high = vdupq_n_f32(a.high), multiplier[4], offset[4];
    EACH (v, vectors) multiplier[v] = vld1q_f32(a.multiplier + c + 4 * v);
    EACH (v, vectors) offset[v] = vld1q_f32(a.offset + c + 4 * v);
    for (size_t at = c; at < a.pixels * a.width; at += a.width) {
        float32x4_t x[4];
        EACH (v, vectors) {
            int32x4_t sums = get((const int32_t *)a.sums + at + 4 * v);
            x[v] = integer ? vcvtq_f32_s32(sums) : AS_FLOATS(sums);
        }
        EACH (v, vectors) {
            x[v] = vaddq_f32(vmulq_f32(x[v], multiplier[v]), offset[v]);
            if (residual)
                x[v] = vaddq_f32(x[v], vmulq_n_f32(vld1q_f32(a.values + at + 4 * v), a.residual_scale));
        }
        EACH (v, vectors) vst1q_f32(a.values + at + 4 * v, clamp_floats(x[v], low, high));
    }
}

static void rescale(const bt_rescale_args *a) {
    if (a->width % 16 || !a->integer) {
        bt_portable.rescale(a);
        return;
    }
    for (size_t c = 0; c < a->width; c += 16) {
        if (a->residual) rescale_as(true, true, 4, *a, c);
        if (!a->residual) rescale_as(true, false, 4, *a, c);
    }
}

/* 16 values. fcvtns takes NaN as 0, and it and each step after it saturate. */
BT_INLINE void store_some(bt_dtype dtype, bool divides, const bt_block *b, const float *values, char *out) {
    int32x4_t x[4];
    EACH (v, 4) x[v] = get(values + 4 * v);
    if (dtype == BT_FLOAT32) {
        EACH (v, 4) vst1q_f32((float *)out + 4 * v, canonical_floats(AS_FLOATS(x[v])));
        return;
    }
    EACH (v, 4)
        x[v] = vcvtnq_s32_f32(divides ? vdivq_f32(AS_FLOATS(x[v]), vdupq_n_f32(b->scale)) : AS_FLOATS(x[v]));
    if (dtype == BT_INT16)
        EACH (v, 4) x[v] = vqaddq_s32(x[v], vdupq_n_s32(b->zero_point));
    int16x8_t words[2];
    EACH (i, 2) words[i] = vqmovn_high_s32(vqmovn_s32(x[2 * i]), x[2 * i + 1]);
    if (dtype == BT_INT16) {
        EACH (i, 2) vst1q_s16((int16_t *)out + 8 * i, words[i]);
        return;
    }
    EACH (i, 2) words[i] = vqaddq_s16(words[i], vdupq_n_s16((int16_t)b->zero_point));
    vst1q_u8((uint8_t *)out, vqmovun_high_s16(vqmovun_s16(words[0]), words[1]));
}

BT_INLINE void store_as(bt_dtype dtype, bool divides, bt_block b, const float *values, size_t pitch) {
    size_t element = bt_bytes_of(dtype);
    for (size_t r = 0; r < b.rows; r++) {
        char *out = (char *)b.data + (ptrdiff_t)r * b.pitch * (ptrdiff_t)element;
        for (size_t next = 0; next < b.width; next += 16) {
            size_t i = bt_min(next, b.width - 16);
            store_some(dtype, divides, &b, values + r * pitch + i, out + i * element);
        }
    }
}

static void store(const bt_block *block, const float *values, size_t pitch) {
    bt_block b = *block;
    if (b.step == 1 && b.pitch == (ptrdiff_t)b.width && pitch == b.width) {
        b.width *= b.rows;
        b.rows = 1;
    }
    bool long_rows = b.step == 1 && b.width >= 16;
    if (long_rows && b.dtype == BT_FLOAT32)
        store_as(BT_FLOAT32, false, b, values, pitch);
    else if (long_rows && b.dtype == BT_UINT8)
        store_as(BT_UINT8, true, b, values, pitch);
    else if (long_rows && b.dtype == BT_INT16 && b.scale == 1) /* as a Conv's outputs are */
        store_as(BT_INT16, false, b, values, pitch);
    else if (long_rows && b.dtype == BT_INT16)
        store_as(BT_INT16, true, b, values, pitch);
    else
        bt_portable.store(block, values, pitch);
}
