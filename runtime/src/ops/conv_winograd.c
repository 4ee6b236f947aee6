/* A 3x3 Conv on bytes by Winograd's F(4, 3): 36 multiplies for each 4x4 square of outputs, not 144.
 *
 * It is exact. The weight transform is scaled by 24 on each axis to make it whole, except that its last row
 * is a quarter of that so as to fit int16; the output transform restores the 4. The sums are then 576 times
 * too large, and wrap. Multiplying by the inverse of 9 modulo 2^32 and shifting by 6 recovers any true sum
 * under 2^25.
 */
#include "conv.h"

enum { POSITIONS = 36, SQUARES = 28, MAX_WEIGHT = INT16_MAX / 144, MAX_CHANNELS = 1 << 14, SCAN = 256 };

/* A tile is a few squares. Scratch holds each stage for all of them. */
typedef struct {
    size_t input_stride, product_stride;               /* between positions, in int16 and in cells */
    size_t inputs, products, sums, room, padding, end; /* byte offsets */
} layout;

static layout layout_of(const conv_plan *p) {
    size_t squares = p->tile_rows * p->tile_width / 16;
    /* An odd number of cache lines apart, so that the positions fall in different cache sets. */
    layout l = {.input_stride = (bt_divide_up(squares * p->depth, 32) | 1) * 32,
                .product_stride = squares | 1};
    l.products = l.inputs + POSITIONS * l.input_stride * sizeof(int16_t);
    l.sums = l.products + POSITIONS * l.product_stride * BT_CELL;
    l.room = l.sums + p->tile_rows * p->tile_width * BT_CELL;
    l.padding = l.room + p->tile_width * BT_CELL;
    l.end = l.padding + p->inputs;
    return l;
}

static void transform_inputs(const bt_step *step, bt_worker *worker, const conv_tile *tile, const layout *l) {
    const conv_plan *p = step->plan;
    const bt_view *x = &step->views[CONV_X];
    const uint8_t *image =
        (const uint8_t *)bt_at(worker, x, (ptrdiff_t)(tile->image * p->y.in * p->x.in * p->in_pitch));
    const uint8_t *padding = memset(worker->scratch + l->padding, x->zero_point, p->inputs),
                  *pixels[POSITIONS];
    int16_t *out = (int16_t *)(worker->scratch + l->inputs);
    size_t offsets[POSITIONS];
    for (size_t i = 0; i < POSITIONS; i++) offsets[i] = (i / 6 * p->x.in + i % 6) * p->in_pitch;
    for (size_t down = 0; down < tile->patch.rows; down += 4)
        for (size_t across = 0; across < tile->patch.width; across += 4, out += p->depth) {
            ptrdiff_t top = bt_origin(&p->y, tile->y + down), left = bt_origin(&p->x, tile->x + across);
            size_t corner = ((size_t)top * p->x.in + (size_t)left) * p->in_pitch;
            if (top >= 0 && left >= 0 && (size_t)top + 6 <= p->y.in && (size_t)left + 6 <= p->x.in)
                for (size_t i = 0; i < POSITIONS; i++) pixels[i] = image + (corner + offsets[i]);
            else
                for (size_t i = 0; i < 6; i++)
                    for (size_t j = 0; j < 6; j++) {
                        bool inside = (size_t)top + i < p->y.in && (size_t)left + j < p->x.in;
                        pixels[6 * i + j] = inside ? image + (corner + offsets[6 * i + j]) : padding;
                    }
            worker->kernels->winograd_input(pixels, p->inputs, out, l->input_stride);
        }
}

static void run(const bt_step *step, bt_worker *worker, size_t index) {
    static const int32_t zeros[BT_STRIP];
    const conv_plan *p = step->plan;
    conv_task task = conv_task_of(p, index);
    conv_tile tile = bt_conv_tile(p, task.tile);
    layout l = layout_of(p);
    if (worker->prepared != task.tile + 1) transform_inputs(step, worker, &tile, &l);
    worker->prepared = task.tile + 1;

    size_t across = bt_divide_up(tile.patch.width, 4), down = bt_divide_up(tile.patch.rows, 4);
    const int16_t *inputs = (const int16_t *)(worker->scratch + l.inputs);
    int32_t *products = (int32_t *)(worker->scratch + l.products),
            *sums = (int32_t *)(worker->scratch + l.sums);
    tile.patch.sums = sums, tile.patch.sums_line = 4 * across;
    for (size_t strip = task.first; strip < task.end; strip++) {
        const char *weights = p->weights + strip * p->strip_bytes;
        for (size_t i = 0; i < POSITIONS; i++, weights += p->depth / 2 * BT_CELL)
            p->gemm->run(&(bt_gemm_args){
                across * down, p->depth, inputs + i * l.input_stride, p->depth * sizeof(int16_t), weights,
                zeros, 0, products + i * l.product_stride * BT_STRIP, conv_is_narrow(p, strip)});
        for (size_t y = 0; y < down; y++)
            for (size_t x = 0; x < across; x++)
                worker->kernels->winograd_output(products + (y * across + x) * BT_STRIP, l.product_stride,
                                                 p->strips[strip].start,
                                                 sums + (16 * y * across + 4 * x) * BT_STRIP, 4 * across);
        tile.patch.strip = strip;
        bt_conv_finish(step, worker, tile.patch, (float *)(worker->scratch + l.room));
    }
}

