/* Map as one pass of the `formula` kernel. That takes runs of neighbouring elements, so an operand that has
 * none is first moved to scratch, in its own type. */
#include "map.h"

#ifndef BT_FIRMWARE

enum {
    TILE = 4096,
    LONG_ROW = 4 * BT_CHUNK, /* of which little is computed twice */
    MOST_VALUES = BT_MAX_MAP_INPUTS + BT_MAX_MAP_STEPS,
    /* Operands are numbered: the output, the inputs, and then a place to save each value. */
    MOST_OPERANDS = 1 + BT_MAX_MAP_INPUTS + MOST_VALUES,
    MOST_INSTRUCTIONS = 2 * BT_MAX_MAP_INPUTS + 4 * BT_MAX_MAP_STEPS + 2,
};

typedef struct {
    bt_cursor cursor;
    bool converted; /* by `load` or `store` */
    bool repeating; /* the same in every tile */
    size_t buffer;  /* its place in scratch */
} operand_plan;

typedef struct {
    bt_tiling tiling;
    bool by_rows; /* a run is a row of the tile, and not all of it */
    size_t inputs, saved;
    operand_plan operands[1 + BT_MAX_MAP_INPUTS];
    const bt_instruction *instructions;
} formula_plan;

static bt_view *view_of(const bt_step *step, size_t operand) {
    return &step->views[operand ? MAP_INPUTS - 1 + operand : MAP_OUT];
}

/* ---- Running ---- */

/* Between a view's tile and a dense buffer. */
static void stage(const bt_worker *worker, const bt_view *view, const bt_tile *tile, bool converted,
                  bool storing, char *buffer) {
    bt_block first = bt_tile_block(worker, view, tile);
    size_t area = tile->rows * tile->width;
    for (size_t layer = 0; converted && layer < tile->layers; layer++) {
        bt_block block = bt_layer(view, first, layer);
        if (storing)
            worker->kernels->store(&block, (float *)buffer + layer * area, tile->width);
        else
            worker->kernels->load(&block, (float *)buffer + layer * area, tile->width);
    }
    if (converted) return;
    const ptrdiff_t *own = bt_tile_strides(view), dense[] = {(ptrdiff_t)area, (ptrdiff_t)tile->width, 1};
    if (storing)
        bt_move_tile(worker, tile, view->element, first.data, own, buffer, dense);
    else
        bt_move_tile(worker, tile, view->element, buffer, dense, first.data, own);
}

/* One row or one value, and then as much of it again as an accumulator may read. */
static void repeat(const bt_worker *worker, const bt_view *view, const bt_tile *tile, bool periodic,
                   float *buffer) {
    bt_block row = bt_tile_block(worker, view, tile);
    row.rows = 1;
    row.width = periodic ? tile->width : BT_CHUNK;
    row.step = view->strides[view->rank - 1];
    worker->kernels->load(&row, buffer, row.width);
    for (size_t done = 0, count; periodic && done < BT_CHUNK; done += count) {
        count = bt_min(row.width + done, BT_CHUNK - done);
        memcpy(buffer + row.width + done, buffer, count * sizeof *buffer);
    }
}

static void run_formula(const bt_step *step, bt_worker *worker, size_t task) {
    const formula_plan *p = step->plan;
    bt_tile tile = bt_tile_of(view_of(step, 0), p->tiling, task);
    bool by_rows = p->by_rows && tile.width >= BT_CHUNK, staged_out = false;
    size_t run = by_rows ? tile.width : tile.layers * tile.rows * tile.width;
    bt_operand operands[MOST_OPERANDS];
    ptrdiff_t pitches[1 + BT_MAX_MAP_INPUTS], layer_pitches[1 + BT_MAX_MAP_INPUTS]; /* in bytes */
    for (size_t i = 0; i <= p->inputs; i++) {
        const operand_plan *o = &p->operands[i];
        const bt_view *view = view_of(step, i);
        const ptrdiff_t *strides = bt_tile_strides(view);
        char *data = worker->scratch + o->buffer;
        ptrdiff_t element = o->converted ? 4 : (ptrdiff_t)view->element;
        if (o->cursor == BT_FIXED || o->cursor == BT_PERIODIC) {
            if (!o->repeating || !worker->prepared)
                repeat(worker, view, &tile, o->cursor == BT_PERIODIC, (float *)data);
            pitches[i] = layer_pitches[i] = 0;
        } else if (!o->converted && run >= BT_CHUNK &&
                   (by_rows ? strides[2] == 1 : bt_is_flat(view, tile.layers, tile.rows, tile.width))) {
            data = bt_tile_block(worker, view, &tile).data;
            pitches[i] = strides[1] * element;
            layer_pitches[i] = strides[0] * element;
        } else {
            if (i) stage(worker, view, &tile, o->converted, false, data);
            staged_out |= !i;
            pitches[i] = (ptrdiff_t)tile.width * element;
            layer_pitches[i] = (ptrdiff_t)tile.rows * pitches[i];
        }
        operands[i] = (bt_operand){data, o->cursor, view->scale, view->zero_point};
    }
    worker->prepared = 1;
    for (size_t i = 0; i < p->saved; i++)
        operands[1 + p->inputs + i] = (bt_operand){.data = worker->scratch + i * BT_CHUNK * sizeof(float)};

    size_t rows = by_rows ? tile.rows : 1, runs = by_rows ? tile.layers * rows : 1;
    for (size_t done = 1, row = 1;; done++, row++) {
        worker->kernels->lanes->formula(p->instructions, operands, bt_max(run, BT_CHUNK), tile.width);
        if (done == runs) break;
        for (size_t i = 0; i <= p->inputs; i++)
            operands[i].data +=
                row < rows ? pitches[i] : layer_pitches[i] - (ptrdiff_t)(rows - 1) * pitches[i];
        if (row == rows) row = 0;
    }
    if (staged_out)
        stage(worker, view_of(step, 0), &tile, p->operands[0].converted, true,
              worker->scratch + p->operands[0].buffer);
}

