/* Recur: an RNN, a GRU or an LSTM over whole sequences.
 *
 * A task takes some sequences from end to end. The inputs of several steps meet their weights together, so
 * only the state's product is left for each step. */
#include "recur.h"

#include <math.h>

enum {
    RECUR_OUT,
    RECUR_X,
    RECUR_WEIGHTS,
    RECUR_FEEDBACK,
    RECUR_BIAS,
    RECUR_FUNCTIONS,
    RECUR_COEFFICIENTS,
    RECUR_SCALES,
    RECUR_HIDDEN,
    RECUR_MEMORY,
    RECUR_PEEPHOLES,
    RECUR_LENGTHS,
    RECUR_VIEWS
};

enum {
    MAX_TERMS = 1 << 16,
    /* A step this narrow mostly waits for its own results, so a task takes both directions by turns. */
    NARROW = 32,
};

typedef struct {
    bool backward;
    recur_product input, state, reset_state; /* the last has the third gate, if the reset comes first */
    bt_gate gates[3];
    bt_cell_args cell;
} direction;

typedef struct {
    direction directions[2];
    size_t together;    /* directions in a task */
    size_t rows, chunk; /* the sequences of a task, and the steps that it reads at a time */
    size_t width, columns;
    size_t sequence;   /* the output's rows before the last states */
    size_t own_floats; /* of scratch, for each direction */
} recur_plan;

/* One direction's part of a task. */
typedef struct {
    const direction *d;
    size_t index, row, rows; /* of the direction, and the sequences */
    size_t step, steps;      /* of the chunk */
    float *sums, *feedback, *hidden, *memory, *x;
    char *scratch;
} pass;

/* Between a view of (steps, batch, ..., width) and floats of [step][row][pitch]. */
static void transfer(const bt_worker *worker, const bt_view *v, bool stores, ptrdiff_t offset, size_t steps,
                     size_t rows, float *floats, size_t pitch) {
    bool by_step = steps < rows;
    size_t across = by_step ? rows * pitch : pitch, down = by_step ? pitch : rows * pitch;
    for (size_t i = 0; i < (by_step ? steps : rows); i++) {
        bt_block block = bt_block_at(worker, v, offset + bt_along(v, !by_step, i), by_step ? rows : steps,
                                     v->strides[by_step], v->shape[v->rank - 1], v->strides[v->rank - 1]);
        if (stores)
            bt_kernel(worker->kernels, store)(&block, floats + i * across, down);
        else
            bt_kernel(worker->kernels, load)(&block, floats + i * across, down);
    }
}

static void store_outputs(const bt_step *step, const bt_worker *worker, const pass *s, size_t first,
                          size_t steps, float *floats, size_t pitch) {
    const bt_view *out = &step->views[RECUR_OUT];
    ptrdiff_t offset = bt_along(out, 0, first) + bt_along(out, 1, s->row) + bt_along(out, 2, s->index);
    transfer(worker, out, true, offset, steps, s->rows, floats, pitch);
}

static void load_state(const bt_worker *worker, const bt_view *v, const pass *s, float *state, size_t width) {
    memset(state, 0, s->rows * width * sizeof *state);
    if (!v->tensor) return;
    bt_block block = bt_block_at(worker, v, bt_along(v, 0, s->row) + bt_along(v, 1, s->index), s->rows,
                                 v->strides[0], v->shape[2], v->strides[2]);
    bt_kernel(worker->kernels, load)(&block, state, width);
}

static int64_t length_of(const bt_step *step, const bt_worker *worker, size_t row) {
    const bt_view *lengths = &step->views[RECUR_LENGTHS];
    const void *at = bt_at(worker, lengths, bt_along(lengths, 0, row));
    return lengths->dtype == BT_INT32 ? *(const int32_t *)at : *(const int64_t *)at;
}

static bt_status check_recur_lengths(const bt_step *step, const bt_worker *worker) {
    const size_t *shape = step->views[RECUR_X].shape;
    for (size_t row = 0; row < shape[1]; row++)
        if ((uint64_t)length_of(step, worker, row) > shape[0])
            return bt_fail(BT_ERROR_INDEX,
                           "layer %.200s: a sequence has the length %lld. Give one from 0 to %zu.",
                           step->name, (long long)length_of(step, worker, row), shape[0]);
    return BT_OK;
}

/* A sequence that has ended keeps its state, and gives zeros. */
static void step_each(const bt_step *step, const bt_worker *worker, const pass *s, size_t at,
                      bt_cell_args a) {
    const recur_plan *p = step->plan;
    a.rows = 1;
    for (size_t r = 0; r < s->rows; r++) {
        if ((uint64_t)length_of(step, worker, s->row + r) > s->step + at)
            bt_kernel(worker->kernels, cell)(&a);
        else
            memset(a.inputs, 0, p->width * sizeof(float));
        a.inputs += p->columns;
        a.feedback += p->columns;
        a.hidden += p->width;
        a.memory += p->width;
    }
}

