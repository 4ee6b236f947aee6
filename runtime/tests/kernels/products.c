/* The kernels that multiply and add. */
#include "harness.h"

#include <math.h>

/* Weights at the edge of a bound: in each int16 lane, either sign may sum to 128. */
static int8_t *bounded_weights(size_t depth, bt_bound bound) {
    int8_t *weights = guarded(depth * BT_STRIP);
    size_t size = bound == BT_BOUND_OCTET ? 16 : bound == BT_BOUND_QUAD ? 8 : 4; /* of two lanes */
    for (size_t c = 0; c < BT_STRIP; c++)
        for (size_t block = 0; block < depth; block += size) {
            int32_t room[2][2] = {{128, 128}, {128, 128}};
            for (size_t k = block; k < block + size && k < depth; k++) {
                int32_t w = extreme_in(INT8_MIN, INT8_MAX), *left = &room[k / 2 % 2][w < 0];
                if (bound != BT_BOUND_NONE && abs(w) > *left) w = w < 0 ? -*left : *left;
                *left -= abs(w);
                weights[(k / 4 * BT_STRIP + c) * 4 + k % 4] = (int8_t)w;
            }
        }
    return weights;
}

static void *random_terms(bt_dtype type, size_t count) {
    if (type == BT_FLOAT32) return random_floats(count);
    return type == BT_INT16 ? (void *)random_int16s(count, INT16_MIN, INT16_MAX) : random_bytes(count);
}

/* Integer weights less their zero points. */
static void *wide_weights(bt_dtype type, size_t count, int32_t limit) {
    return type == BT_FLOAT32 ? (void *)random_floats(count) : random_int16s(count, -limit, limit);
}

typedef union {
    uint32_t integer;
    float real;
} sum;

static sum *random_sums(bt_dtype type, size_t cells) {
    return type == BT_FLOAT32 ? (sum *)random_floats(cells * BT_STRIP)
                              : (sum *)random_int32s(cells * BT_STRIP);
}

static void check_sums(bt_dtype type, const sum *actual, const sum *expected, size_t cells) {
    if (type == BT_FLOAT32)
        CHECK(same_floats(&actual->real, &expected->real, cells * BT_STRIP));
    else
        SAME(actual, expected, cells * BT_STRIP);
}

void test_gemm(const bt_gemm *gemm) {
    bt_dtype type = gemm->input;
    size_t element = type == BT_UINT8 ? 1 : type == BT_INT16 ? 2 : 4, word = 4 / element;
    size_t rows = size_in(1, 29),
           depth = size_in(1, random_in(0, 15) ? 9 : 70) * (type == BT_UINT8 ? 8 : word);
    size_t pitch = random_in(0, 9) ? depth + size_in(0, 3) : 0, start_step = size_in(0, 1);
    void *a = random_terms(type, span(rows, pitch, depth));
    void *weights = type == BT_UINT8 ? bounded_weights(depth, gemm->bound)
                                     : wide_weights(type, depth * BT_STRIP, INT16_MAX);
    sum *sums = random_sums(type, rows), *expected = copy_of(sums, rows * BT_CELL);
    const sum *start = start_step && random_in(0, 1) ? sums : random_sums(type, start_step ? rows : 1);

    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < BT_STRIP; c++) {
            sum total = start[r * start_step * BT_STRIP + c];
            for (size_t k = 0, x = r * pitch; k < depth; k++, x++) {
                size_t w = (k / word * BT_STRIP + c) * word + k % word;
                if (type == BT_UINT8)
                    total.integer +=
                        (uint32_t)((((uint8_t *)a)[x] - gemm->input_shift) * ((int8_t *)weights)[w]);
                else if (type == BT_INT16)
                    total.integer += (uint32_t)(((int16_t *)a)[x] * ((int16_t *)weights)[w]);
                else
                    total.real = fmaf(((float *)a)[x], ((float *)weights)[w], total.real);
            }
            expected[r * BT_STRIP + c] = total;
        }
    bool narrow = !random_in(0, 3);
    gemm->run(&(bt_gemm_args){.rows = rows,
                              .depth = depth,
                              .a = a,
                              .pitch = pitch * element,
                              .weights = weights,
                              .start = start,
                              .start_step = start_step,
                              .sums = sums,
                              .narrow = narrow});
    for (size_t r = 0; narrow && r < rows; r++)
        memcpy(&expected[r * BT_STRIP + 8], &sums[r * BT_STRIP + 8], BT_CELL / 2);
    check_sums(type, sums, expected, rows);
}

