/* Element types. */
#include <math.h>
#include <string.h>

#include "tool.h"

static const struct {
    const char *name, *descr;
} dtypes[] = {
    [BT_FLOAT32] = {.name = "float32", .descr = "<f4"},   [BT_UINT8] = {.name = "uint8", .descr = "|u1"},
    [BT_INT8] = {.name = "int8", .descr = "|i1"},         [BT_UINT16] = {.name = "uint16", .descr = "<u2"},
    [BT_INT16] = {.name = "int16", .descr = "<i2"},       [BT_INT32] = {.name = "int32", .descr = "<i4"},
    [BT_INT64] = {.name = "int64", .descr = "<i8"},       [BT_FLOAT16] = {.name = "float16", .descr = "<f2"},
    [BT_BFLOAT16] = {.name = "bfloat16", .descr = "<u2"},
};

const char *dtype_name(bt_dtype dtype) { return dtypes[dtype].name; }

const char *dtype_descr(bt_dtype dtype) { return dtypes[dtype].descr; }

size_t element_count(const bt_tensor_info *info) {
    size_t count = 1;
    for (size_t axis = 0; axis < info->rank; axis++) count *= info->shape[axis];
    return count;
}

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

double element(const void *data, bt_dtype dtype, size_t index) {
    switch (dtype) {
    case BT_UINT8: return ((const uint8_t *)data)[index];
    case BT_INT8: return ((const int8_t *)data)[index];
    case BT_UINT16: return ((const uint16_t *)data)[index];
    case BT_INT16: return ((const int16_t *)data)[index];
    case BT_INT32: return ((const int32_t *)data)[index];
    case BT_INT64: return (double)((const int64_t *)data)[index];
    case BT_FLOAT16: return from_half(((const uint16_t *)data)[index]);
    case BT_BFLOAT16: return from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
    default: return ((const float *)data)[index];
    }
}
