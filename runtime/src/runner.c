/* Runs a model's steps in order, on the caller's buffers. */
#include "chain.h"
#include "float_modes.h"
#include "plans.h"
#include "platform.h"
#include "state.h"
#include "threads.h"
#include "view.h"

/* Handing out a step costs about as much as this many multiply-adds, or a sixteenth as many elements. */
enum { WORTH_SHARING = 1 << 18, WORTH_WAKING = 1 << 20 };

struct bt_runner {
    bt_choice choice;
    bt_region region;
    char *arena, *spare;
    char **data;   /* for each tensor */
    bool *raw;     /* for each port: whether its buffer holds stored values */
    char **padded; /* for each port: a buffer for its padded form, if it has one */
    bt_worker *workers;
    bt_pool *pool;
    bt_state state;
};

/* Takes a runner's parts from `region`, which either has enough for them all or only counts. */
static bt_runner *lay_out(bt_region *region, const bt_model *model, size_t threads, void **pool) {
    size_t arena_bytes = 0, scratch_bytes = 0, tensors = 0;
    uint64_t spare_bytes = 0;
    for (const bt_model *plan = model->plans; plan < model->plans + model->plan_count; plan++) {
        arena_bytes = bt_max(arena_bytes, plan->arena_bytes);
        bt_chain_needs chains = bt_chains_need(plan, threads);
        scratch_bytes = bt_max(scratch_bytes, bt_max(plan->scratch_bytes, chains.scratch_bytes));
        if (chains.spare_bytes > spare_bytes) spare_bytes = chains.spare_bytes;
        tensors = bt_max(tensors, plan->tensor_count);
    }
    size_t ports = model->input_count + model->output_count;
    bt_runner parts = {.arena = bt_region_take(region, arena_bytes)};
    parts.spare = bt_region_take(region, spare_bytes);
    parts.data = bt_region_take(region, (uint64_t)tensors * sizeof *parts.data);
    parts.raw = bt_region_take(region, (uint64_t)ports * sizeof *parts.raw);
    parts.padded = bt_region_take(region, (uint64_t)ports * sizeof *parts.padded);
    parts.workers = bt_region_take(region, threads * sizeof *parts.workers);
    parts.state.current = bt_region_take(region, bt_state_copy_bytes(model));
    parts.state.next = bt_region_take(region, bt_state_copy_bytes(model));
    for (size_t i = 0; i < threads; i++) {
        bt_worker worker = {.kernels = &model->kernels, .data = parts.data, .threads = threads};
        worker.scratch = bt_region_take(region, scratch_bytes);
        if (parts.workers) parts.workers[i] = worker;
    }
    for (size_t i = 0; model->dim_count && i < ports; i++) {
        char *padded = bt_region_take(region, bt_padded_bytes(model, i));
        if (parts.padded) parts.padded[i] = padded;
    }
    *pool = threads > 1 ? bt_region_take(region, bt_pool_bytes(threads)) : NULL;
    bt_runner *runner = bt_region_take(region, sizeof *runner);
    if (runner) *runner = parts;
    return runner;
}

uint64_t bt_runner_needs(const bt_model *model, size_t threads) {
    bt_region counter = {.start = NULL};
    void *pool;
    lay_out(&counter, model, threads, &pool);
    return bt_region_needs(&counter);
}

static void take_plan(bt_runner *runner) {
    const bt_model *plan = runner->choice.plan;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const bt_tensor *t = &plan->tensors[i];
        runner->data[i] = t->space == BT_ARENA ? runner->arena + t->offset : (char *)t->kept;
    }
    bt_move_outputs(plan, runner->workers->threads, runner->spare, runner->data);
}

bt_status bt_read_runner_options(bt_runner_options *options, const bt_runner_options *given) {
    BT_TRY(bt_read_options(options, sizeof *options, given));
    options->threads = bt_max(options->threads, 1);
    if (options->threads <= BT_MAX_THREADS) return BT_OK;
    return bt_fail(BT_ERROR_ARGUMENT, "%zu threads are too many. Use at most %d.", options->threads,
                   BT_MAX_THREADS);
}