static bool is_bounded(const bt_step *step) {
    return BT_USES(BOUNDED_CELLS) && step->parameters[0] == BT_LSTM_BOUNDED;
}

static void bound_memory(const bt_step *step, float *memory, size_t count) {
    float high;
    memcpy(&high, &step->parameters[2], sizeof high);
    for (size_t i = 0; i < count; i++) {
        float raised = memory[i] < -high ? -high : memory[i];
        memory[i] = high < raised ? high : raised;
    }
}

static void advance(const bt_step *step, const bt_worker *worker, const pass *s, size_t count) {
    const recur_plan *p = step->plan;
    const direction *d = s->d;
    const bt_kernels *kernels = worker->kernels;
    size_t at = d->backward ? s->steps - 1 - count : count;
    bt_cell_args a = d->cell;
    a.rows = s->rows;
    a.inputs = s->sums + at * s->rows * p->columns;
    a.feedback = s->feedback;
    a.hidden = s->hidden;
    a.memory = s->memory;
    bool backwards = p->width > NARROW && count % 2;
    bt_recur_product(kernels, &d->state, s->hidden, s->rows, s->feedback, p->columns, backwards, s->scratch);
    if (a.cell == BT_GRU_RESET_FIRST) {
        a.resets = true;
        bt_kernel(kernels, cell)(&a);
        a.resets = false;
        bt_recur_product(kernels, &d->reset_state, s->memory, s->rows, s->feedback + 2 * p->width, p->columns,
                         backwards, s->scratch);
    }
    if (step->views[RECUR_LENGTHS].tensor)
        step_each(step, worker, s, at, a);
    else
        bt_kernel(kernels, cell)(&a);
    if (is_bounded(step)) bound_memory(step, s->memory, s->rows * p->width);
}

static pass begin(const bt_step *step, const bt_worker *worker, size_t index, size_t row) {
    const recur_plan *p = step->plan;
    pass s = {.d = &p->directions[index],
              .index = index,
              .row = row,
              .rows = bt_min(p->rows, step->views[RECUR_X].shape[1] - row),
              .sums = (float *)worker->scratch + index % p->together * p->own_floats};
    s.feedback = s.sums + p->chunk * p->rows * p->columns;
    s.hidden = s.feedback + p->rows * p->columns;
    s.memory = s.hidden + p->rows * p->width;
    s.x = (float *)worker->scratch + p->together * p->own_floats;
    s.scratch = (char *)(s.x + p->chunk * p->rows * s.d->input.pitch);
    load_state(worker, &step->views[RECUR_HIDDEN], &s, s.hidden, p->width);
    load_state(worker, &step->views[RECUR_MEMORY], &s, s.memory, p->width);
    return s;
}

static void store_final_state(const bt_step *step, const bt_worker *worker, const pass *s) {
    const recur_plan *p = step->plan;
    for (size_t r = 0; step->views[RECUR_LENGTHS].tensor && r < s->rows; r++)
        if (!length_of(step, worker, s->row + r)) {
            memset(s->hidden + r * p->width, 0, p->width * sizeof(float));
            memset(s->memory + r * p->width, 0, p->width * sizeof(float));
        }
    store_outputs(step, worker, s, p->sequence, 1, s->hidden, p->width);
    if (s->d->cell.cell >= BT_LSTM) store_outputs(step, worker, s, p->sequence + 1, 1, s->memory, p->width);
}

static void run_recur(const bt_step *step, bt_worker *worker, size_t task) {
    const recur_plan *p = step->plan;
    const bt_view *x = &step->views[RECUR_X];
    size_t apart = step->views[RECUR_OUT].shape[2] / p->together, total = x->shape[0];
    pass passes[2], *end = passes + p->together;
    for (size_t i = 0; i < p->together; i++)
        passes[i] = begin(step, worker, task % apart + i, task / apart * p->rows);
    for (size_t done = 0; done < total; done += p->chunk) {
        size_t steps = bt_min(p->chunk, total - done);
        for (pass *s = passes; s != end; s++) {
            const recur_product *input = &s->d->input;
            s->step = s->d->backward ? total - done - steps : done;
            s->steps = steps;
            transfer(worker, x, false, bt_along(x, 0, s->step) + bt_along(x, 1, s->row), steps, s->rows, s->x,
                     input->pitch);
            bt_recur_product(worker->kernels, input, s->x, steps * s->rows, s->sums, p->columns, false,
                             s->scratch);
        }
        for (size_t count = 0; count < steps; count++)
            for (pass *s = passes; s != end; s++) advance(step, worker, s, count);
        for (pass *s = passes; p->sequence && s != end; s++)
            store_outputs(step, worker, s, s->step, steps, s->sums, p->columns);
    }
    for (pass *s = passes; s != end; s++) store_final_state(step, worker, s);
}

