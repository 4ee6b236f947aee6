#include "chain.h"

#include "view.h"

enum {
    MOST_STEPS = 6,
    BAND_BYTES = 192 << 10, /* of all the rows that a thread holds, to stay in L2 beside the weights */
    MOST_BAND_BYTES = 4 << 20,
    FEWEST_ROWS = 4,
    MOST_ROWS = 32,
    CACHED_BYTES = 512 << 10, /* of tensors between the steps, past which one thread gains too */
    SLOTS = 4,                /* of spare memory */
    OUTPUT_COST = 32,         /* in multiply-adds */
};

typedef struct {
    size_t first, end;
} row_range;

struct bt_chain {
    const bt_step *steps;
    size_t count, rows; /* the most rows of the output in a band */
    uint64_t inner_bytes;
    /* In scratch, after what the steps use: the rows held, a table of tensors, and each step's rows. */
    size_t held_at, table_at, rows_at[MOST_STEPS], scratch_bytes;
    size_t slot; /* that holds the output, counting from 1; or 0 if it stays where it is */
};

static size_t height_of(const bt_step *step) { return step->views[0].shape[1]; }
static size_t row_bytes(const bt_step *step) { return step->views[0].tensor->bytes / height_of(step); }
static const bt_step *last_of(const bt_chain *chain) { return chain->steps + chain->count - 1; }

/* The most rows of its input that so many of its output read. */
static size_t reach_of(const bt_step *step, size_t rows) {
    return bt_min((rows - 1) * step->window.stride + step->window.reach, step->views[1].shape[1]);
}

/* ---- Running ---- */

static row_range rows_read(const bt_step *step, row_range out) {
    const bt_window_rows *w = &step->window;
    size_t first = out.first * w->stride, end = (out.end - 1) * w->stride + w->reach;
    size_t height = step->views[1].shape[1];
    return (row_range){bt_min(first - bt_min(first, w->before), height),
                       bt_min(end - bt_min(end, w->before), height)};
}

static size_t bands_for(const bt_chain *chain, size_t threads) {
    size_t height = height_of(last_of(chain));
    return threads * bt_divide_up(height, threads * chain->rows);
}

/* Kernels do rows in pairs, so bands are even unless that would leave the threads with unequal shares. */
static size_t band_start(size_t height, size_t bands, size_t threads, size_t band) {
    size_t row = (size_t)((uint64_t)height * band / bands);
    return band == bands || bands == threads ? row : row & ~(size_t)1;
}

static void run_band(const bt_step *whole, bt_worker *worker, size_t band) {
    const bt_chain *chain = whole->chain;
    const bt_step *steps = chain->steps;
    size_t last = chain->count - 1, height = height_of(&steps[last]);
    row_range made[MOST_STEPS], *held = (row_range *)(worker->scratch + chain->held_at);
    made[last] = (row_range){band_start(height, whole->tasks, worker->threads, band),
                             band_start(height, whole->tasks, worker->threads, band + 1)};
    if (!worker->prepared) memset(held, 0, last * sizeof *held);
    worker->prepared = 1;

    char **data = (char **)(worker->scratch + chain->table_at);
    for (const bt_step *step = steps; step <= steps + last; step++)
        for (const bt_view *view = step->views; view < step->views + step->view_count; view++)
            data[view->index] = worker->data[view->index];

    /* The rows that this thread's previous band shares with this one move to the front. */
    for (size_t i = last; i--;) {
        made[i] = (row_range){0, 0};
        if (made[i + 1].first == made[i + 1].end) continue;
        row_range needed = made[i] = rows_read(&steps[i + 1], made[i + 1]);
        char *rows = worker->scratch + chain->rows_at[i];
        size_t bytes = row_bytes(&steps[i]);
        if (held[i].first <= needed.first && needed.first < held[i].end) {
            made[i].first = bt_min(held[i].end, needed.end);
            memmove(rows, rows + (needed.first - held[i].first) * bytes,
                    (made[i].first - needed.first) * bytes);
        }
        held[i] = needed;
        data[steps[i].views[0].index] = (char *)((uintptr_t)rows - needed.first * bytes);
    }

    bt_worker inner = *worker;
    inner.data = data;
    for (size_t i = 0; i <= last; i++)
        if (made[i].first < made[i].end) steps[i].run_rows(&steps[i], &inner, made[i].first, made[i].end);
}

