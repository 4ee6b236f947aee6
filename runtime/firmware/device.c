/* Runs a model's steps in firmware, one after another in the same memory.
 *
 * It follows the kernels and operators in the generated file. config.h lists what is defined before them. */
#include "finite.h"
#include "float_modes.h"
#include "step.h"

static const bt_operator *const bt_operators[] = {BT_USED_OPERATORS};

/* All of the model's RAM. */
static struct {
    _Alignas(BT_ALIGNMENT) char arena[BT_ARENA_BYTES];
    bt_model model;
    bt_step step;
    bt_view views[BT_MOST_VIEWS];
    bt_tensor tensors[BT_MOST_VIEWS];
    char *data[BT_MOST_VIEWS];
} bt_memory;

/* Each step has three words before those of step.h, and the planner's record after them. */
enum { STEP_WORDS, STEP_SCRATCH, STEP_CONVERTS, STEP_FIRST };

/* With `stored`, a port that has a quantized form holds that, and a copy stands in for its conversion. */
static bt_status bt_run_step(const uint32_t *words, char *const *ports, bool stored) {
    bt_model *model = &bt_memory.model;
    bt_step *step = &bt_memory.step;
    bt_places places = {.arena = bt_memory.arena, .constants = model->constants, .ports = ports};
    bt_worker worker = {.kernels = &model->kernels, .data = bt_memory.data, .threads = 1};
    model->unused = bt_memory.arena + words[STEP_SCRATCH];
    model->recorded =
        bt_read_step(words + STEP_FIRST, &places, step, bt_memory.views, bt_memory.tensors, bt_memory.data);
    if (stored && words[STEP_CONVERTS]) {
        const bt_view *to = &step->views[0], *from = &step->views[2];
        memcpy(bt_at(&worker, to, 0), bt_at(&worker, from, 0),
               to->count * bt_min(to->element, from->element));
        return BT_OK;
    }
    BT_TRY(bt_operators[words[STEP_FIRST]]->prepare(step, model));
    worker.scratch = model->unused;
    if (step->check) BT_TRY(step->check(step, &worker));
    for (size_t i = 0; i < step->tasks; i++) step->run(step, &worker, i);
    return BT_OK;
}

static bt_status bt_run_steps(char *const *ports, bool stored) {
    bt_status status = BT_OK;
    bt_float_modes callers;
    bt_default_float_modes(&callers);
    bt_memory.model.kernels = (bt_kernels){.speeds = &micro_speeds, BT_USED_KERNELS};
    bt_memory.model.constants = (const char *)bt_constants;
    for (const uint32_t *words = bt_steps; words[STEP_WORDS] && status == BT_OK; words += words[STEP_WORDS])
        status = bt_run_step(words, ports, stored);
    bt_restore_float_modes(&callers);
    return status;
}

static bool bt_is_finite(const void *values, bt_dtype dtype, size_t count) {
    return is_finite(&(bt_tensor){.dtype = dtype, .count = count}, values);
}
