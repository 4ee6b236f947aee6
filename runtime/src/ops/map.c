/* Map: a formula over views of one shape, a tile at a time and one function after another. */
#include "map.h"

typedef struct {
    bt_tiling tiling;
    map_step formula[BT_MAX_MAP_STEPS];
    size_t length;
    uint32_t repeating; /* a bit for each input that is the same in every tile */
} map_plan;

static const float *load_tile(const bt_worker *worker, const bt_view *view, const bt_tile *tile,
                              float *scratch) {
    bt_block first = bt_tile_block(worker, view, tile);
    if (tile->layers == 1) return bt_floats(worker, &first, scratch);
    for (size_t layer = 0; layer < tile->layers; layer++) {
        bt_block block = bt_layer(view, first, layer);
        bt_kernel(worker->kernels, load)(&block, scratch + layer * tile->rows * tile->width, tile->width);
    }
    return scratch;
}

static void run_map(const bt_step *step, bt_worker *worker, size_t task) {
    const map_plan *p = step->plan;
    const bt_view *out = &step->views[MAP_OUT];
    bt_tile tile = bt_tile_of(out, p->tiling, task);
    const float *values[BT_MAX_MAP_INPUTS + BT_MAX_MAP_STEPS];
    float *scratch = (float *)worker->scratch;
    size_t count = 0, area = tile.rows * tile.width;
    for (; count < step->view_count - MAP_INPUTS; count++, scratch += BT_BLOCK) {
        const bt_view *view = &step->views[MAP_INPUTS + count];
        bool repeating = p->repeating >> count & 1;
        if (repeating && !worker->prepared) {
            bt_block block = bt_block_at(worker, view, 0, p->tiling.layers * p->tiling.rows, 0,
                                         p->tiling.width, view->strides[view->rank - 1]);
            bt_kernel(worker->kernels, load)(&block, scratch, block.width);
        }
        values[count] = repeating ? scratch : load_tile(worker, view, &tile, scratch);
    }
    worker->prepared = 1;
    for (const map_step *i = p->formula; i != p->formula + p->length; i++, scratch += BT_BLOCK) {
        bt_kernel(worker->kernels, apply)((bt_function)i->function, values[i->arguments[0]],
                                          values[i->arguments[1]], values[i->arguments[2]], scratch,
                                          tile.layers * area);
        values[count++] = scratch;
    }
    bt_block first = bt_tile_block(worker, out, &tile);
    for (size_t layer = 0; layer < tile.layers; layer++) {
        bt_block block = bt_layer(out, first, layer);
        bt_kernel(worker->kernels, store)(&block, values[count - 1] + layer * area, tile.width);
    }
}

/* True of a scalar, and of one row that each tile spans. */
static bool repeats(const bt_view *v, bt_tiling tiling) {
    for (size_t i = 0; i < v->rank; i++)
        if (v->strides[i] && (i + 1 < v->rank || v->shape[i] != tiling.width)) return false;
    return true;
}

static bt_status read_formula(const bt_step *step, map_plan *p) {
#define ARITY(name, arity) arity,
    static const size_t arities[] = {BT_MAP_FUNCTIONS(ARITY)};
#undef ARITY
    const bt_view *steps = &step->views[MAP_STEPS];
    BT_REQUIRE(step, steps->rank == 2 && bt_is_constant(steps, BT_INT32, steps->count), "bad formula");
    size_t width = steps->shape[1];
    p->length = steps->shape[0];
    BT_REQUIRE_KNOWN(step, width <= 1 + MAP_ARGUMENTS, "form of steps");
    BT_REQUIRE(step, width >= 3 && p->length <= BT_MAX_MAP_STEPS, "bad size of formula");

    const uint32_t *row = bt_constant(steps);
    for (size_t i = 0; i < p->length; i++, row += width) {
        BT_REQUIRE_KNOWN(step, row[0] < BT_FUNCTIONS, "function");
        BT_REQUIRE(step, arities[row[0]] < width, "a function lacks an argument");
        p->formula[i].function = (uint8_t)row[0];
        for (size_t k = 1; k < width; k++) {
            BT_REQUIRE(step, row[k] < step->view_count - MAP_INPUTS + i, "an argument is not computed yet");
            p->formula[i].arguments[k - 1] = (uint8_t)row[k];
        }
    }
    return BT_OK;
}

static bt_status prepare_map(bt_step *step, bt_model *model) {
    size_t inputs = step->view_count - MAP_INPUTS;
    map_plan p = {.length = 0};
    if (step->views[MAP_STEPS].tensor) BT_TRY(read_formula(step, &p));

    bt_view *views[1 + BT_MAX_MAP_INPUTS] = {&step->views[MAP_OUT]};
    for (size_t i = 0; i < inputs; i++) {
        views[1 + i] = &step->views[MAP_INPUTS + i];
        BT_REQUIRE(step, bt_same_shape(views[1 + i], views[0]), "wrong shapes");
    }
#ifndef BT_FIRMWARE
    if (model->kernels.lanes && views[0]->count >= BT_CHUNK)
        return bt_plan_formula(step, model, p.formula, p.length);
#endif
    p.tiling = bt_tile_views(step, views, 1 + inputs, BT_BLOCK);
    for (size_t i = 0; i < inputs; i++) p.repeating |= (uint32_t)repeats(views[1 + i], p.tiling) << i;
    step->run = run_map;
    step->scratch_bytes = (inputs + p.length) * BT_BLOCK * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_map_operator = {
    "map", prepare_map, MAP_INPUTS + 1, MAP_INPUTS + BT_MAX_MAP_INPUTS, 1 << MAP_STEPS, 0};
