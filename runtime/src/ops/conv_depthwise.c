/* Depthwise Conv. The input's rows are stacked into planes, and the kernel slides along them.
 *
 * A window seldom fills its planes. The rows to spare let several output rows read the same planes, each as
 * a "phase" with the weights moved down. Planes that the next phases need too are kept.
 *
 * With planes of two rows, a window of odd height would idle half of a plane. So two output rows share one
 * product instead. For rows a to d and weights u, v, w, that is s = u b + w c, and the outputs are
 * s + u a + (v - u) b and s + (v - w) c + w d.
 *
 * A window of one row is stacked sideways: a lane holds neighbouring columns.
 */
#include "conv.h"

enum {
    PLANES_BYTES = BT_SIZED(28 << 10, 1536),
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
    uint8_t fold; /* pixels in one of the kernel's, which then runs on into the next column's lanes */
    bool paired, sideways;
    _Alignas(4) char padding[BT_PADDING_BYTES];
} depthwise_plan;

typedef struct {
    size_t image, y, x, width, channel, channels;
    size_t end, bottom; /* of the rows that it makes, and of those that it may read */
    bt_span columns;    /* of its planes */
    bool in_place;      /* whether those are the input's own rows */
} task;

static void place_task(const depthwise_plan *p, task *t, size_t width) {
    const conv_plan *conv = &p->conv;
    t->width = bt_min(width, conv->x.out - t->x);
    t->channels = bt_min(p->channels, conv->groups - t->channel);
    t->columns = bt_inside(bt_origin(&conv->x, t->x), bt_reach(&conv->x, t->width), conv->x.in);
}

static task task_of(const depthwise_plan *p, size_t index) {
    size_t place = index / p->blocks, row = place / p->across, part = row / p->spacing;
    task t = {.image = part / p->down,
              .y = part % p->down * p->rows * p->spacing + row % p->spacing,
              .x = place % p->across * p->width,
              .channel = index % p->blocks * p->channels,
              .bottom = p->conv.y.in};
    t.end = bt_min(t.y + p->rows * p->spacing, p->conv.y.out);
    place_task(p, &t, p->width);
    return t;
}

/* The planes that one call of the kernel has weights for. */
static size_t weighted_planes(const depthwise_plan *p) {
    return BT_SIZED(p->paired, false) ? p->conv.y.kernel : p->planes;
}

static void pad_columns(const depthwise_plan *p, size_t lanes, char *out) {
    if (lanes)
        p->kernel->stack(&(bt_stack_args){.padding = p->padding, .pieces = 1, .length = lanes, .out = out});
}

/* Returns the plane, which is `plane` unless the input has it already. */
static char *stack_plane(const bt_step *step, const bt_worker *worker, const task *t, ptrdiff_t top,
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
        if (y < BT_SIZED(t->bottom, conv->y.in))
            args.rows[i] =
                bt_at(worker, &step->views[CONV_X], (ptrdiff_t)(pixel * conv->in_pitch + t->channel));
    }
    if (BT_SIZED(t->in_place && args.rows[0], false)) return (char *)args.rows[0];
    p->kernel->stack(&args);
    return plane;
}

/* In stretches, over each of which every place in a lane is either padding or not. */
static void stack_sideways(const bt_step *step, const bt_worker *worker, const task *t, size_t y,
                           char *plane) {
    const depthwise_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    size_t dilation = conv->x.dilation, width = y < conv->y.in ? conv->x.in : 0;
    size_t total = (t->width - 1) * conv->x.stride + (p->columns - 1) * p->group * dilation + p->fold;
    for (size_t done = 0, count; done < total; done += count) {
        bt_stack_args args = {
            .padding = p->padding, .pitch = conv->in_pitch, .out = plane + done * t->channels * p->lane};
        count = total - done;
        for (size_t i = 0; i < p->group; i++) {
            ptrdiff_t x = bt_origin(&conv->x, t->x) + (ptrdiff_t)(done + i * dilation);
            bt_span span = bt_inside(x, count, width);
            count = span.before ? span.before : span.count ? span.count : count;
            size_t pixel = (t->image * conv->y.in + y) * conv->x.in + (size_t)x;
            if (!span.before && span.count)
                args.rows[i] =
                    bt_at(worker, &step->views[CONV_X], (ptrdiff_t)(pixel * conv->in_pitch + t->channel));
        }
        args.pieces = t->channels == conv->in_pitch ? 1 : count;
        args.length = count / args.pieces * t->channels;
        p->kernel->stack(&args);
    }
}