/* ---- Planning ---- */

static bool has_shape(const bt_view *v, size_t a, size_t b, size_t c) {
    return v->rank == 3 && v->shape[0] == a && v->shape[1] == b && v->shape[2] == c;
}

static bool holds(const bt_view *v, bt_dtype dtype, size_t a, size_t b, size_t c) {
    return has_shape(v, a, b, c) && bt_is_constant(v, dtype, v->count);
}

static bt_status check_recur_operands(const bt_step *step, size_t gates) {
    const bt_view *v = step->views;
    const size_t *out = v[RECUR_OUT].shape, *x = v[RECUR_X].shape, ways = out[2], units = out[3],
                 states = gates == 4 ? 2 : 1;
    BT_REQUIRE(step,
               v[RECUR_OUT].rank == 4 && v[RECUR_X].rank == 3 &&
                   (out[0] == states || out[0] == x[0] + states) && out[1] == x[1] &&
                   ways <= (step->parameters[1] ? 1u : 2u),
               "wrong shapes");
    BT_REQUIRE(step, x[2] <= MAX_TERMS && units <= MAX_TERMS, "bad size");
    bt_dtype dtype = v[RECUR_SCALES].tensor ? BT_INT8 : BT_FLOAT32;
    BT_REQUIRE(step,
               holds(&v[RECUR_WEIGHTS], dtype, ways, gates * units, x[2]) &&
                   holds(&v[RECUR_FEEDBACK], dtype, ways, gates * units, units) &&
                   holds(&v[RECUR_BIAS], BT_FLOAT32, ways, 2, gates * units) &&
                   holds(&v[RECUR_FUNCTIONS], BT_INT32, ways, 3, 1) &&
                   holds(&v[RECUR_COEFFICIENTS], BT_FLOAT32, ways, 3, 2) &&
                   (!v[RECUR_SCALES].tensor || holds(&v[RECUR_SCALES], BT_FLOAT32, ways, 2, gates * units)) &&
                   (!v[RECUR_PEEPHOLES].tensor ||
                    (gates == 4 && holds(&v[RECUR_PEEPHOLES], BT_FLOAT32, ways, 3, units))),
               "bad constants");
    BT_REQUIRE(
        step,
        (!v[RECUR_HIDDEN].tensor || has_shape(&v[RECUR_HIDDEN], x[1], ways, units)) &&
            (!v[RECUR_MEMORY].tensor || (gates == 4 && has_shape(&v[RECUR_MEMORY], x[1], ways, units))),
        "bad initial state");
    BT_REQUIRE(step,
               !v[RECUR_LENGTHS].tensor ||
                   ((v[RECUR_LENGTHS].dtype == BT_INT32 || v[RECUR_LENGTHS].dtype == BT_INT64) &&
                    v[RECUR_LENGTHS].rank == 1 && v[RECUR_LENGTHS].count == x[1]),
               "bad lengths");
    return BT_OK;
}

/* Where element (i, j, k) of a constant is. */
static const char *place(const bt_view *v, size_t i, size_t j, size_t k) {
    return v->tensor ? (const char *)bt_constant(v) + ((i * v->shape[1] + j) * v->shape[2] + k) * v->element
                     : NULL;
}

static bt_status plan_product(const bt_step *step, bt_model *model, size_t way, size_t view, size_t first,
                              size_t gates, recur_product *product) {
    const bt_view *v = step->views;
    size_t units = v[RECUR_OUT].shape[3];
    recur_source source = {.weights = place(&v[view], way, first * units, 0),
                           .bias = place(&v[RECUR_BIAS], way, view == RECUR_FEEDBACK, first * units),
                           .scales = place(&v[RECUR_SCALES], way, view == RECUR_FEEDBACK, first * units),
                           .gates = gates,
                           .units = units,
                           .terms = v[view].shape[2]};
    return bt_plan_recur_product(model, &source, product);
}