static bt_status find_region(const bt_runner_options *options, uint64_t needed, bt_region *region) {
    if (!options->memory != !options->memory_bytes) return bt_memory_half_set();
    if (!options->memory) return bt_open_region(region, needed, BT_FOR_RUNS);
    *region = bt_region_in(options->memory, options->memory_bytes);
    if (options->memory_bytes >= needed) return BT_OK;
    return bt_fail(BT_ERROR_MEMORY, "the runner needs %llu bytes, and was given %zu. Give it more.",
                   (unsigned long long)needed, options->memory_bytes);
}

bt_status bt_runner_create(const bt_model *model, const bt_runner_options *given, bt_runner **created) {
    if (created) *created = NULL;
    if (!model || !created)
        return bt_fail(BT_ERROR_ARGUMENT, "bt_runner_create needs a model and a place for the runner.");
    bt_runner_options options;
    bt_region region;
    void *pool;
    BT_TRY(bt_read_runner_options(&options, given));
    BT_TRY(find_region(&options, bt_runner_needs(model, options.threads), &region));
    bt_runner *runner = lay_out(&region, model, options.threads, &pool);
    runner->region = region;
    runner->choice = bt_unpadded(model);
    take_plan(runner);
    bt_status status = pool ? bt_pool_create(pool, runner->workers, options.threads, &runner->pool) : BT_OK;
    if (status == BT_OK)
        *created = runner;
    else
        bt_runner_free(runner);
    return status;
}

void bt_runner_free(bt_runner *runner) {
    if (!runner) return;
    bt_pool_free(runner->pool);
    bt_close_region(runner->region);
}

static bt_status no_runner(void) { return bt_fail(BT_ERROR_ARGUMENT, "the runner is NULL. Create one."); }

bt_status bt_runner_describe(const bt_runner *runner, bt_runner_info *info) {
    if (!runner) return no_runner();
    bt_runner_info ours = {.bytes = bt_region_bytes(&runner->region), .plan = runner->choice.plan};
    return bt_write_info(info, &ours, sizeof ours);
}

bt_status bt_runner_resize(bt_runner *runner, const char *dim, size_t size) {
    if (!runner || !dim) return bt_fail(BT_ERROR_ARGUMENT, "bt_runner_resize needs a runner and a name.");
    const bt_model *before = runner->choice.plan;
    BT_TRY(bt_choose(&runner->choice, dim, size));
    if (runner->choice.plan != before) take_plan(runner);
    return BT_OK;
}

bt_status bt_runner_input(const bt_runner *runner, size_t index, bt_tensor_info *info) {
    return runner ? bt_describe_port(&runner->choice, true, index, info) : no_runner();
}

bt_status bt_runner_output(const bt_runner *runner, size_t index, bt_tensor_info *info) {
    return runner ? bt_describe_port(&runner->choice, false, index, info) : no_runner();
}

bt_status bt_runner_reset(bt_runner *runner) {
    if (!runner) return no_runner();
    memset(runner->state.current, 0, (size_t)bt_state_copy_bytes(runner->choice.plan));
    return BT_OK;
}

bt_status bt_runner_read_state(const bt_runner *runner, void *state, size_t bytes) {
    return runner ? bt_state_read(runner->choice.plan, runner->state, (bt_buffer){state, bytes})
                  : no_runner();
}

bt_status bt_runner_restore_state(bt_runner *runner, const void *state, size_t bytes) {
    return runner ? bt_state_restore(runner->choice.plan, &runner->state, state, bytes) : no_runner();
}

static bt_status check_buffer(const bt_tensor *t, bt_buffer buffer, size_t count, size_t element) {
    if (buffer.bytes != count * element)
        return bt_fail(BT_ERROR_ARGUMENT, "the buffer for '%.200s' has %zu bytes. It needs %zu.", t->name,
                       buffer.bytes, count * bt_element_bytes(t->dtype));
    if (!buffer.data || (uintptr_t)buffer.data & (element - 1))
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the buffer for '%.200s' is NULL or misaligned. Align it to %zu bytes.", t->name,
                       element);
    return BT_OK;
}