#ifdef BT_FIRMWARE
#define run_pair(...) ((void)0)
#else
/* Two rows of outputs, `below` pixels apart; or the first alone, if that is 0. */
static void run_pair(const bt_step *step, const bt_worker *worker, const bt_depthwise_args *args,
                     conv_patch patch, size_t width, size_t below) {
    const depthwise_plan *p = step->plan;
    p->kernel->run_pair(args);
    float *scratch = (float *)(worker->scratch + p->sums_bytes);
    if (below == args->below && below == patch.pixels) { /* they are one run of pixels */
        patch.pixels *= 2;
        below = 0;
    }
    bt_conv_epilogue(step, worker, patch, args->sums, width, scratch);
    patch.pixel += below;
    if (below)
        bt_conv_epilogue(step, worker, patch, (int32_t *)args->sums + args->below * width, width, scratch);
}
#endif

static void slide_down(const bt_step *step, bt_worker *worker, task t) {
    const depthwise_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    char *sums = worker->scratch, *scratch = sums + p->sums_bytes, *ring[2 * BT_MAX_PLANES];
    for (size_t q = 0, column = t.channels * p->lane; q < p->planes; q++) {
        ring[q] = ring[p->planes + q] = scratch + p->epilogue_bytes + q * p->plane_bytes;
        pad_columns(p, t.columns.before * t.channels, ring[q]);
        pad_columns(p, t.columns.after * t.channels, ring[q] + (t.columns.before + t.columns.count) * column);
    }

    bt_epilogue target;
    size_t channels = BT_SIZED(p->fold, 1u) * t.channels;
    bool fused =
        conv_is_fused(conv, p->kernel->fused_multiple, channels) && !step->views[CONV_RESIDUAL].tensor;
    bt_depthwise_args args = {.plane_count = p->planes,
                              .columns = p->columns,
                              .stride = conv->x.stride,
                              .dilation = conv->x.dilation * (BT_SIZED(p->sideways, false) ? p->group : 1),
                              .pixels = t.width,
                              .channels = t.channels,
                              .weights_pitch = p->weights_pitch,
                              .start = conv->start + t.channel,
                              .sums = sums,
                              .epilogue = fused ? &target : NULL};
#ifndef BT_FIRMWARE
    args.below = bt_round_up(t.width, p->kernel->pixels);
#endif
    conv_patch patch = {.pixels = t.width, .channel = t.channel, .channels = channels};
    size_t skipped = t.channel * (BT_SIZED(p->kernel->blocked, false) ? weighted_planes(p) * p->columns : 1);
    size_t first = 0, kept = 0, phase = 0, width = bt_round_up(t.channels, p->kernel->lanes);
    for (size_t y = t.y; y < t.end; y += p->spacing) {
        for (size_t q = kept; !phase && t.columns.count && q < p->planes; q++) {
            ptrdiff_t top = bt_origin(&conv->y, y) + (ptrdiff_t)(q * p->group * conv->y.dilation);
            if (BT_SIZED(p->sideways, false))
                stack_sideways(step, worker, &t, (size_t)top, ring[0]);
            else if (BT_SIZED(t.in_place, false)) /* only padding is stacked, and so always in one place */
                ring[(first + q) % p->planes] = ring[(first + q) % p->planes + p->planes] =
                    stack_plane(step, worker, &t, top, scratch + p->epilogue_bytes);
            else
                stack_plane(step, worker, &t, top, ring[first + q]);
        }
        patch.pixel = (t.image * conv->y.out + y) * conv->x.out + t.x;
        if (BT_SIZED(fused, true)) target = bt_conv_target(step, worker, patch);
        args.planes = (const char *const *)ring + first;
        args.weights = p->weights + (phase * p->planes * p->columns * p->weights_pitch + skipped) * p->lane;
        if (BT_SIZED(p->paired, false)) {
            y += p->spacing;
            phase++;
            run_pair(step, worker, &args, patch, width, y < t.end ? p->spacing * conv->x.out : 0);
        } else {
            p->kernel->run(&args);
            if (!args.epilogue) bt_conv_epilogue(step, worker, patch, sums, width, (float *)scratch);
        }
        if (++phase < p->phases) continue;
        phase = 0;
        kept = p->kept;
        first = first >= kept ? first - kept : first + p->planes - kept;
    }
}

