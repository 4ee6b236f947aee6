/* The kernels that multiply and add. Sizes run from under each kernel's declared tile to well over it. */
#include "harness.h"

#include <math.h>

static void *random_terms(bt_dtype type, size_t count, int32_t limit) {
    if (type == BT_FLOAT32) return random_floats(count);
    if (type == BT_BFLOAT16) return guarded(2 * count);
    if (type == BT_INT16) return random_int16s(count, -limit - (limit == INT16_MAX), limit);
    uint8_t *bytes = random_bytes(count);
    for (size_t i = 0; type == BT_INT8 && i < count; i++) bytes[i] ^= 0x80;
    return bytes;
}

static int32_t integer_at(bt_dtype type, const void *data, size_t i) {
    return type == BT_UINT8  ? ((const uint8_t *)data)[i]
           : type == BT_INT8 ? ((const int8_t *)data)[i]
                             : ((const int16_t *)data)[i];
}

static sum add_term(sum total, bt_dtype input, const void *x, size_t i, bt_dtype type, const void *weights,
                    size_t k) {
    if (type == BT_FLOAT32)
        return (sum){.real = fmaf(((const float *)x)[i], ((const float *)weights)[k], total.real)};
    return (sum){.integer =
                     total.integer + (uint32_t)(integer_at(input, x, i) * integer_at(type, weights, k))};
}

static void check_sums(bool integer, const sum *actual, const sum *expected, size_t count) {
    if (integer)
        SAME(actual, expected, count);
    else
        CHECK(same_floats(&actual->real, &expected->real, count));
}

static size_t packed_at(const bt_gemm *gemm, size_t depth, size_t width, size_t term, size_t channel) {
    size_t first = channel / gemm->channels * gemm->channels, panel = bt_min(gemm->channels, width - first);
    return first * depth + (term / gemm->group * panel + channel - first) * gemm->group + term % gemm->group;
}

/* Brings weights to the edge of the bound: in each int16 lane, either sign may sum to 128. */
static void bound_weights(const bt_gemm *gemm, void *weights, size_t depth, size_t width) {
    size_t size = bt_bound_span(gemm->bound);
    for (size_t c = 0; c < width; c++)
        for (size_t block = 0; block < depth; block += size) {
            int32_t capacity[2][2] = {{128, 128}, {128, 128}};
            for (size_t k = block; k < block + size && k < depth; k++) {
                int8_t *w = (int8_t *)weights + packed_at(gemm, depth, width, k, c);
                int32_t *left = &capacity[k / 2 % 2][*w < 0];
                if (abs(*w) > *left) *w = (int8_t)(*w < 0 ? -*left : *left);
                *left -= abs(*w);
            }
        }
}

/* Offsets of whole elements up to `last`, which one of them is. */
static uint32_t *random_offsets(size_t count, size_t last, size_t element) {
    uint32_t *offsets = guarded(4 * count);
    for (size_t i = 0; i < count; i++) offsets[i] = (uint32_t)(size_in(0, last) * element);
    offsets[size_in(0, count - 1)] = (uint32_t)(last * element);
    return offsets;
}

static bt_windows random_windows(const bt_gemm *gemm) {
    size_t element = bt_bytes_of(gemm->input), runs = random_in(0, 1) ? 1 : size_in(2, 4);
    size_t step = runs > 1 ? bt_max(gemm->step, bt_bound_span(gemm->bound)) : gemm->step;
    size_t terms = step * size_in(1, random_in(0, 15) ? 5 : 40), rows = size_in(1, 3 * gemm->rows + 9);
    size_t last_row = size_in(0, 200), last_run = size_in(0, 50);
    return (bt_windows){.data = random_terms(gemm->input, last_row + last_run + terms, INT16_MAX),
                        .rows = random_offsets(rows, last_row, element),
                        .runs = random_offsets(runs, last_run, element),
                        .row_count = rows,
                        .run_count = runs,
                        .run_bytes = terms * element};
}

/* The channels of a kernel that fuses the epilogue for a multiple of `fused_multiple`, which need `width`
 * lanes. */
static size_t fused_channels(size_t fused_multiple, size_t lanes, size_t width) {
    size_t channels = width - size_in(0, 1) * size_in(0, lanes - 1);
    return fused_multiple && random_in(0, 2) && bt_round_up(channels, fused_multiple) <= width
               ? bt_round_up(channels, fused_multiple)
               : 0;
}