/* Each thread makes the rows that it shares with its neighbours again, and the shares may be uneven. Up to a
 * point, that costs less than passing rows between the cores. */
static bool pays(const bt_chain *chain, size_t threads) {
    if (threads == 1) return chain->inner_bytes > CACHED_BYTES;
    size_t rows = bt_divide_up(height_of(last_of(chain)), threads);
    double all = 0, share = 0;
    for (size_t i = chain->count; i--;) {
        const bt_step *step = &chain->steps[i];
        double cost = (double)step->macs + OUTPUT_COST * (double)step->views[0].count;
        all += cost;
        share += cost * (double)rows / (double)height_of(step);
        rows = reach_of(step, rows);
    }
    return share * (double)threads <= 1.25 * all;
}

static const bt_chain *paying_chain(const bt_step *step, size_t threads) {
    return step->chain && pays(step->chain, threads) ? step->chain : NULL;
}

size_t bt_chain_from(const bt_step *step, size_t threads, bt_step *whole) {
    const bt_chain *chain = paying_chain(step, threads);
    if (!chain) return 0;
    *whole = *step;
    whole->run = run_band;
    whole->tasks = bands_for(chain, threads);
    for (size_t i = 1; i < chain->count; i++) whole->macs += step[i].macs;
    return chain->count;
}

/* ---- A runner's memory ---- */

/* Sets where each slot starts, and the last one ends. Returns the most scratch. */
static size_t lay_out_slots(const bt_model *model, size_t threads, uint64_t starts[SLOTS + 1]) {
    size_t scratch_bytes = 0, sizes[SLOTS + 1] = {0};
    for (const bt_step *step = model->steps; step < model->steps + model->step_count; step++) {
        const bt_chain *chain = paying_chain(step, threads);
        if (!chain) continue;
        scratch_bytes = bt_max(scratch_bytes, chain->scratch_bytes);
        sizes[chain->slot] = bt_max(sizes[chain->slot], last_of(chain)->views[0].tensor->bytes);
    }
    starts[0] = 0;
    for (size_t i = 1; i <= SLOTS; i++) starts[i] = starts[i - 1] + bt_round_up(sizes[i], BT_CACHE_LINE);
    return scratch_bytes;
}

bt_chain_needs bt_chains_need(const bt_model *model, size_t threads) {
    uint64_t starts[SLOTS + 1];
    size_t scratch_bytes = lay_out_slots(model, threads, starts);
    return (bt_chain_needs){scratch_bytes, starts[SLOTS]};
}

void bt_move_outputs(const bt_model *model, size_t threads, char *spare, char **data) {
    uint64_t starts[SLOTS + 1];
    lay_out_slots(model, threads, starts);
    for (const bt_step *step = model->steps; step < model->steps + model->step_count; step++) {
        const bt_chain *chain = paying_chain(step, threads);
        if (chain && chain->slot) data[last_of(chain)->views[0].index] = spare + starts[chain->slot - 1];
    }
}

/* ---- Finding them ---- */

static bool is_whole(const bt_view *view) { return view->count == view->tensor->count && bt_is_dense(view); }

/* Every band reads all of the weights, so those must be small beside the tensors. */
static bool can_join(const bt_step *step) {
    const bt_view *out = &step->views[0];
    if (!step->run_rows || out->shape[0] != 1 || height_of(step) < 2) return false;
    return step->macs / (out->shape[1] * out->shape[2]) <= 2 * ((uint64_t)out->count + step->views[1].count);
}

/* Whether the next step alone reads this one's output, and as it was written. */
static bool feeds_next(const bt_step *step) {
    const bt_view *out = &step->views[0], *in = &step[1].views[1];
    return can_join(step) && can_join(step + 1) && out->tensor == in->tensor &&
           out->tensor->space == BT_ARENA && out->tensor->uses == 2 && is_whole(out) && is_whole(in) &&
           bt_same_shape(out, in);
}

static bool shares_rows(const bt_step *step) { return step->window.reach > step->window.stride; }

/* The rows that bands share add up along a chain, so only one step past the first may have any. The chain
 * then ends at the smallest tensor that it can. */
