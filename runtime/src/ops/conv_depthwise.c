/* Depthwise Conv. For each tile and strip, the padded input is laid out as cells, and the kernel slides
 * over them. An integer cell holds two neighbouring taps, and a float cell one. */
#include "conv.h"

enum { TILE_WIDTH = 40, TILE_CELLS = 224, MAX_CELLS = 1 << 14 };

typedef struct {
    size_t taps, step; /* the taps in a cell, and the pixels between cells */
    size_t phases;     /* neighbouring outputs that read the same cells, each with its own weights */
} spacing;

static spacing spacing_of(const conv_plan *p) {
    if (!p->integer) return (spacing){1, 1, 1};
    /* A row of an odd kernel has a tap to spare. An odd output puts it first, and an even one last. */
    if (p->x.stride == 1 && p->x.dilation == 1 && p->x.kernel % 2) return (spacing){2, 2, 2};
    /* With an even stride, no pair starts on an odd pixel. */
    return (spacing){2, p->x.stride % 2 ? 1 : 2, 1};
}

static uint64_t rows_for(const conv_plan *p, size_t rows) {
    return (uint64_t)(rows - 1) * p->y.stride + (p->y.kernel - 1) * p->y.dilation + 1;
}

static uint64_t cells_for(const conv_plan *p, size_t width) {
    spacing s = spacing_of(p);
    return ((uint64_t)(width - 1) * p->x.stride + (p->x.kernel - 1) / s.taps * s.taps * p->x.dilation) /
               s.step +
           1;
}

static void lay_out_floats(const bt_worker *worker, const bt_view *x, const bt_pair_args *a) {
    size_t skipped = a->left < 0 ? bt_min((size_t)-a->left, a->cells) : 0, left = (size_t)a->left + skipped;
    size_t count = left < a->width ? bt_min(a->cells - skipped, a->width - left) : 0;
    for (size_t r = 0, y = (size_t)a->top; r < a->rows; r++, y++) {
        char *row = (char *)a->pairs + r * a->cells * BT_CELL;
        bool inside = y < a->height && count;
        if (!inside || count < a->cells || a->channels < BT_STRIP) memset(row, 0, a->cells * BT_CELL);
        if (!inside) continue;
        char *first = (char *)a->image + (y * a->width + left) * a->pitch * x->element;
        bt_block block = {first, count, a->channels, (ptrdiff_t)a->pitch, 1, x->dtype, 1, 0};
        worker->kernels->load(&block, (float *)(row + skipped * BT_CELL), BT_STRIP);
    }
}

static void run(const bt_step *step, bt_worker *worker, size_t index) {
    const conv_plan *p = step->plan;
    const bt_view *x = &step->views[CONV_X];
    const bt_kernels *kernels = worker->kernels;
    conv_task task = conv_task_of(p, index);
    conv_tile tile = bt_conv_tile(p, task.tile);
    spacing s = spacing_of(p);
    char *room = worker->scratch, *sums = room + p->tile_width * BT_CELL,
         *cells = sums + p->tile_rows * p->tile_width * BT_CELL;

    bt_pair_args layout = {.height = p->y.in,
                           .width = p->x.in,
                           .pitch = p->in_pitch,
                           .padding = x->zero_point,
                           .top = bt_origin(&p->y, tile.y),
                           .left = bt_origin(&p->x, tile.x),
                           .rows = (size_t)rows_for(p, tile.patch.rows),
                           .cells = (size_t)cells_for(p, tile.patch.width),
                           .step = s.step,
                           .gap = p->x.dilation,
                           .pairs = (int16_t *)cells};
    bt_depthwise_args slide = {.rows = tile.patch.rows,
                               .kernel_rows = p->y.kernel,
                               .kernel_cells = bt_divide_up(p->x.kernel, s.taps),
                               .y_step = p->y.stride * layout.cells,
                               .x_step = s.phases * p->x.stride / s.step,
                               .i_step = p->y.dilation * layout.cells,
                               .j_step = s.taps * p->x.dilation / s.step,
                               .cells = cells,
                               .sums_line = tile.patch.width,
                               .sums_step = s.phases};
    tile.patch.sums = sums, tile.patch.sums_line = tile.patch.width;

    for (size_t strip = task.first; strip < task.end; strip++) {
        layout.image =
            bt_at(worker, x, (ptrdiff_t)(tile.image * p->y.in * p->x.in * p->in_pitch + strip * BT_STRIP));
        layout.channels = bt_min(BT_STRIP, p->groups - strip * BT_STRIP);
        if (p->integer)
            (x->dtype == BT_UINT8 ? kernels->pair_u8 : kernels->pair_i16)(&layout);
        else
            lay_out_floats(worker, x, &layout);
        slide.start = p->strips[strip].start;
        for (size_t phase = 0; phase < s.phases && phase < tile.patch.width; phase++) {
            slide.width = bt_divide_up(tile.patch.width - phase, s.phases);
            slide.weights = p->weights + (strip * s.phases + phase) * (p->strip_bytes / s.phases);
            slide.sums = sums + phase * BT_CELL;
            (p->integer ? kernels->depthwise_i16 : kernels->depthwise_f32)(&slide);
        }
        tile.patch.strip = strip;
        bt_conv_finish(step, worker, tile.patch, (float *)room);
    }
}

