/* load and store: between a tensor's elements and the floats that they stand for. */
#include "scalar.h"

BT_INLINE float decode(bt_dtype dtype, const void *data, ptrdiff_t i, float scale, int32_t zero_point) {
    switch (dtype) {
    case BT_FLOAT32: return ((const float *)data)[i];
    case BT_BFLOAT16: return float_of((uint32_t)((const uint16_t *)data)[i] << 16);
    case BT_FLOAT16: return from_float16(((const uint16_t *)data)[i]);
    case BT_UINT8: return (float)(((const uint8_t *)data)[i] - zero_point) * scale;
    case BT_INT8: return (float)(((const int8_t *)data)[i] - zero_point) * scale;
    case BT_UINT16: return (float)(((const uint16_t *)data)[i] - zero_point) * scale;
    case BT_INT16: return (float)(((const int16_t *)data)[i] - zero_point) * scale;
    case BT_INT32: return (float)((const int32_t *)data)[i] * scale;
    default: return (float)((const int64_t *)data)[i] * scale;
    }
}

BT_INLINE float steps(float x, float scale, float low, float high) {
    x /= scale;
    return clamp(x == x ? x : 0.0f, low, high);
}

BT_INLINE int32_t quantize(float x, float scale, int32_t zero_point, int32_t low, int32_t high) {
    return nearest(steps(x, scale, (float)(low - zero_point), (float)(high - zero_point))) + zero_point;
}

BT_INLINE void encode(bt_dtype dtype, void *data, ptrdiff_t i, float x, float scale, int32_t zero) {
    switch (dtype) {
    case BT_FLOAT32: ((float *)data)[i] = canonical(x); break;
    case BT_BFLOAT16: ((uint16_t *)data)[i] = to_bfloat16(x); break;
    case BT_FLOAT16: ((uint16_t *)data)[i] = to_float16(x); break;
    case BT_UINT8: ((uint8_t *)data)[i] = (uint8_t)quantize(x, scale, zero, 0, UINT8_MAX); break;
    case BT_INT8: ((int8_t *)data)[i] = (int8_t)quantize(x, scale, zero, INT8_MIN, INT8_MAX); break;
    case BT_UINT16: ((uint16_t *)data)[i] = (uint16_t)quantize(x, scale, zero, 0, UINT16_MAX); break;
    case BT_INT16: ((int16_t *)data)[i] = (int16_t)quantize(x, scale, zero, INT16_MIN, INT16_MAX); break;
    case BT_INT32: ((int32_t *)data)[i] = (int32_t)rintf(steps(x, scale, -0x1p31f, 0x1.fffffep30f)); break;
    default: ((int64_t *)data)[i] = (int64_t)rintf(steps(x, scale, -0x1p63f, 0x1.fffffep62f));
    }
}

/* `in` is NULL when loading, and `out` when storing. */
BT_INLINE void convert_rows(bool loading, bt_dtype dtype, bt_block b, void *restrict data,
                            const float *restrict in, float *restrict out, size_t pitch) {
    for (size_t r = 0; r < b.rows; r++)
        for (size_t i = 0; i < b.width; i++) {
            ptrdiff_t at = (ptrdiff_t)r * b.pitch + (ptrdiff_t)i * b.step;
            if (loading)
                out[r * pitch + i] = decode(dtype, data, at, b.scale, b.zero_point);
            else
                encode(dtype, data, at, in[r * pitch + i], b.scale, b.zero_point);
        }
}

/* Restating what is known of the block as constants gives each common layout its own loop. */
BT_INLINE void convert_as(bool loading, bt_dtype dtype, bt_block b, const float *in, float *out,
                          size_t pitch) {
    if (b.step == 1 && b.pitch == (ptrdiff_t)b.width && pitch == b.width) b.width *= b.rows, b.rows = 1;
    if (b.step == 1 && b.width == 16) {
        b.step = 1, b.width = 16;
        convert_rows(loading, dtype, b, b.data, in, out, pitch);
    } else if (b.step == 1) {
        b.step = 1;
        convert_rows(loading, dtype, b, b.data, in, out, pitch);
    } else if (b.step == 0 && loading) {
        b.step = 0;
        convert_rows(loading, dtype, b, b.data, in, out, pitch);
    } else {
        convert_rows(loading, dtype, b, b.data, in, out, pitch);
    }
}

#ifdef BT_ON_DEVICE
/* A loop for each type that the model holds, and no other. */
BT_INLINE void convert(bool loading, const bt_block *b, const float *in, float *out, size_t pitch) {
#define CASE(type)                                                                                           \
    if (b->dtype == type) convert_rows(loading, type, *b, b->data, in, out, pitch);
    if (loading) {
        BT_LOADED_TYPES(CASE)
    } else {
        BT_STORED_TYPES(CASE)
    }
#undef CASE
}
#else
BT_INLINE void convert(bool loading, const bt_block *b, const float *in, float *out, size_t pitch) {
    switch (b->dtype) {
    case BT_FLOAT32: convert_as(loading, BT_FLOAT32, *b, in, out, pitch); break;
    case BT_BFLOAT16: convert_as(loading, BT_BFLOAT16, *b, in, out, pitch); break;
    case BT_UINT8: convert_as(loading, BT_UINT8, *b, in, out, pitch); break;
    case BT_INT16: convert_as(loading, BT_INT16, *b, in, out, pitch); break;
    default: convert_rows(loading, b->dtype, *b, b->data, in, out, pitch);
    }
}
#endif

static void load(const bt_block *block, float *values, size_t pitch) {
    convert(true, block, NULL, values, pitch);
}

static void store(const bt_block *block, const float *values, size_t pitch) {
    convert(false, block, values, NULL, pitch);
}
