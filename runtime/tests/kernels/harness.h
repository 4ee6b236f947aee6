/* Property tests for the kernels. Each test_NAME makes one random case and checks it against a plain loop.
 * main.c calls them from BT_KERNELS, so a kernel without a test does not link. */
#ifndef BITTRUE_TEST_HARNESS_H
#define BITTRUE_TEST_HARNESS_H

#include "../test.h"
#include "kernels.h"

#include "exact_math.h"

#define DECLARE_TEST(name, parameters) void test_##name(const bt_kernels *set);
BT_KERNELS(DECLARE_TEST)
BT_LANE_KERNELS(DECLARE_TEST)
void test_gemm(const bt_kernels *set, const bt_gemm *gemm);
void test_depthwise(const bt_kernels *set, const bt_depthwise *kernel);
void test_sparse(const bt_gemm *gemm);
void test_gemv(const bt_gemm *gemm);
void test_ties(const bt_gemm *gemm);
void test_stack(const bt_depthwise *kernel);

/* Random bytes that last for one case. Alternate cases put a guard page right after them, or right before. */
void *guarded(size_t bytes);
/* A copy, in which a test writes what it expects. Bytes that a kernel must leave alone then match too. */
void *copy_of(const void *data, size_t bytes);
void next_case(size_t number);

static inline size_t size_in(size_t low, size_t high) {
    return (size_t)random_in((int32_t)low, (int32_t)high);
}

/* In some cases every value is at one end of its range, and in others they are mixed. */
int32_t extreme_in(int32_t low, int32_t high);
/* Ties, tiny and huge values, zeros of both signs and, in some cases, infinities and NaN. */
float extreme_float(void);

uint8_t *random_bytes(size_t count);
int16_t *random_int16s(size_t count, int32_t low, int32_t high);
int32_t *random_int32s(size_t count);
float *random_floats(size_t count);

/* The elements from the first of `rows` rows to the end of the last. */
static inline size_t span(size_t rows, size_t pitch, size_t width) { return (rows - 1) * pitch + width; }

#define SAME(actual, expected, count) CHECK(!memcmp(actual, expected, (count) * sizeof *(actual)))
/* Equal bits, except that one NaN is as good as another until it is stored. */
bool same_floats(const float *actual, const float *expected, size_t count);

/* A sum of either kind. */
typedef union {
    uint32_t integer;
    float real;
} sum;

/* For a set with a pivot, half of the cases are small, or near it. */
sum *random_sums(const bt_kernels *set, bool integer, size_t count);

/* A random epilogue for these pixels, whose arrays run on to `width` channels. */
bt_epilogue random_epilogue(bool integer, size_t pixels, size_t channels, size_t width);
/* Sets `pivot` and `small` where these sums allow it. */
void allow_pivot(int32_t pivot, bt_epilogue *f, const sum *sums, size_t width, size_t pixels);
/* What its outputs should become, given the sums of [pixel][width]. Call it before the kernel. */
const char *expected_outputs(bool integer, const bt_epilogue *f, const sum *sums, size_t width,
                             size_t pixels);
void check_outputs(bool integer, const bt_epilogue *f, const char *expected, size_t pixels);

/* One of a Conv's, and its value with the gain. */
bt_activation random_activation(void);
float activated(bt_activation kind, float x, float gain);

#endif