static char *memory_of(const bt_runner *runner, size_t port) {
    const bt_model *plan = runner->choice.plan;
    return runner->data[plan->ports[port].tensor - plan->tensors];
}

static bt_status bind(bt_runner *runner, size_t index, bt_buffer buffer, bool quantized) {
    const bt_model *plan = runner->choice.plan;
    const bt_port *port = &plan->ports[index];
    const bt_tensor *t = port->tensor;
    size_t shape[BT_MAX_RANK];
    size_t count = plan->dim_count ? bt_own_shape(&runner->choice, port, shape) : t->count;
    bool raw = port->stored && buffer.bytes == count * port->stored->element;
    if (raw && !quantized && port->stored->dtype != t->dtype)
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the buffer for '%.200s' has %zu bytes. It needs %zu; or, if it is quantized with the "
                       "input's scale, `quantized` in bt_run_options.",
                       t->name, buffer.bytes, count * bt_element_bytes(t->dtype));
    BT_TRY(check_buffer(t, buffer, count, raw ? port->stored->element : bt_element_bytes(t->dtype)));
    runner->raw[index] = raw;
    runner->data[t - plan->tensors] = count < t->count ? runner->padded[index] : buffer.data;
    if (count < t->count && t->is_input)
        bt_pad(&runner->choice, port, raw, buffer.data, runner->padded[index]);
    return BT_OK;
}

/* Stands in for a port's conversion. */
static void pass_stored(bt_runner *runner, const bt_port *port, const bt_buffer *traces) {
    const bt_view *stored = port->stored;
    size_t index = (size_t)(port->tensor - runner->choice.plan->tensors);
    char *theirs = runner->data[index];
    char *ours = bt_at(runner->workers, stored, 0);
    memcpy(port->tensor->is_input ? ours : theirs, port->tensor->is_input ? theirs : ours,
           stored->count * stored->element);
    if (traces && traces[index].data) {
        bt_block block = bt_block_at(runner->workers, stored, 0, 1, 0, stored->count, 1);
        runner->choice.plan->kernels.load(&block, traces[index].data, stored->count);
    }
}

/* Copies a tensor out, with its axes in ONNX's order. */
static void trace(const bt_runner *runner, const bt_tensor *t, const bt_buffer *traces) {
    size_t index = (size_t)(t - runner->choice.plan->tensors);
    size_t element = bt_element_bytes(t->dtype);
    if (!traces || !traces[index].data) return;
    size_t strides[BT_MAX_RANK];
    size_t position[BT_MAX_RANK] = {0};
    size_t from = 0;
    for (size_t i = t->rank, stride = element; i--; stride *= t->shape[t->perm[i]])
        strides[t->perm[i]] = stride;
    for (size_t to = 0; to < t->bytes; to += element) {
        memcpy((char *)traces[index].data + to, runner->data[index] + from, element);
        for (size_t i = t->rank; i--;) {
            from += strides[i];
            if (++position[i] < t->shape[i]) break;
            from -= strides[i] * t->shape[i];
            position[i] = 0;
        }
    }
}

static uint64_t shareable_work(const bt_step *step) {
    uint64_t elements = step->views[0].count + (step->views[1].tensor ? step->views[1].count : 0);
    return step->tasks > 1 ? step->macs + 16 * elements : 0;
}

/* If every step is small, moving tensors between the cores' caches costs more than sharing saves. */
static bool is_worth_waking(const bt_model *model) {
    for (size_t i = 0; i < model->step_count; i++)
        if (shareable_work(&model->steps[i]) >= WORTH_WAKING) return true;
    return false;
}

static bt_status run_step(bt_runner *runner, const bt_step *step, bool shared) {
    if (step->check) BT_TRY(step->check(step, runner->workers));
    runner->workers->prepared = 0;
    if (shared && shareable_work(step) >= WORTH_SHARING)
        bt_pool_run(runner->pool, step);
    else
        for (size_t task = 0; task < step->tasks; task++) step->run(step, runner->workers, task);
    return BT_OK;
}