void test_gemm(const bt_kernels *set, const bt_gemm *gemm) {
    bool integer = gemm->input != BT_FLOAT32;
    CHECK(gemm->lanes <= BT_MAX_LANES && gemm->channels <= BT_MAX_CHANNELS && (integer || gemm->step == 1));
    size_t widest = BT_SIZED(gemm->spans ? BT_MAX_CHANNELS : gemm->channels, gemm->channels);
    bt_gemm_args g = {.a = random_windows(gemm), .width = gemm->lanes * size_in(1, widest / gemm->lanes)};
    size_t terms = g.a.run_bytes / bt_bytes_of(gemm->input), depth = terms * g.a.run_count;
    size_t rows = g.a.row_count, count = rows * g.width;
    void *weights = random_terms(gemm->weights, depth * g.width, INT16_MAX);
    if (gemm->bound) bound_weights(gemm, weights, depth, g.width);
    for (int8_t *w = weights; gemm->symmetric && w < (int8_t *)weights + depth * g.width; w++)
        *w = *w == INT8_MIN ? -INT8_MAX : *w;
    g.weights = weights;
    g.sums = random_sums(set, integer, count);
    g.start_pitch = g.width * size_in(0, 1);
    g.start = g.start_pitch && random_in(0, 1) ? g.sums
                                               : random_sums(set, integer, g.start_pitch ? count : g.width);

    sum *expected = guarded(4 * count), *untouched = copy_of(g.sums, 4 * count);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < g.width; c++) {
            sum total = ((const sum *)g.start)[r * g.start_pitch + c];
            for (size_t k = 0; BT_SIZED(gemm->shift, 0) && k < depth; k++)
                total.integer -=
                    (uint32_t)(BT_SIZED(gemm->shift, 0) *
                               integer_at(gemm->weights, weights, packed_at(gemm, depth, g.width, k, c)));
            for (size_t k = 0; k < depth; k++)
                total = add_term(total, gemm->input, g.a.data + g.a.rows[r] + g.a.runs[k / terms], k % terms,
                                 gemm->weights, weights, packed_at(gemm, depth, g.width, k, c));
            expected[r * g.width + c] = total;
        }

    size_t channels = fused_channels(gemm->fused_multiple, gemm->lanes, g.width);
    bt_epilogue f = random_epilogue(integer, rows, bt_max(channels, 1), g.width);
    if (integer && set->pivot) allow_pivot(set->pivot, &f, expected, g.width, rows);
    const char *outputs = expected_outputs(integer, &f, expected, g.width, rows);
    if (gemm->arrange) gemm->arrange(weights, depth * g.width * bt_bytes_of(gemm->weights));
    g.epilogue = channels ? &f : NULL;
    gemm->run(&g);
    check_sums(integer, g.sums, channels ? untouched : expected, count);
    if (channels) check_outputs(integer, &f, outputs, rows);
}

/* start + (1 + 2^-23) * (1 - 2^-23) * half a step of start lies just short of a tie, so it is `start`. A sum
 * in double lands on the tie, and leaves an odd `start`. Random cases never come this close. */
void test_ties(const bt_gemm *gemm) {
    size_t width = gemm->lanes, lane = size_in(0, width - 1);
    int32_t exponent = random_in(0, 1) ? -126 : random_in(-126, 127);
    int32_t steps = random_in(exponent == -126 ? 1 << 8 : (1 << 23) + 1, (1 << 24) - 2);
    float x = ldexpf(1 + 0x1p-23f, -24), *weights = memset(guarded(4 * width), 0, 4 * width);
    float *start = copy_of(weights, 4 * width), *sums = guarded(4 * width);
    weights[lane] = ldexpf(random_in(0, 1) ? 1 - 0x1p-23f : 0x1p-23f - 1, exponent);
    start[lane] = ldexpf((float)(random_in(0, 1) ? steps : -steps), exponent - 23);
    const uint32_t zero = 0;
    bt_windows a = {
        .data = (char *)&x, .rows = &zero, .runs = &zero, .row_count = 1, .run_count = 1, .run_bytes = 4};
    gemm->run(&(bt_gemm_args){.a = a, .width = width, .weights = weights, .start = start, .sums = sums});
    CHECK(same_floats(sums, start, width));
}