#ifndef BT_FIRMWARE
/* A plane of float32 is a plain copy, which only the ends of a row need, for their padding. */
static void run_task(const bt_step *step, bt_worker *worker, task t) {
    enum { TILE = 8 }; /* pixels: a multiple of every kernel's */
    const depthwise_plan *p = step->plan;
    const bt_axis *x = &p->conv.x;
    size_t cuts[] = {t.x, t.x, t.x, t.x + t.width};
    if (p->kernel->input == BT_FLOAT32 && t.channels == p->conv.in_pitch &&
        t.channels % p->kernel->lanes == 0) {
        size_t first = bt_round_up(bt_divide_up(t.columns.before, x->stride), TILE);
        size_t padded = first + bt_divide_up(t.columns.after, x->stride);
        if (padded + TILE <= t.width) {
            cuts[1] += first;
            cuts[2] += first + (t.width - padded) / TILE * TILE;
        }
    }
    for (size_t i = 0; i < 3; i++) {
        t.x = cuts[i];
        t.in_place = i == 1;
        if (t.x == cuts[i + 1]) continue;
        place_task(p, &t, cuts[i + 1] - t.x);
        slide_down(step, worker, t);
    }
}
#endif

static void run_conv_depthwise(const bt_step *step, bt_worker *worker, size_t index) {
    BT_SIZED(run_task, slide_down)(step, worker, task_of(step->plan, index));
}

#ifndef BT_FIRMWARE
static void run_depthwise_rows(const bt_step *step, bt_worker *worker, size_t first, size_t end) {
    const depthwise_plan *p = step->plan;
    ptrdiff_t bottom = bt_origin(&p->conv.y, end - 1) + (ptrdiff_t)step->window.reach;
    task t = {.end = end, .bottom = bottom < 0 ? 0 : bt_min((size_t)bottom, p->conv.y.in)};
    for (t.y = first; t.y < bt_min(first + p->spacing, end); t.y++)
        for (t.x = 0; t.x < p->conv.x.out; t.x += p->width)
            for (t.channel = 0; t.channel < p->conv.groups; t.channel += p->channels) {
                place_task(p, &t, p->width);
                run_task(step, worker, t);
            }
}
#endif

static void choose_phases(depthwise_plan *p) {
    const bt_axis *y = &p->conv.y;
    p->group = bt_group_of(p->kernel);
    p->lane = p->group * bt_bytes_of(p->kernel->weights);
    p->planes = bt_divide_up(y->kernel, p->group);
    p->spacing = y->stride == 1 ? bt_min(y->dilation, y->out) : 1;
    p->phases = 1;
    p->sideways = BT_SIZED(y->kernel == 1 && p->group > 1 && p->columns > 1, false);
    if (BT_SIZED(p->sideways, false)) p->columns = bt_divide_up(p->columns, p->group);
    if (BT_SIZED(p->sideways, false) || (y->stride > 1 && y->dilation > 1)) return;
    p->paired = BT_SIZED(p->kernel->run_pair && y->stride == 1 && y->kernel % 2 && y->kernel > 1, false);
    p->phases += (p->planes * p->group - y->kernel) / y->stride;
    size_t advance = p->phases * y->stride;
    if (advance % p->group == 0 && advance / p->group < p->planes) p->kept = p->planes - advance / p->group;
}