static bt_status run_steps(bt_runner *runner, const bt_run_options *options, bool shared) {
    const bt_model *model = runner->choice.plan;
    bool timed = options->timeout > 0 || options->layer_seconds;
    bool watched = options->tensors || options->layer_seconds; /* and so each step runs on its own */
    double started = timed ? bt_now() : 0;
    for (size_t i = 0; i < model->input_count; i++)
        if (!runner->raw[i]) trace(runner, model->ports[i].tensor, options->tensors);

    for (size_t i = 0; i < model->step_count; i++) {
        const bt_step *step = &model->steps[i];
        double before = timed ? bt_now() : 0;
        if (options->timeout > 0 && before - started > options->timeout)
            return bt_fail(BT_ERROR_TIMEOUT, "the run passed its timeout of %g s before layer %.200s",
                           options->timeout, step->name);
        bt_step whole;
        size_t joined = watched ? 0 : bt_chain_from(step, runner->workers->threads, &whole);
        if (joined) {
            BT_TRY(run_step(runner, &whole, shared));
            i += joined - 1;
            continue;
        }
        bool bypassed = step->bypass && runner->raw[step->bypass - 1];
        if (bypassed)
            pass_stored(runner, &model->ports[step->bypass - 1], options->tensors);
        else
            BT_TRY(run_step(runner, step, shared));
        if (options->layer_seconds) options->layer_seconds[i] = bt_now() - before;
        const bt_tensor *out = step->views[0].tensor;
        if (out->last_writer == step && !(bypassed && out->is_output)) trace(runner, out, options->tensors);
    }
    return BT_OK;
}

bt_status bt_run(bt_runner *runner, const bt_buffer *inputs, size_t input_count, const bt_buffer *outputs,
                 size_t output_count, const bt_run_options *given) {
    if (!runner || (input_count && !inputs) || (output_count && !outputs))
        return bt_fail(BT_ERROR_ARGUMENT, "bt_run needs a runner and its buffers.");
    const bt_model *model = runner->choice.plan;
    size_t states = model->state_count;
    if (input_count != model->input_count - states || output_count != model->output_count - states)
        return bt_fail(BT_ERROR_ARGUMENT, "the model has %zu inputs and %zu outputs. Pass a buffer for each.",
                       model->input_count - states, model->output_count - states);
    bt_run_options options;
    BT_TRY(bt_read_options(&options, sizeof options, given));
    for (size_t i = 0; i < input_count; i++) BT_TRY(bind(runner, i, inputs[i], options.quantized));
    for (size_t i = 0; i < output_count; i++) BT_TRY(bind(runner, model->input_count + i, outputs[i], true));
    for (size_t i = 0; options.tensors && i < model->activation_count; i++)
        if (options.tensors[i].data)
            BT_TRY(check_buffer(&model->tensors[i], options.tensors[i], model->tensors[i].count,
                                bt_element_bytes(model->tensors[i].dtype)));
    for (size_t i = 0; states && i < input_count; i++)
        if (!runner->raw[i]) BT_TRY(bt_check_frame(model->ports[i].tensor, memory_of(runner, i)));
    bt_state_bind(model, runner->state, runner->data);

    bt_float_modes callers;
    bt_default_float_modes(&callers);
    bool shared = runner->pool && is_worth_waking(model) && bt_pool_wake(runner->pool);
    bt_status status = run_steps(runner, &options, shared);
    if (shared) bt_pool_rest(runner->pool);
    bt_restore_float_modes(&callers);
    for (size_t i = 0; status == BT_OK && model->dim_count && i < output_count; i++) {
        size_t port = model->input_count + i;
        if (memory_of(runner, port) != outputs[i].data)
            bt_pad(&runner->choice, &model->ports[port], runner->raw[port], outputs[i].data,
                   runner->padded[port]);
    }
    return status == BT_OK ? bt_state_advance(model, &runner->state) : status;
}