/* ---- From steps to instructions ---- */

typedef struct {
    formula_plan *plan;
    bt_instruction instructions[MOST_INSTRUCTIONS];
    size_t count, held;
    uint8_t places[MOST_VALUES]; /* the operand where each value is saved, or 0 */
} assembler;

static void emit(assembler *a, bt_opcode opcode, size_t operand, uint8_t function) {
    a->instructions[a->count++] = (bt_instruction){(uint8_t)opcode, (uint8_t)operand, function};
}

static bool is_narrow(const assembler *a, size_t value) {
    bt_cursor cursor = value < a->plan->inputs ? a->plan->operands[1 + value].cursor : BT_FLOATS;
    return cursor == BT_BYTES || cursor == BT_WORDS;
}

/* The operand that has the value as floats. Asking is what gets a value saved. */
static size_t in_memory(assembler *a, size_t value) {
    if (value < a->plan->inputs && !is_narrow(a, value)) return 1 + value;
    if (!a->places[value]) a->places[value] = (uint8_t)(1 + a->plan->inputs + a->plan->saved++);
    return a->places[value];
}

static void load_narrow(assembler *a, size_t input) {
    emit(a, a->plan->operands[1 + input].cursor == BT_BYTES ? BT_LOAD_BYTES : BT_LOAD_WORDS, 1 + input, 0);
}

static void hold(assembler *a, size_t value) {
    if (a->held == value) return;
    if (is_narrow(a, value) && !a->places[value])
        load_narrow(a, value);
    else
        emit(a, BT_LOAD_FLOATS, in_memory(a, value), 0);
}

static void assemble_step(assembler *a, map_step s) {
#define ARITY(name, arity) arity,
    static const uint8_t arities[] = {BT_MAP_FUNCTIONS(ARITY)};
#undef ARITY
    static const uint8_t opcodes[][2] = {
        [BT_ADD] = {BT_PLUS, BT_PLUS},   [BT_SUB] = {BT_MINUS, BT_SUBTRACT_FROM},
        [BT_MUL] = {BT_TIMES, BT_TIMES}, [BT_DIV] = {BT_OVER, BT_DIVIDE_INTO},
        [BT_MIN] = {BT_AT_MOST},         [BT_MAX] = {BT_AT_LEAST}};
    size_t first = s.arguments[0], second = s.arguments[1];
    bool swapped = s.function <= BT_DIV && first != a->held &&
                   (second == a->held || (is_narrow(a, second) && !is_narrow(a, first)));
    hold(a, swapped ? second : first);
    size_t other = swapped ? first : second;
    bool bytes = other < a->plan->inputs && a->plan->operands[1 + other].cursor == BT_BYTES;
    if (bytes && (s.function == BT_ADD || s.function == BT_MUL)) {
        emit(a, s.function == BT_ADD ? BT_PLUS_BYTES : BT_TIMES_BYTES, 1 + other, 0);
    } else if (s.function <= BT_MAX) {
        emit(a, opcodes[s.function][swapped], in_memory(a, other), 0);
    } else if (s.function == BT_LEAK || s.function == BT_QUICK_SWISH) {
        emit(a, s.function == BT_LEAK ? BT_LEAKED : BT_SWISHED, in_memory(a, other), 0);
    } else if (s.function == BT_EXP || s.function == BT_SIGMOID) {
        emit(a, s.function == BT_EXP ? BT_EXPONENTIAL : BT_LOGISTIC, 0, 0);
    } else { /* `apply` wants floats even for an argument that it ignores */
        if (arities[s.function] > 2) emit(a, BT_THIRD, in_memory(a, s.arguments[2]), 0);
        emit(a, BT_APPLY, arities[s.function] > 1 ? in_memory(a, second) : 1 + a->plan->inputs, s.function);
    }
}