bool bt_suits_depthwise(const conv_plan *p) {
    return p->inputs == 1 && p->outputs == 1 && p->groups > 1 &&
           rows_for(p, 1) * cells_for(p, bt_min(TILE_WIDTH, p->x.out)) <= MAX_CELLS;
}

static void pack_channel(const bt_step *step, size_t channel, size_t phase) {
    const conv_plan *p = step->plan;
    spacing s = spacing_of(p);
    size_t kernel_cells = bt_divide_up(p->x.kernel, s.taps);
    char *first = p->weights + (channel / BT_STRIP * s.phases + phase) * (p->strip_bytes / s.phases);
    for (size_t k = 0; k < p->terms; k++) {
        size_t i = k / p->x.kernel, j = k % p->x.kernel + phase;
        char *lane = first + (i * kernel_cells + j / s.taps) * BT_CELL + channel % BT_STRIP * 4;
        if (p->integer)
            bt_conv_integer_weights(step, channel, k, 1, (int16_t *)lane + j % 2);
        else
            *(float *)lane = bt_conv_float_weight(step, channel, k);
    }
}

bt_status bt_plan_depthwise(bt_step *step, bt_model *model) {
    conv_plan *p = step->plan;
    spacing s = spacing_of(p);
    uint64_t cells = s.phases * p->y.kernel * bt_divide_up(p->x.kernel, s.taps);
    BT_TRY(bt_conv_allocate(step, model, p->groups, cells * BT_CELL, 0));
    for (size_t channel = 0; channel < p->groups; channel++)
        for (size_t phase = 0; phase < s.phases; phase++) pack_channel(step, channel, phase);

    /* As many rows as stay in L1, but enough that those which neighbouring tiles repeat are the lesser part.
     */
    p->tile_width = bt_min(bt_round_up(bt_even_part(p->x.out, TILE_WIDTH), 2), p->x.out);
    uint64_t line = cells_for(p, p->tile_width),
             budget = bt_max(TILE_CELLS, (size_t)(3 * rows_for(p, 1) * line));
    size_t rows = 1;
    while (rows < p->y.out && rows_for(p, rows + 1) * line <= budget) rows++;
    p->tile_rows = bt_even_part(p->y.out, rows);

    step->run = run;
    bt_conv_divide(step, conv_tile_count(p));
    step->scratch_bytes =
        ((p->tile_rows + 1) * p->tile_width + (size_t)(rows_for(p, p->tile_rows) * line)) * BT_CELL;
    bt_name_kernel(step, "depthwise", p->integer ? "i16" : "f32");
    return BT_OK;
}