void test_sparse(const bt_gemm *gemm) {
    bool integer = gemm->input != BT_FLOAT32;
    size_t element = bt_bytes_of(gemm->input), rows = size_in(1, 9), last = size_in(0, 200);
    size_t bytes = random_in(0, 1) ? BT_SPARSE_BYTES : 4 * size_in(16, BT_SPARSE_BYTES / 4),
           depth = bytes / element;
    size_t panels = BT_SPARSE_CHANNELS / gemm->channels, panel = (bytes + 4 * size_in(0, 3)) * gemm->channels;
    char *data = random_terms(gemm->input, last * 4 / element + depth, 0);
    for (int32_t at = 0, tenths = random_in(0, 10); at < (int32_t)(4 * last + bytes); at += 4)
        if (random_in(0, 9) < tenths) memset(data + at, 0, 4);
    char *weights = random_terms(gemm->weights, span(panels, panel, bytes * gemm->channels) / element, 0);
    for (size_t i = 0; gemm->bound && i < panels; i++)
        bound_weights(gemm, weights + i * panel, depth, gemm->channels);
    bt_sparse_args s = {.data = data,
                        .rows = random_offsets(rows, last, 4),
                        .row_count = rows,
                        .bytes = bytes,
                        .weights = weights,
                        .panel_bytes = panel,
                        .start_pitch = BT_SPARSE_CHANNELS * size_in(0, 1),
                        .sums = random_terms(BT_FLOAT32, rows * BT_SPARSE_CHANNELS, 0)};
    s.start = s.start_pitch ? s.sums : random_terms(BT_FLOAT32, BT_SPARSE_CHANNELS, 0);

    sum *expected = guarded(4 * rows * BT_SPARSE_CHANNELS);
    for (size_t r = 0; r < rows; r++)
        for (size_t c = 0; c < BT_SPARSE_CHANNELS; c++) {
            sum total = ((const sum *)s.start)[r * s.start_pitch + c];
            for (size_t k = 0; k < depth; k++)
                if (integer || memcmp(data + s.rows[r] + 4 * k, &(float){0}, 4))
                    total = add_term(total, gemm->input, data + s.rows[r], k, gemm->weights,
                                     weights + c / gemm->channels * panel,
                                     packed_at(gemm, depth, gemm->channels, k, c % gemm->channels));
            expected[r * BT_SPARSE_CHANNELS + c] = total;
        }
    gemm->sparse(&s);
    check_sums(integer, s.sums, expected, rows * BT_SPARSE_CHANNELS);
}

#ifndef BT_FIRMWARE
void test_gemv(const bt_gemm *gemm) {
    size_t depth = size_in(1, 40), count = BT_GEMV_STEP * size_in(0, 12),
           width = BT_GEMV_CHANNELS * size_in(1, 3);
    int8_t *weights = random_terms(BT_INT8, depth * width, 0);
    bt_gemv_args g = {.terms = random_offsets(count + BT_GEMV_STEP, depth - 1, 1),
                      .values = random_terms(BT_INT16, bt_max(count, 1), INT16_MAX),
                      .count = count,
                      .weights = weights,
                      .width = width,
                      .sums = random_int32s(width)};
    uint32_t *expected = memset(guarded(4 * width), 0, 4 * width);
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < width; c++)
            expected[c] += (uint32_t)(g.values[i] * weights[g.terms[i] * width + c]);
    for (size_t i = 0; i < depth * width; i += 2) weights[i] ^= INT8_MIN;
    gemm->gemv(&g);
    SAME(g.sums, expected, width);
}
#endif

static bt_dtype stacked_type(const bt_depthwise *kernel) {
    return kernel->weights == BT_INT8 && !kernel->shift ? BT_UINT8 : kernel->weights;
}

static size_t weight_lane(const bt_depthwise *kernel, const bt_depthwise_args *d, size_t taps, size_t tap,
                          size_t c) {
    size_t lanes = kernel->lanes;
    return kernel->blocked ? (c / lanes * taps + tap) * lanes + c % lanes : tap * d->weights_pitch + c;
}

/* Which plane a place in the lanes is read from, for the weights' plane `q`. -1 if they are the other row's.
 */
static ptrdiff_t plane_read(bool paired, size_t planes, size_t row, size_t q, size_t place) {
    if (!paired) return (ptrdiff_t)q;
    if (q == 0) return place ? 0 : (ptrdiff_t)planes - 1;
    return (q < planes) == row ? (ptrdiff_t)(row ? q : q - planes) : -1;
}