static bt_status plan_direction(const bt_step *step, bt_model *model, size_t way, size_t gates,
                                direction *d) {
    const bt_view *v = step->views;
    bt_cell cell = (bt_cell)step->parameters[0];
    float clip;
    memcpy(&clip, &step->parameters[2], sizeof clip);
    BT_REQUIRE(step, clip > 0, "bad clamp");
    if (is_bounded(step)) cell = BT_LSTM, clip = INFINITY; /* to the kernel, it is a plain one */
    bool usual = (cell == BT_GRU || cell == BT_LSTM) && !v[RECUR_PEEPHOLES].tensor && clip == INFINITY;
    for (size_t i = 0; i < 3; i++) {
        uint32_t function;
        float pair[2];
        memcpy(&function, place(&v[RECUR_FUNCTIONS], way, i, 0), sizeof function);
        memcpy(pair, place(&v[RECUR_COEFFICIENTS], way, i, 0), sizeof pair);
        BT_REQUIRE_KNOWN(step, function < BT_GATE_FUNCTIONS, "function");
        d->gates[i] = (bt_gate){.function = (bt_gate_function)function,
                                .alpha = pair[0],
                                .beta = pair[1],
                                .clip = i < 2 ? clip : INFINITY};
        usual &= function == (i ? BT_GATE_TANH : BT_GATE_SIGMOID);
    }
    d->backward = way || step->parameters[1];
    d->cell = (bt_cell_args){.cell = cell,
                             .gates = usual ? NULL : d->gates,
                             .width = bt_round_up(v[RECUR_OUT].shape[3], BT_MAX_LANES)};
    if (v[RECUR_PEEPHOLES].tensor) {
        d->cell.peepholes =
            bt_padded_gates(model, place(&v[RECUR_PEEPHOLES], way, 0, 0), 3, v[RECUR_OUT].shape[3]);
        if (!d->cell.peepholes) return bt_out_of_memory();
    }
    BT_TRY(plan_product(step, model, way, RECUR_WEIGHTS, 0, gates, &d->input));
    if (cell != BT_GRU_RESET_FIRST)
        return plan_product(step, model, way, RECUR_FEEDBACK, 0, gates, &d->state);
    BT_TRY(plan_product(step, model, way, RECUR_FEEDBACK, 0, 2, &d->state));
    return plan_product(step, model, way, RECUR_FEEDBACK, 2, 1, &d->reset_state);
}

static bt_status prepare_recur(bt_step *step, bt_model *model) {
    const bt_view *v = step->views;
    const size_t *x = v[RECUR_X].shape, *out = v[RECUR_OUT].shape;
    uint32_t cell = step->parameters[0];
    BT_REQUIRE_KNOWN(step, cell < BT_CELLS, "cell");
    BT_REQUIRE_KNOWN(step, step->parameters[1] <= 1, "parameter");
    size_t gates = cell == BT_RNN ? 1 : cell < BT_LSTM ? 3 : 4;
    BT_TRY(check_recur_operands(step, gates));
    recur_plan *p = step->plan = bt_model_allocate(model, 1, sizeof *p);
    if (!p) return bt_out_of_memory();
    for (size_t way = 0; way < out[2]; way++)
        BT_TRY(plan_direction(step, model, way, gates, &p->directions[way]));

    const direction *d = p->directions;
    p->width = d->cell.width;
    p->columns = gates * p->width;
    p->together = p->width <= NARROW ? out[2] : 1;
    p->rows = bt_even_part(x[1], RECUR_ROWS);
    p->chunk = bt_even_part(x[0], RECUR_ROWS / p->rows);
    p->sequence = out[0] - (gates == 4 ? 2 : 1);
    size_t read = p->chunk * p->rows;
    p->own_floats = (read + p->rows) * p->columns + 2 * p->rows * p->width;
    step->scratch_bytes =
        (p->together * p->own_floats + read * d->input.pitch) * sizeof(float) +
        bt_max(recur_scratch_bytes(&d->input, read), recur_scratch_bytes(&d->state, p->rows));
    step->check = v[RECUR_LENGTHS].tensor ? check_recur_lengths : NULL;
    step->run = run_recur;
    step->tasks = out[2] / p->together * bt_divide_up(x[1], p->rows);
    step->macs = (uint64_t)x[0] * x[1] * (v[RECUR_WEIGHTS].count + v[RECUR_FEEDBACK].count);
    step->multiplies = (uint64_t)x[0] * x[1] * out[2] * p->columns * (x[2] + out[3]);
    bt_name_kernel(step, "recur", d->input.gemm->name);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_recur_operator = {
    .name = "recur",
    .prepare = prepare_recur,
    .min_views = RECUR_VIEWS,
    .max_views = RECUR_VIEWS,
    .optional =
        1 << RECUR_SCALES | 1 << RECUR_HIDDEN | 1 << RECUR_MEMORY | 1 << RECUR_PEEPHOLES | 1 << RECUR_LENGTHS,
    .repacked =
        1 << RECUR_WEIGHTS | 1 << RECUR_FEEDBACK | 1 << RECUR_BIAS | 1 << RECUR_SCALES | 1 << RECUR_PEEPHOLES,
};