static void assemble(assembler *a, const map_step *steps, size_t length) {
    size_t inputs = a->plan->inputs;
    a->count = 0;
    a->held = MOST_VALUES;
    for (size_t i = inputs; i--;) {
        if (!a->places[i]) continue;
        load_narrow(a, i);
        emit(a, BT_SAVE, a->places[i], 0);
    }
    for (size_t i = 0; i < length; i++) {
        assemble_step(a, steps[i]);
        a->held = inputs + i;
        if (a->places[a->held]) emit(a, BT_SAVE, a->places[a->held], 0);
    }
    hold(a, inputs + length - 1);
    bt_cursor out = a->plan->operands[0].cursor;
    emit(a, out == BT_BYTES ? BT_STORE_BYTES : out == BT_WORDS ? BT_STORE_WORDS : BT_STORE_FLOATS, 0, 0);
}

/* ---- Planning ---- */

static operand_plan plan_operand(const formula_plan *p, const bt_view *v, bool storing) {
    const ptrdiff_t *strides = bt_tile_strides(v);
    bool repeating = !storing;
    for (size_t i = 0; i + 1 < v->rank; i++) repeating &= !v->strides[i];
    bool one_row = !storing && (!strides[1] || p->tiling.rows == 1) && (!strides[0] || p->tiling.layers == 1);
    if (one_row && !strides[2]) return (operand_plan){.cursor = BT_FIXED, .repeating = repeating};
    if (one_row && p->tiling.rows * p->tiling.layers > 1)
        return (operand_plan){.cursor = BT_PERIODIC,
                              .repeating = repeating && p->tiling.width == v->shape[v->rank - 1]};
    bool usual_scale = v->scale > 0x1p-60f && v->scale < 0x1p60f;
    if (!bt_suits_lanes(v->dtype) || (storing ? !usual_scale : !strides[2]))
        return (operand_plan){.cursor = BT_FLOATS, .converted = true};
    return (operand_plan){.cursor = v->element == 1 ? BT_BYTES : v->element == 2 ? BT_WORDS : BT_FLOATS};
}

bt_status bt_plan_formula(bt_step *step, bt_model *model, const map_step *steps, size_t length) {
    formula_plan p = {.inputs = step->view_count - MAP_INPUTS, .saved = 1}; /* the first is never written */
    bt_view *views[1 + BT_MAX_MAP_INPUTS];
    for (size_t i = 0; i <= p.inputs; i++) views[i] = view_of(step, i);
    p.tiling = bt_tile_views(step, views, 1 + p.inputs, TILE);
    bool flat = true;
    for (size_t i = 0; i <= p.inputs; i++) {
        p.operands[i] = plan_operand(&p, views[i], !i);
        flat &= p.operands[i].cursor < BT_BYTES || p.operands[i].converted ||
                bt_is_flat(views[i], p.tiling.layers, p.tiling.rows, p.tiling.width);
    }
    p.by_rows = !flat && (p.tiling.width >= LONG_ROW || p.tiling.width % BT_CHUNK == 0);

    assembler a = {.plan = &p};
    assemble(&a, steps, length); /* first to learn which values to save */
    assemble(&a, steps, length);
    bt_instruction *kept = bt_model_allocate(model, a.count, sizeof *kept);
    if (!kept) return bt_out_of_memory();
    p.instructions = memcpy(kept, a.instructions, a.count * sizeof *kept);

    size_t floats = p.saved * BT_CHUNK;
    for (size_t i = 0; i <= p.inputs; i++) {
        bt_cursor cursor = p.operands[i].cursor;
        p.operands[i].buffer = floats * sizeof(float);
        floats +=
            BT_CHUNK + bt_round_up(cursor == BT_FIXED      ? 0
                                   : cursor == BT_PERIODIC ? p.tiling.width
                                                           : p.tiling.layers * p.tiling.rows * p.tiling.width,
                                   BT_MAX_LANES);
    }
    step->run = run_formula;
    step->scratch_bytes = floats * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

#endif