void test_depthwise(const bt_kernels *set, const bt_depthwise *kernel) {
    bool integer = kernel->weights != BT_FLOAT32, paired = kernel->run_pair && random_in(0, 1);
    bool usual = random_in(0, 2); /* some shapes have paths of their own */
    size_t group = bt_group_of(kernel), width = kernel->lanes * size_in(1, 7);
    size_t channels = fused_channels(kernel->fused_multiple, kernel->lanes, width);
    const char *planes[3];
    bt_depthwise_args d = {.planes = planes,
                           .plane_count = size_in(1 + paired, 3),
                           .columns = usual ? 2 * size_in(1, 2) + 1 : size_in(1, 7),
                           .stride = size_in(1, usual ? 2 : 3),
                           .dilation = size_in(1, usual ? 1 : 3),
                           .pixels = size_in(1, 2 * kernel->pixels + 15),
                           .channels = channels ? channels : width - size_in(0, kernel->lanes - 1),
                           .weights_pitch = width + kernel->lanes * size_in(0, 2),
                           .start = random_sums(set, integer, width)};
    if (kernel->folds && channels == kernel->lanes && random_in(0, 1)) d.channels /= 2;
    d.below = bt_round_up(d.pixels, kernel->pixels);
    size_t last = (d.below - 1) * d.stride + (d.columns - 1) * d.dilation, rows = 1u + paired;
    size_t taps = (rows * d.plane_count - paired) * d.columns, count = rows * d.below * width;
    for (size_t q = 0; q < d.plane_count; q++)
        planes[q] = random_terms(stacked_type(kernel), (last * d.channels + width) * group, INT16_MAX);
    d.weights =
        random_terms(kernel->weights, (weight_lane(kernel, &d, taps, taps - 1, width - 1) + 1) * group, 510);
    d.sums = random_sums(set, integer, count);

    sum *expected = guarded(4 * count), *untouched = copy_of(d.sums, 4 * count);
    for (size_t at = 0; at < count; at++) {
        size_t row = at / width / d.below, x = at / width % d.below, c = at % width;
        expected[at] = ((const sum *)d.start)[c];
        for (size_t t = 0; t < taps; t++)
            for (size_t i = 0; i < group; i++) {
                ptrdiff_t q = plane_read(paired, d.plane_count, row, t / d.columns, i);
                size_t lane = (x * d.stride + t % d.columns * d.dilation) * d.channels + c;
                if (q >= 0)
                    expected[at] =
                        add_term(expected[at], stacked_type(kernel), planes[q], lane * group + i,
                                 kernel->weights, d.weights, weight_lane(kernel, &d, taps, t, c) * group + i);
            }
    }

    bt_epilogue f = random_epilogue(integer, d.pixels, bt_max(channels, 1), width);
    f.residual = NULL;
    if (integer && set->pivot) allow_pivot(set->pivot, &f, expected, width, d.pixels);
    const char *outputs = expected_outputs(integer, &f, expected, width, d.pixels);
    d.epilogue = channels ? &f : NULL;
    (paired ? kernel->run_pair : kernel->run)(&d);
    for (size_t at = 0; at < count; at += d.below * width)
        check_sums(integer, (sum *)d.sums + at, (channels ? untouched : expected) + at, d.pixels * width);
    if (channels) check_outputs(integer, &f, outputs, d.pixels);
}

void test_stack(const bt_depthwise *kernel) {
    size_t group = bt_group_of(kernel), element = bt_bytes_of(kernel->input);
    char *padding = guarded(BT_PADDING_BYTES);
    for (size_t i = element; i < BT_PADDING_BYTES; i++) padding[i] = padding[i - element];
    bt_stack_args s = {.padding = padding,
                       .pieces = size_in(1, 5),
                       .length = random_in(0, 1) ? 8 * size_in(1, 20) : size_in(1, 150)};
    s.pitch = s.length + size_in(0, 20);
    for (size_t i = 0; i < group; i++)
        if (random_in(0, 3)) s.rows[i] = guarded(span(s.pieces, s.pitch, s.length) * element);
    s.out = guarded(group * bt_bytes_of(kernel->weights) * s.pieces * s.length);
    kernel->stack(&s);
    for (size_t lane = 0; lane < s.pieces * s.length; lane++)
        for (size_t i = 0; i < group; i++) {
            const char *x =
                s.rows[i] ? s.rows[i] + (lane / s.length * s.pitch + lane % s.length) * element : padding;
            if (kernel->weights == BT_FLOAT32) {
                char expected[4] = {0};
                memcpy(expected + 4 - element, x, element);
                CHECK(!memcmp((float *)s.out + lane, expected, 4));
            } else {
                CHECK(integer_at(stacked_type(kernel), s.out, lane * group + i) ==
                      integer_at(kernel->input, x, 0) - kernel->shift);
            }
        }
}
