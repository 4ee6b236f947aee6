/* Finds a build whose float arithmetic is not the specified one. Clang's -ffp-contract=fast makes such a
 * build: it sets no macro, and overrides the pragmas of exact.h. */
#include "model.h"

/* Each pair of special values, and then ordinary ones. */
enum { SPECIALS = 8, COUNT = 3 * SPECIALS * SPECIALS };

/* The hash of the right results. They are those of released functions, so it never changes. */
#define EXPECTED 0x2D11F7C7u

#if defined(__clang__) && defined(__arm__) /* its vectors flush subnormals */
#define EXACT_FLAGS "-fno-fast-math -ffp-contract=off -fno-vectorize -fno-slp-vectorize"
#else
#define EXACT_FLAGS "-fno-fast-math -ffp-contract=off"
#endif

static uint32_t mix(uint32_t hash, uint32_t word) { return (hash ^ word ^ hash >> 15) * 0x01000193u; }

/* Made from bits, which no flag can change. */
static void fill(float *values, size_t repeats) {
    /* Zeros, infinities, NaN, a subnormal, a tie and a huge number. */
    static const uint32_t special[SPECIALS] = {0,          0x80000000, 0x7F800000, 0xFF800000,
                                               0x7FC00000, 0x00012345, 0x40200000, 0x7F000000};
    uint32_t random = (uint32_t)repeats;
    for (size_t i = 0; i < COUNT; i++) {
        random = random * 1664525u + 1013904223u;
        uint32_t ordinary = (random & 0x83FFFFFF) + 0x3D800000; /* from 1/16 to 16 in size */
        memcpy(&values[i], i < SPECIALS * SPECIALS ? &special[i / repeats % SPECIALS] : &ordinary,
               sizeof *values);
    }
}

/* Adds values to a hash as they are stored, which gives every NaN the same bits. */
static uint32_t absorb(uint32_t hash, const bt_kernels *kernels, const float *values, bt_dtype dtype) {
    uint32_t stored[COUNT] = {0};
    bt_block block = {.data = stored,
                      .rows = 1,
                      .width = COUNT,
                      .pitch = COUNT,
                      .step = 1,
                      .dtype = dtype,
                      .scale = dtype == BT_INT32 ? 0x1.234568p-27f : 0x1.234568p-4f};
    kernels->store(&block, values, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        uint32_t word;
        memcpy(&word, &stored[i], sizeof word); /* it was written as another type */
        hash = mix(hash, word);
    }
    return hash;
}

bt_status bt_check_arithmetic(const bt_kernels *kernels) {
    float a[COUNT], b[COUNT], result[COUNT];
    fill(a, 1);
    fill(b, SPECIALS);
    uint32_t hash = 0;
    for (int function = BT_ADD; function <= BT_ROUND; function++) {
        kernels->apply((bt_function)function, a, b, a, result, COUNT);
        hash = absorb(hash, kernels, result, BT_FLOAT32);
    }
    kernels->lerp(a, b, 0x1.234568p-2f, result, COUNT);
    hash = absorb(hash, kernels, result, BT_FLOAT32);
    hash = absorb(hash, kernels, a, BT_UINT8);
    hash = absorb(hash, kernels, a, BT_INT32);
    hash = absorb(hash, kernels, a, BT_FLOAT16);
    if (hash == EXPECTED) return BT_OK;
    return bt_fail(
        BT_ERROR_UNSUPPORTED,
        "this build's %s kernels do not give exact results. Build the runtime again with " EXACT_FLAGS
        " after any other flags.",
        kernels->name);
}
