/* load and store, against each type's definition. */
#include "harness.h"

#include <math.h>

typedef struct {
    bt_dtype dtype;
    size_t bytes;
    double low, high;       /* of an integer type, as far as float32 reaches */
    int exponent, fraction; /* the bits of a float type */
} type;

static const type types[] = {
    {BT_UINT8, 1, 0, UINT8_MAX, 0, 0},
    {BT_INT8, 1, INT8_MIN, INT8_MAX, 0, 0},
    {BT_UINT16, 2, 0, UINT16_MAX, 0, 0},
    {BT_INT16, 2, INT16_MIN, INT16_MAX, 0, 0},
    {BT_INT32, 4, -0x1p31, 0x1.fffffep30, 0, 0},
    {BT_INT64, 8, -0x1p63, 0x1.fffffep62, 0, 0},
    {BT_FLOAT16, 2, 0, 0, 5, 10},
    {BT_BFLOAT16, 2, 0, 0, 8, 7},
    {BT_FLOAT32, 4, 0, 0, 8, 23},
};

static float decoded(const type *t, const bt_block *b, const void *element) {
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * t->bytes - 1);
    memcpy(&bits, element, t->bytes);
    if (!t->fraction)
        return (float)((int64_t)(t->low < 0 ? (bits ^ sign) - sign : bits) - b->zero_point) * b->scale;
    int top = (1 << t->exponent) - 1, exponent = (int)(bits >> t->fraction) & top;
    uint64_t one = 1u << t->fraction, fraction = bits % one;
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                                  : ldexp((double)(exponent ? one + fraction : fraction),
                                          (exponent ? exponent : 1) - top / 2 - t->fraction);
    return (float)(bits & sign ? -size : size);
}

static uint64_t encoded(const type *t, const bt_block *b, float x) {
    if (!t->fraction) {
        double steps = isnan(x) ? 0 : rint(x / b->scale);
        return (uint64_t)(int64_t)fmin(fmax(steps + b->zero_point, t->low), t->high);
    }
    int top = (1 << t->exponent) - 1, lowest = 1 - top / 2;
    uint64_t infinity = (uint64_t)top << t->fraction, bits = infinity;
    if (isnan(x)) return infinity | 1u << (t->fraction - 1);
    if (isfinite(x)) {
        int exponent = x == 0 || ilogbf(x) < lowest ? lowest : ilogbf(x);
        bits = ((uint64_t)(exponent - lowest) << t->fraction) +
               (uint64_t)rint(ldexp(fabs(x), t->fraction - exponent));
    }
    return (bits < infinity ? bits : infinity) | (uint64_t) !!signbit(x) << (8 * t->bytes - 1);
}

typedef struct {
    const type *type;
    bt_block block;
    uint8_t *memory;
    size_t bytes, pitch; /* of the memory, and of the floats */
} layout;

/* Dense, padded, strided, transposed or reversed; and for loading, also broadcast. */
static layout random_layout(bool loading) {
    const type *t = &types[size_in(0, 2) ? size_in(0, COUNT(types) - 1) : 0];
    bt_block b = {.rows = size_in(1, 4), .width = random_in(0, 3) ? size_in(1, 67) : 16, .dtype = t->dtype};
    b.step = random_in(0, 1) ? 1 : random_in(loading ? 0 : 1, 3);
    b.pitch = (ptrdiff_t)b.width * b.step + random_in(0, 1) * random_in(1, 5);
    if (!random_in(0, 3)) {
        b.rows = size_in(1, 19);
        b.pitch = 1;
        b.step = (ptrdiff_t)b.rows + random_in(0, 3);
    }
    b.scale = t->fraction ? 1 : random_in(0, 1) ? 1 : (float)random_in(1, 9999) / 3000;
    b.zero_point = t->bytes <= 2 ? random_in((int32_t)t->low, (int32_t)t->high) : 0;
    size_t down = (b.rows - 1) * (size_t)b.pitch, across = (b.width - 1) * (size_t)b.step, first = 0;
    if (!random_in(0, 7)) b.pitch = -b.pitch, first += down;
    if (!random_in(0, 7)) b.step = -b.step, first += across;
    size_t bytes = (down + across + 1) * t->bytes;
    uint8_t *memory = guarded(bytes);
    b.data = memory + first * t->bytes;
    return (layout){t, b, memory, bytes, b.width + size_in(0, 1) * size_in(1, 5)};
}

static uint8_t *element_at(const layout *l, size_t row, size_t column) {
    ptrdiff_t index = (ptrdiff_t)row * l->block.pitch + (ptrdiff_t)column * l->block.step;
    return (uint8_t *)l->block.data + index * (ptrdiff_t)l->type->bytes;
}

void test_load(const bt_kernels *set) {
    layout l = random_layout(true);
    size_t count = span(l.block.rows, l.pitch, l.block.width);
    float *values = random_floats(count), *expected = copy_of(values, 4 * count);
    for (size_t r = 0; r < l.block.rows; r++)
        for (size_t i = 0; i < l.block.width; i++)
            expected[r * l.pitch + i] = decoded(l.type, &l.block, element_at(&l, r, i));
    set->load(&l.block, values, l.pitch);
    CHECK(same_floats(values, expected, count));
}

void test_store(const bt_kernels *set) {
    layout l = random_layout(false);
    float *values = random_floats(span(l.block.rows, l.pitch, l.block.width));
    uint8_t *expected = copy_of(l.memory, l.bytes);
    for (size_t r = 0; r < l.block.rows; r++)
        for (size_t i = 0; i < l.block.width; i++) {
            if (!random_in(0, 3)) /* so near a tie that the last bit of the quotient counts */
                values[r * l.pitch + i] = ((float)random_in(-255, 255) + 0.5f) * l.block.scale;
            uint64_t bits = encoded(l.type, &l.block, values[r * l.pitch + i]);
            memcpy(expected + (element_at(&l, r, i) - l.memory), &bits, l.type->bytes);
        }
    set->store(&l.block, values, l.pitch);
    SAME(l.memory, expected, l.bytes);
}