enum { NO_TERM = -1 };

/* One place in the lanes of a tap holds a term of the window, less another. */
typedef struct {
    ptrdiff_t term, less;
} lane_place;

static lane_place place_of(const depthwise_plan *p, size_t phase, size_t plane, size_t column, size_t place) {
    const conv_plan *conv = &p->conv;
    size_t last = conv->y.kernel - 1, row = plane * p->group + place - phase * conv->y.stride,
           less = SIZE_MAX;
    if (p->sideways) {
        size_t term = column * p->group + place;
        return (lane_place){term < conv->weights.terms ? (ptrdiff_t)term : NO_TERM, NO_TERM};
    }
    if (p->paired) { /* in the order of run_pair */
        bool second = plane < p->planes;
        row = !plane ? last * !place : second ? 2 * plane + place - 1 : 2 * (plane - p->planes) + place;
        if (plane && row == (second ? last - 1 : 1)) less = second ? last : 0;
    }
    return (lane_place){row <= last ? (ptrdiff_t)(row * p->columns + column) : NO_TERM,
                        less <= last ? (ptrdiff_t)(less * p->columns + column) : NO_TERM};
}

static void pack_place(const depthwise_plan *p, lane_place from, size_t block_bytes, char *out) {
    const conv_weights *w = &p->conv.weights;
    size_t lanes = p->kernel->lanes;
    for (size_t c = 0, source = 0, lane = 0; from.term != NO_TERM && c < p->fold * w->channels; c++) {
        int16_t *weight = (int16_t *)(out + lane * p->lane), less;
        bt_read_weights(w, source, (size_t)from.term, 1, p->kernel->weights, weight);
        if (from.less != NO_TERM) {
            bt_read_weights(w, source, (size_t)from.less, 1, BT_INT16, &less);
            *weight = (int16_t)(*weight - less);
        }
        if (++source == w->channels) source = 0;
        if (++lane == lanes) lane = 0, out += block_bytes;
    }
}

/* For each phase, as the kernel declares. */
static bt_status pack_depthwise(bt_model *model, depthwise_plan *p) {
    const conv_plan *conv = &p->conv;
    const bt_depthwise *kernel = p->kernel;
    size_t phases = BT_SIZED(p->paired, false) ? 1 : p->phases, taps = weighted_planes(p) * p->columns;
    p->weights_pitch = bt_round_up(conv->groups, kernel->lanes);
    uint64_t bytes = (uint64_t)phases * taps * p->weights_pitch * p->lane;
    conv_layout layout = {.kernel = kernel,
                          .sizes = {conv->y.kernel, phases * taps, conv->y.stride, p->fold}};
    bool fresh;
    if (!(p->weights = bt_packed_weights(model, &conv->weights, layout, bytes, &fresh)))
        return bt_out_of_memory();
    size_t vector = kernel->lanes * p->lane, row = p->weights_pitch * p->lane;
    for (size_t phase = 0; fresh && phase < phases; phase++)
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t place = 0; place < p->group; place++)
                pack_place(p, place_of(p, phase, tap / p->columns, tap % p->columns, place),
                           kernel->blocked ? taps * vector : vector,
                           p->weights + phase * taps * row + tap * (kernel->blocked ? vector : row) +
                               place * p->lane / p->group);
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
    size_t pixels = BT_SIZED(bt_round_up(p->width, kernel->pixels) << p->paired, p->width);
    p->sums_bytes = pixels * bt_round_up(p->channels, BT_MAX_LANES) * sizeof(int32_t);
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
    step->multiplies =
        BT_SIZED((uint64_t)conv->batch * conv->y.out * bt_round_up(p.conv.x.out, p.kernel->pixels) *
                     p.weights_pitch * (p.planes * p.group - p.paired) * p.columns,
                 0);
    step->run = run_conv_depthwise;
    bt_offer_rows(step, &conv->y, run_depthwise_rows);
    bt_name_kernel(step, "depthwise", p.kernel->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}