/* One line of G g, in place: from its first three positions to all six, which are `stride` apart. */
static void transform_line(int16_t *line, size_t stride, size_t count) {
    for (int16_t *cell = line; cell < line + count; cell += 2 * BT_STRIP) {
        int16_t g[6][2 * BT_STRIP];
        for (size_t i = 0; i < 3; i++) memcpy(g[i], cell + i * stride, BT_CELL);
        for (size_t i = 0; i < 2 * BT_STRIP; i++) {
            int a = g[0][i], b = g[1][i], c = g[2][i];
            g[0][i] = (int16_t)(6 * a), g[5][i] = (int16_t)(6 * c);
            g[1][i] = (int16_t)(-4 * (a + b + c)), g[2][i] = (int16_t)(-4 * (a - b + c));
            g[3][i] = (int16_t)(a + 2 * b + 4 * c), g[4][i] = (int16_t)(a - 2 * b + 4 * c);
        }
        for (size_t i = 0; i < 6; i++) memcpy(cell + i * stride, g[i], BT_CELL);
    }
}

static void transform_weights(const bt_step *step, size_t strip) {
    const conv_plan *p = step->plan;
    int16_t *weights = (int16_t *)(p->weights + strip * p->strip_bytes), row[SCAN + 1];
    size_t position = p->depth * BT_STRIP, lanes = bt_min(BT_STRIP, p->outputs - strip * BT_STRIP);
    memset(weights, 0, p->strip_bytes); /* a page that is first read is mapped twice */
    for (size_t tap = 0; tap < 9; tap++)
        for (size_t lane = 0; lane < lanes; lane++)
            for (size_t first = 0; first < p->inputs; first += SCAN) {
                size_t count = bt_min(SCAN, p->inputs - first);
                bt_conv_integer_weights(step, strip * BT_STRIP + lane, tap * p->inputs + first, count, row);
                row[count] = 0;
                int16_t *out = weights + (tap / 3 * 6 + tap % 3) * position + 2 * lane;
                for (size_t k = 0; k < count; k += 2) memcpy(out + (first + k) * BT_STRIP, row + k, 4);
            }
    for (size_t y = 0; y < 3; y++) transform_line(weights + 6 * y * position, position, position);
    transform_line(weights, 6 * position, 6 * position);
}

static bool fits(const bt_step *step, size_t channel) {
    size_t terms = ((const conv_plan *)step->plan)->terms;
    int32_t sum = 0, size = 0;
    int16_t largest = 0, w[SCAN];
    for (size_t first = 0; first < terms; first += SCAN) {
        size_t count = bt_min(SCAN, terms - first);
        bt_conv_integer_weights(step, channel, first, count, w);
        for (size_t k = 0; k < count; k++) {
            int16_t one = (int16_t)(w[k] < 0 ? -w[k] : w[k]);
            sum += w[k], size += one, largest = one > largest ? one : largest;
        }
    }
    return largest <= MAX_WEIGHT && (size + (sum < 0 ? -sum : sum)) / 2 < (1 << 25) / 255;
}

/* On small maps the larger weights cost more to fetch than the multiplies save. */
static bool suits_axis(const bt_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1 && axis->out >= 10;
}

bool bt_suits_winograd(const bt_step *step) {
    const conv_plan *p = step->plan;
    bool suits = step->views[CONV_X].dtype == BT_UINT8 && p->groups == 1 && p->inputs >= BT_STRIP &&
                 p->inputs <= MAX_CHANNELS && suits_axis(&p->y) && suits_axis(&p->x);
    for (size_t channel = 0; suits && channel < p->outputs; channel++) suits = fits(step, channel);
    return suits;
}

bt_status bt_plan_winograd(bt_step *step, bt_model *model) {
    conv_plan *p = step->plan;
    p->gemm = bt_find_gemm(&model->kernels, BT_INT16, BT_BOUND_NONE);
    p->depth = bt_round_up(p->inputs, 2);
    BT_TRY(bt_conv_allocate(step, model, p->outputs, POSITIONS * p->depth / 2 * BT_CELL, 0));
    for (size_t strip = 0; strip < p->run_strips; strip++) transform_weights(step, strip);

    size_t across = bt_even_part(bt_divide_up(p->x.out, 4), SQUARES);
    p->tile_width = 4 * across, p->tile_rows = 4 * bt_even_part(bt_divide_up(p->y.out, 4), SQUARES / across);
    step->run = run;
    bt_conv_divide(step, conv_tile_count(p));
    step->scratch_bytes = layout_of(p).end;
    bt_name_kernel(step, "winograd", p->gemm->name);
    return BT_OK;
}