static void test_depthwise(bt_dtype type, void (*kernel)(const bt_depthwise_args *)) {
    size_t taps = type == BT_INT16 ? 2 : 1, usual = 2 * size_in(0, 2) + 1; /* 3x3 and 5x5 have fast paths */
    bt_depthwise_args d = {
        .rows = size_in(1, 4), .width = size_in(1, 11), .x_step = size_in(1, 3), .j_step = size_in(1, 3)};
    d.kernel_rows = usual > 1 ? usual : size_in(1, 7);
    d.kernel_cells = usual > 1 ? (usual + taps - 1) / taps : size_in(1, 5);
    size_t line = (d.width - 1) * d.x_step + (d.kernel_cells - 1) * d.j_step + 1;
    d.y_step = line * size_in(1, 2), d.i_step = line * size_in(1, 2);
    size_t cells = (d.rows - 1) * d.y_step + (d.kernel_rows - 1) * d.i_step + line,
           outputs = d.rows * d.width;
    d.cells = random_terms(type, cells * BT_STRIP * taps);
    d.weights = wide_weights(type, d.kernel_rows * d.kernel_cells * BT_STRIP * taps, 255);
    d.sums_step = size_in(1, 2), d.sums_line = d.width * d.sums_step + size_in(0, 1);
    size_t room = span(d.rows, d.sums_line, span(d.width, d.sums_step, 1));
    d.start = random_sums(type, 1), d.sums = random_sums(type, room);

    sum *expected = copy_of(d.sums, room * BT_CELL);
    for (size_t out = 0; out < outputs * BT_STRIP; out++) {
        size_t c = out % BT_STRIP, row = out / BT_STRIP / d.width, column = out / BT_STRIP % d.width;
        size_t first = row * d.y_step + column * d.x_step;
        sum total = ((const sum *)d.start)[c];
        for (size_t t = 0; t < d.kernel_rows * d.kernel_cells; t++) {
            size_t x = (first + t / d.kernel_cells * d.i_step + t % d.kernel_cells * d.j_step) * BT_STRIP + c;
            size_t w = t * BT_STRIP + c;
            if (type == BT_FLOAT32)
                total.real = fmaf(((const float *)d.cells)[x], ((const float *)d.weights)[w], total.real);
            for (size_t side = 0; type == BT_INT16 && side < 2; side++)
                total.integer += (uint32_t)(((const int16_t *)d.cells)[2 * x + side] *
                                            ((const int16_t *)d.weights)[2 * w + side]);
        }
        expected[(row * d.sums_line + column * d.sums_step) * BT_STRIP + c] = total;
    }
    kernel(&d);
    check_sums(type, d.sums, expected, room);
}

void test_depthwise_i16(const bt_kernels *set) { test_depthwise(BT_INT16, set->depthwise_i16); }
void test_depthwise_f32(const bt_kernels *set) { test_depthwise(BT_FLOAT32, set->depthwise_f32); }

static void test_pair(bt_dtype type, void (*kernel)(const bt_pair_args *)) {
    bt_pair_args p = {.height = size_in(1, 5),
                      .width = size_in(1, 20),
                      .top = random_in(-3, 4),
                      .left = random_in(-5, 6),
                      .rows = size_in(1, 6),
                      .cells = size_in(1, 19),
                      .step = size_in(1, 2),
                      .gap = size_in(1, 3)};
    p.channels = random_in(0, 1) ? 8 * size_in(1, 2) : size_in(1, BT_STRIP);
    p.pitch = p.channels + size_in(0, 1) * size_in(1, 20);
    p.padding = type == BT_UINT8 ? random_in(0, UINT8_MAX) : random_in(INT16_MIN, INT16_MAX);
    p.image = random_terms(type, span(p.height * p.width, p.pitch, p.channels));
    p.pairs = guarded(p.rows * p.cells * BT_CELL);
    kernel(&p);
    for (size_t cell = 0; cell < p.rows * p.cells; cell++)
        for (size_t lane = 0; lane < 2 * p.channels; lane++) {
            ptrdiff_t y = p.top + (ptrdiff_t)(cell / p.cells);
            ptrdiff_t x = p.left + (ptrdiff_t)(cell % p.cells * p.step + lane % 2 * p.gap);
            int32_t expected = p.padding;
            if (y >= 0 && x >= 0 && y < (ptrdiff_t)p.height && x < (ptrdiff_t)p.width) {
                size_t at = ((size_t)y * p.width + (size_t)x) * p.pitch + lane / 2;
                expected = type == BT_UINT8 ? ((const uint8_t *)p.image)[at] : ((const int16_t *)p.image)[at];
            }
            CHECK(p.pairs[cell * 2 * BT_STRIP + lane] == expected);
        }
}

void test_pair_u8(const bt_kernels *set) { test_pair(BT_UINT8, set->pair_u8); }
void test_pair_i16(const bt_kernels *set) { test_pair(BT_INT16, set->pair_i16); }
