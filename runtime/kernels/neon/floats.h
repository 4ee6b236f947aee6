/* The kernels over rows of floats that compilers make too little of. */
#include "epilogue.h"

/* x / scale, for as far as a byte reaches, without the slow fdiv. A product by the rounded inverse, corrected
 * once by its exact remainder, is the correctly rounded quotient if nothing overflows or underflows. */
BT_INLINE void divide(size_t count, vec *x, float scale) {
    float32x4_t by = vdupq_n_f32(scale), inverse = vdupq_n_f32(1 / scale), most = by * 512, least = -most;
    vec rest[8];
    EACH (v, count) UPDATE1("fmin %0.4s, %0.4s, %1.4s", x[v], most);
    EACH (v, count) SET("fmax %0.4s, %1.4s, %2.4s", rest[v], x[v], least);
    EACH (v, count) SET("fmul %0.4s, %1.4s, %2.4s", x[v], rest[v], inverse);
    EACH (v, count) UPDATE2("fmls %0.4s, %1.4s, %2.4s", rest[v], x[v], by);
    EACH (v, count) UPDATE2("fmla %0.4s, %1.4s, %2.4s", x[v], rest[v], inverse);
}

/* `count` vectors. fcvtns takes NaN as 0, and it and each step after it saturate. */
BT_INLINE void store_some(bt_dtype dtype, size_t count, const bt_block *b, const float *values, char *out) {
    vec x[8];
    EACH (v, count) x[v] = get(values + 4 * v);
    if (dtype == BT_FLOAT32) {
        put_floats(count, (float *)out, x, vdupq_n_s32(0x7FC00000));
    } else if (dtype == BT_INT16) {
        if (b->scale != 1) /* as it is for a Conv's outputs */
            EACH (v, count) UPDATE1("fdiv %0.4s, %0.4s, %1.4s", x[v], vdupq_n_f32(b->scale));
        EACH (v, count) x[v] = vqaddq_s32(vcvtnq_s32_f32((float32x4_t)x[v]), vdupq_n_s32(b->zero_point));
        EACH (i, count / 2) put(out + 16 * i, (vec)vqmovn_high_s32(vqmovn_s32(x[2 * i]), x[2 * i + 1]));
    } else {
        divide(count, x, b->scale);
        round_values(count, x);
        add_words(count, x, (vec)vdupq_n_s16((int16_t)b->zero_point));
        narrow(count / 4, 4, x);
        EACH (i, count / 4) put(out + 16 * i, x[4 * i]);
    }
}

/* Rows of at least `count` vectors. The last of a row overlap those before them. */
BT_INLINE void store_as(bt_dtype dtype, size_t count, bt_block b, const float *values, size_t pitch) {
    size_t element = bt_bytes_of(dtype);
    for (size_t r = 0; r < b.rows; r++) {
        char *out = (char *)b.data + (ptrdiff_t)r * b.pitch * (ptrdiff_t)element;
        for (size_t next = 0; next < b.width; next += 4 * count) {
            size_t i = bt_min(next, b.width - 4 * count);
            store_some(dtype, count, &b, values + r * pitch + i, out + i * element);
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
    bool bytes = long_rows && b.dtype == BT_UINT8 && b.scale > 0x1p-60f && b.scale < 0x1p60f;
    if (bytes && b.width >= 32)
        store_as(BT_UINT8, 8, b, values, pitch);
    else if (bytes)
        store_as(BT_UINT8, 4, b, values, pitch);
    else if (long_rows && b.dtype == BT_INT16)
        store_as(BT_INT16, 4, b, values, pitch);
    else if (long_rows && b.dtype == BT_FLOAT32)
        store_as(BT_FLOAT32, 4, b, values, pitch);
    else
        bt_portable.store(block, values, pitch);
}
