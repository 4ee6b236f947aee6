/* Depthwise Conv. The input's rows are stacked into planes, and the kernel slides along them.
 *
 * A window seldom fills its planes. The rows to spare let several output rows read the same planes, each as
 * a "phase" with the weights moved down. Planes that the next phases need too are kept.
 */
#include "conv.h"

enum {
    PLANES_BYTES = BT_SIZED(20 << 10, 1536),
    FLOAT_PLANES_BYTES = BT_SIZED(96 << 10, 1536),
    LEAST_WIDTH = 14,
    MAX_TASK_WIDTH = BT_SIZED(128, 16),
    TASK_ROWS = 16
};

typedef struct {
    conv_plan conv;
    const bt_depthwise *kernel;
    size_t group, planes, columns, phases;
    size_t lane;    /* its bytes */
    size_t kept;    /* planes, from one round of phases to the next */
    size_t spacing; /* between the output rows of a task; dilated windows share rows only that far apart */
    size_t rows, width, channels; /* of a task */
    size_t down, across, blocks;  /* tasks */
    size_t plane_bytes, sums_bytes, epilogue_bytes;
    char *weights;
    size_t weights_pitch;
    size_t fold; /* pixels in one of the kernel's, which then runs on into the next column's lanes */
    _Alignas(4) char padding[BT_PADDING_BYTES];
} depthwise_plan;

typedef struct {
    size_t image, y, x, width, channel, channels;
    bt_span columns; /* of its planes */
} task;

static task task_of(const depthwise_plan *p, size_t index) {
    const conv_plan *conv = &p->conv;
    size_t place = index / p->blocks, row = place / p->across, part = row / p->spacing;
    task t = {.image = part / p->down,
              .y = part % p->down * p->rows * p->spacing + row % p->spacing,
              .x = place % p->across * p->width,
              .channel = index % p->blocks * p->channels};
    t.width = bt_min(p->width, conv->x.out - t.x);
    t.channels = bt_min(p->channels, conv->groups - t.channel);
    t.columns = bt_inside(bt_origin(&conv->x, t.x), bt_reach(&conv->x, t.width), conv->x.in);
    return t;
}

static void pad_columns(const depthwise_plan *p, size_t lanes, char *out) {
    if (lanes)
        p->kernel->stack(&(bt_stack_args){.padding = p->padding, .pieces = 1, .length = lanes, .out = out});
}

static void stack_plane(const bt_step *step, const bt_worker *worker, const task *t, ptrdiff_t top,
                        char *plane) {
    const depthwise_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    size_t pieces = t->channels == conv->in_pitch ? 1 : t->columns.count;
    bt_stack_args args = {.padding = p->padding,
                          .pieces = pieces,
                          .length = pieces == 1 ? t->columns.count * t->channels : t->channels,
                          .pitch = conv->in_pitch,
                          .out = plane + t->columns.before * t->channels * p->lane};
    size_t left = (size_t)bt_origin(&conv->x, t->x) + t->columns.before;
    for (size_t i = 0; i < p->group; i++) {
        size_t y = (size_t)top + i * conv->y.dilation,
               pixel = (t->image * conv->y.in + y) * conv->x.in + left;
        if (y < conv->y.in)
            args.rows[i] =
                bt_at(worker, &step->views[CONV_X], (ptrdiff_t)(pixel * conv->in_pitch + t->channel));
    }
    p->kernel->stack(&args);
}

static void run_conv_depthwise(const bt_step *step, bt_worker *worker, size_t index) {
    const depthwise_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    task t = task_of(p, index);
    char *sums = worker->scratch, *scratch = sums + p->sums_bytes, *ring[2 * BT_MAX_PLANES];
    for (size_t q = 0, column = t.channels * p->lane; q < p->planes; q++) {
        ring[q] = ring[p->planes + q] = scratch + p->epilogue_bytes + q * p->plane_bytes;
        pad_columns(p, t.columns.before * t.channels, ring[q]);
        pad_columns(p, t.columns.after * t.channels, ring[q] + (t.columns.before + t.columns.count) * column);
    }

    bt_epilogue target;
    bool fused = conv_is_fused(conv, p->kernel->fused_multiple, p->fold * t.channels) &&
                 !step->views[CONV_RESIDUAL].tensor;
    bt_depthwise_args args = {.plane_count = p->planes,
                              .columns = p->columns,
                              .stride = conv->x.stride,
                              .dilation = conv->x.dilation,
                              .pixels = t.width,
                              .channels = t.channels,
                              .weights_pitch = p->weights_pitch,
                              .start = conv->start + t.channel,
                              .sums = sums,
                              .epilogue = fused ? &target : NULL};
    conv_patch patch = {.pixels = t.width, .channel = t.channel, .channels = p->fold * t.channels};
    size_t first = 0, kept = 0, phase = 0, width = bt_round_up(t.channels, p->kernel->lanes);
    for (size_t y = t.y; y < bt_min(t.y + p->rows * p->spacing, conv->y.out); y += p->spacing) {
        for (size_t q = kept; !phase && t.columns.count && q < p->planes; q++) {
            ptrdiff_t top = bt_origin(&conv->y, y) + (ptrdiff_t)(q * p->group * conv->y.dilation);
            stack_plane(step, worker, &t, top, ring[first + q]);
        }
        patch.pixel = (t.image * conv->y.out + y) * conv->x.out + t.x;
        target = bt_conv_target(step, worker, patch);
        args.planes = (const char *const *)ring + first;
        args.weights = p->weights + (phase * p->planes * p->columns * p->weights_pitch + t.channel) * p->lane;
        p->kernel->run(&args);
        if (!args.epilogue) bt_conv_epilogue(step, worker, patch, sums, width, (float *)scratch);
        if (++phase < p->phases) continue;
        phase = 0;
        kept = p->kept;
        first = first >= kept ? first - kept : first + p->planes - kept;
    }
}