static size_t length_from(const bt_step *first, size_t most) {
    size_t count = 1, smallest = 0;
    for (; count < most && feeds_next(first + count - 1); count++) {
        if (count == MOST_STEPS || (smallest && shares_rows(first + count)))
            return smallest ? smallest + 1 : count;
        if (shares_rows(first + count) ||
            (smallest && first[count].views[0].tensor->bytes <= first[smallest].views[0].tensor->bytes))
            smallest = count;
    }
    return count;
}

/* The bytes of the rows that a band holds, among which it gives each step's their place. */
static uint64_t hold_rows(const bt_step *steps, size_t count, size_t rows, size_t *places) {
    uint64_t bytes = 0;
    for (size_t i = count - 1; i--;) {
        rows = reach_of(&steps[i + 1], rows);
        places[i] = (size_t)bytes;
        bytes += bt_round_up(rows * row_bytes(&steps[i]), BT_CACHE_LINE);
    }
    return bytes;
}

static bool plan_bands(const bt_model *model, bt_chain *chain) {
    const bt_step *steps = chain->steps;
    size_t height = height_of(last_of(chain));
    size_t fewest = FEWEST_ROWS; /* a depthwise layer stacks the rows that bands share again for each */
    for (const bt_step *step = steps; step < steps + chain->count; step++)
        fewest = bt_max(fewest, 3 * (step->window.reach - 1) / step->window.stride);
    chain->rows = bt_min(bt_max(fewest, MOST_ROWS), height);
    while (chain->rows > fewest && hold_rows(steps, chain->count, chain->rows, chain->rows_at) > BAND_BYTES)
        chain->rows--;
    /* Making a band even can add a row. */
    uint64_t bytes = hold_rows(steps, chain->count, bt_min(chain->rows + 1, height), chain->rows_at);
    if (bytes > MOST_BAND_BYTES) return false;

    for (size_t i = 0; i < chain->count; i++)
        chain->held_at = bt_max(chain->held_at, bt_round_up(steps[i].scratch_bytes, BT_CACHE_LINE));
    chain->table_at = chain->held_at + MOST_STEPS * sizeof(row_range);
    size_t start = bt_round_up(chain->table_at + model->tensor_count * sizeof(char *), BT_CACHE_LINE);
    for (size_t i = 0; i + 1 < chain->count; i++) {
        chain->rows_at[i] += start;
        chain->inner_bytes += steps[i].views[0].tensor->bytes;
    }
    chain->scratch_bytes = start + (size_t)bytes;
    return true;
}

/* The arena was planned for steps that follow one another, so the output may lie where an earlier step's
 * operand does. */
static bool overwrites_operand(const bt_chain *chain) {
    const bt_tensor *out = last_of(chain)->views[0].tensor;
    for (size_t i = 0; i + 1 < chain->count; i++)
        for (size_t v = i ? 2 : 1; v < chain->steps[i].view_count; v++) {
            const bt_tensor *t = chain->steps[i].views[v].tensor;
            if (t && bt_overlap(t, out)) return true;
        }
    return false;
}

/* Takes a slot whose tensor no later step uses. False if there is none, or other steps write the output too.
 */
static bool place_output(bt_chain *chain, const bt_tensor *occupants[SLOTS]) {
    if (!overwrites_operand(chain)) return true;
    const bt_tensor *out = last_of(chain)->views[0].tensor;
    if (out->space != BT_ARENA || out->first_user != last_of(chain)) return false;
    for (size_t i = 0; i < SLOTS && !chain->slot; i++)
        if (!occupants[i] || occupants[i]->last_user < chain->steps) {
            occupants[i] = out;
            chain->slot = i + 1;
        }
    return chain->slot;
}

bt_status bt_find_chains(bt_model *model) {
    const bt_tensor *occupants[SLOTS] = {NULL};
    for (size_t i = 0; i < model->step_count; i++) {
        bt_step *first = &model->steps[i];
        bt_chain chain = {.steps = first, .count = length_from(first, model->step_count - i)};
        if (chain.count < 2 || !plan_bands(model, &chain) || !place_output(&chain, occupants)) continue;
        bt_chain *kept = bt_model_allocate(model, 1, sizeof chain);
        if (!kept) return bt_out_of_memory();
        *kept = chain;
        first->chain = kept;
        i += chain.count - 1;
    }
    return BT_OK;
}