static void choose_phases(depthwise_plan *p) {
    const bt_axis *y = &p->conv.y;
    p->group = bt_group_of(p->kernel);
    p->lane = p->group * bt_bytes_of(p->kernel->weights);
    p->planes = bt_divide_up(y->kernel, p->group);
    p->spacing = y->stride == 1 ? bt_min(y->dilation, y->out) : 1;
    p->phases = 1;
    if (y->stride > 1 && y->dilation > 1) return;
    p->phases += (p->planes * p->group - y->kernel) / y->stride;
    size_t advance = p->phases * y->stride;
    if (advance % p->group == 0 && advance / p->group < p->planes) p->kept = p->planes - advance / p->group;
}

/* As [phase][plane][column][channel] lanes. */
static bt_status pack_depthwise(bt_model *model, depthwise_plan *p) {
    const conv_plan *conv = &p->conv;
    size_t element = p->lane / p->group, columns = p->columns;
    p->weights_pitch = bt_round_up(conv->groups, p->kernel->lanes);
    uint64_t bytes = (uint64_t)p->phases * p->planes * columns * p->weights_pitch * p->lane;
    conv_layout layout = {.kernel = p->kernel, .sizes = {columns, p->phases, conv->y.stride, p->fold}};
    bool fresh;
    if (!(p->weights = bt_packed_weights(model, &conv->weights, layout, bytes, &fresh)))
        return bt_out_of_memory();
    for (size_t phase = 0; fresh && phase < p->phases; phase++)
        for (size_t k = 0; k < conv->weights.terms; k++) {
            size_t row = k / columns + phase * conv->y.stride;
            size_t tap = (phase * p->planes + row / p->group) * columns + k % columns;
            char *lane = p->weights + tap * p->weights_pitch * p->lane + row % p->group * element;
            for (size_t c = 0; c < p->fold * conv->groups; c++)
                bt_read_weights(&conv->weights, c % conv->groups, k, 1, p->kernel->weights,
                                lane + c * p->lane);
        }
    return BT_OK;
}

/* A task's planes stay in the L1 cache. Floats outgrow it, and gain more from reading whole pixels in order.
 */
static void choose_tasks(bt_step *step, depthwise_plan *p) {
    const conv_plan *conv = &p->conv;
    const bt_depthwise *kernel = p->kernel;
    size_t lanes = (conv->integer ? PLANES_BYTES : FLOAT_PLANES_BYTES) / p->lane / p->planes,
           line = BT_CACHE_LINE / bt_bytes_of(kernel->input);
    size_t fitting = lanes / bt_reach(&conv->x, bt_min(conv->x.out, LEAST_WIDTH)) / line * line;
    p->channels = conv->groups <= fitting + line / 2
                      ? conv->groups
                      : bt_round_up(bt_even_part(conv->groups, bt_max(fitting, line)), line);
    p->channels = bt_min(p->channels, conv->groups);
    size_t most = bt_min(bt_max(lanes / p->channels / conv->x.stride, BT_MAX_LANES), MAX_TASK_WIDTH);
    p->width = bt_min(bt_round_up(bt_even_part(conv->x.out, most), kernel->pixels), conv->x.out);
    size_t height = bt_divide_up(conv->y.out, p->spacing);
    p->rows = bt_round_up(bt_even_part(height, bt_min(TASK_ROWS, bt_divide_up(height, 2))), p->phases);

    p->blocks = bt_divide_up(conv->groups, p->channels);
    p->across = bt_divide_up(conv->x.out, p->width);
    p->down = bt_divide_up(height, p->rows);
    step->tasks = conv->batch * p->down * p->spacing * p->across * p->blocks;
    size_t columns = bt_reach(&conv->x, bt_round_up(p->width, kernel->pixels));
    p->plane_bytes = bt_round_up((columns * p->channels + kernel->lanes) * p->lane, BT_CACHE_LINE);
    p->sums_bytes = p->width * bt_round_up(p->channels, BT_MAX_LANES) * sizeof(int32_t);
    p->epilogue_bytes = conv_epilogue_bytes(conv, p->sums_bytes);
    step->scratch_bytes = p->sums_bytes + p->epilogue_bytes + p->planes * p->plane_bytes;
}

bt_status bt_plan_depthwise(bt_step *step, bt_model *model, const conv_plan *conv) {
    const bt_view *x = &step->views[CONV_X];
    bool bytes = conv->integer && BT_PRECOMPUTED(model, bt_weights_are_bytes(&conv->weights));
    depthwise_plan p = {.conv = *conv, .kernel = bt_find_depthwise(&model->kernels, x->dtype, bytes)};
    for (size_t at = 0; conv->integer && at < sizeof p.padding; at += x->element)
        memcpy(p.padding + at, &x->zero_point, x->element);
    BT_TRY(bt_plan_epilogue(step, model, &p.conv, p.kernel->shift));
    p.columns = conv->x.kernel;
    p.fold =
        conv->x.stride == 1 && BT_SIZED(p.kernel->folds, false) && bt_folds(&p.conv, p.kernel->lanes) ? 2 : 1;
    if (p.fold > 1) bt_fold_outputs(&p.conv);
    choose_phases(&p);
    BT_TRY(pack_depthwise(model, &p));
    choose_tasks(step, &p);
    step->multiplies = (uint64_t)conv->batch * conv->y.out * bt_round_up(p.conv.x.out, p.kernel->pixels) *
                       p.weights_pitch * p.planes * p.group * conv->x.kernel;
    step->run = run_conv_depthwise;
    bt_name_kernel(step, "depthwise", p.kernel->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}
