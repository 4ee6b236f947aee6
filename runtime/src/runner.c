/* Runs a model's steps in order, on the caller's buffers. */
#define _POSIX_C_SOURCE 200809L
#include "float_modes.h"
#include "state.h"
#include "threads.h"
#include "view.h"

#include <time.h>

/* Handing out a step costs about as much as this many multiply-adds, or a sixteenth as many elements. */
enum { WORTH_SHARING = 1 << 18 };

enum { LARGE_ARENA = 1 << 19 }; /* enough to be worth a huge page */

struct bt_runner {
    const bt_model *model;
    void *allocations;
    char **data; /* for each tensor */
    bool *raw;   /* for each port: whether its buffer holds stored values */
    bt_worker *workers;
    bt_pool *pool;
    bt_state state;
};

static bt_status equip(bt_runner *runner, size_t threads) {
    const bt_model *model = runner->model;
    void **owner = &runner->allocations;
    uint64_t bytes =
        model->arena_bytes + (uint64_t)threads * (model->scratch_bytes + BT_CACHE_LINE) + BT_CACHE_LINE;
    bool large = model->arena_bytes >= LARGE_ARENA && bytes < BT_MAX_ARENA_BYTES;
    bt_region region = bt_reserve(owner, large ? (size_t)bytes : 0);
    char *arena = bt_allocate_in(&region, owner, model->arena_bytes);
    runner->data = bt_allocate(owner, model->tensor_count, sizeof(char *));
    runner->raw = bt_allocate(owner, model->input_count + model->output_count, sizeof(bool));
    runner->workers = bt_allocate(owner, threads, sizeof(bt_worker));
    if (!arena || !runner->data || !runner->raw || !runner->workers) return bt_out_of_memory();
    if (model->state_count) {
        runner->state.current = bt_allocate(owner, bt_state_room(model), 1);
        runner->state.next = bt_allocate(owner, bt_state_room(model), 1);
        if (!runner->state.current || !runner->state.next) return bt_out_of_memory();
    }
    for (size_t i = 0; i < model->tensor_count; i++) {
        const bt_tensor *t = &model->tensors[i];
        runner->data[i] = t->space == BT_ARENA ? arena + t->offset : t->kept ? (char *)t->data : NULL;
    }
    for (size_t i = 0; i < threads; i++) {
        runner->workers[i] = (bt_worker){.kernels = &model->kernels,
                                         .data = runner->data,
                                         .threads = threads,
                                         .scratch = bt_allocate_in(&region, owner, model->scratch_bytes)};
        if (!runner->workers[i].scratch) return bt_out_of_memory();
    }
    return threads > 1 ? bt_pool_create(runner->workers, threads, &runner->pool) : BT_OK;
}

bt_status bt_runner_create(const bt_model *model, const bt_runner_options *given, bt_runner **created) {
    if (created) *created = NULL;
    if (!model || !created)
        return bt_fail(BT_ERROR_ARGUMENT, "bt_runner_create needs a model and a place for the runner.");
    bt_runner_options options;
    BT_TRY(bt_read_options(&options, sizeof options, given));
    if (options.threads > BT_MAX_THREADS)
        return bt_fail(BT_ERROR_ARGUMENT, "%zu threads are too many. Use at most %d.", options.threads,
                       BT_MAX_THREADS);

    void *allocations = NULL;
    bt_runner *runner = bt_allocate(&allocations, 1, sizeof *runner);
    if (!runner) return bt_out_of_memory();
    runner->model = model;
    runner->allocations = allocations;
    bt_status status = equip(runner, bt_max(options.threads, 1));
    if (status == BT_OK)
        *created = runner;
    else
        bt_runner_free(runner);
    return status;
}

void bt_runner_free(bt_runner *runner) {
    if (!runner) return;
    bt_pool_free(runner->pool);
    bt_free_all(runner->allocations);
}

static bt_status no_runner(void) { return bt_fail(BT_ERROR_ARGUMENT, "the runner is NULL. Create one."); }

bt_status bt_runner_reset(bt_runner *runner) {
    if (!runner) return no_runner();
    if (runner->state.current) memset(runner->state.current, 0, (size_t)bt_state_room(runner->model));
    return BT_OK;
}

bt_status bt_runner_read_state(const bt_runner *runner, void *state, size_t bytes) {
    return runner ? bt_state_read(runner->model, runner->state, (bt_buffer){state, bytes}) : no_runner();
}

bt_status bt_runner_restore_state(bt_runner *runner, const void *state, size_t bytes) {
    return runner ? bt_state_restore(runner->model, &runner->state, state, bytes) : no_runner();
}

static bt_status check_buffer(const bt_tensor *t, bt_buffer buffer, size_t element) {
    if (buffer.bytes != t->count * element)
        return bt_fail(BT_ERROR_ARGUMENT, "the buffer for '%.200s' has %zu bytes. It needs %zu.", t->name,
                       buffer.bytes, t->bytes);
    if (!buffer.data || (uintptr_t)buffer.data & (element - 1))
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the buffer for '%.200s' is NULL or misaligned. Align it to %zu bytes.", t->name,
                       element);
    return BT_OK;
}

static bt_status bind(bt_runner *runner, size_t index, bt_buffer buffer) {
    const bt_port *port = &runner->model->ports[index];
    bool raw = port->stored && buffer.bytes == port->stored->count * port->stored->element;
    runner->raw[index] = raw;
    runner->data[port->tensor - runner->model->tensors] = buffer.data;
    return check_buffer(port->tensor, buffer,
                        raw ? port->stored->element : bt_element_bytes(port->tensor->dtype));
}

/* Stands in for a port's conversion. */
static void pass_stored(bt_runner *runner, const bt_port *port, const bt_buffer *traces) {
    const bt_view *stored = port->stored;
    size_t index = (size_t)(port->tensor - runner->model->tensors);
    char *theirs = runner->data[index];
    char *ours = bt_at(runner->workers, stored, 0);
    memcpy(port->tensor->is_input ? ours : theirs, port->tensor->is_input ? theirs : ours,
           stored->count * stored->element);
    if (traces && traces[index].data) {
        bt_block block = bt_block_at(runner->workers, stored, 0, 1, 0, stored->count, 1);
        runner->model->kernels.load(&block, traces[index].data, stored->count);
    }
}

/* Copies a tensor out, with its axes in ONNX's order. */
static void trace(const bt_runner *runner, const bt_tensor *t, const bt_buffer *traces) {
    size_t index = (size_t)(t - runner->model->tensors);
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

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static bt_status run_step(bt_runner *runner, const bt_step *step, bool shared) {
    if (step->check) BT_TRY(step->check(step, runner->workers));
    uint64_t elements = step->views[0].count + (step->views[1].tensor ? step->views[1].count : 0);
    runner->workers->prepared = 0;
    if (shared && step->tasks > 1 && step->macs + 16 * elements >= WORTH_SHARING)
        bt_pool_run(runner->pool, step);
    else
        for (size_t task = 0; task < step->tasks; task++) step->run(step, runner->workers, task);
    return BT_OK;
}

static bt_status run_steps(bt_runner *runner, const bt_run_options *options, bool shared) {
    const bt_model *model = runner->model;
    bool timed = options->timeout > 0 || options->layer_seconds;
    double started = timed ? now() : 0;
    for (size_t i = 0; i < model->input_count; i++)
        if (!runner->raw[i]) trace(runner, model->ports[i].tensor, options->tensors);

    for (size_t i = 0; i < model->step_count; i++) {
        const bt_step *step = &model->steps[i];
        double before = timed ? now() : 0;
        if (options->timeout > 0 && before - started > options->timeout)
            return bt_fail(BT_ERROR_TIMEOUT, "the run passed its timeout of %g s before layer %.200s",
                           options->timeout, step->name);
        bool bypassed = step->bypass && runner->raw[step->bypass - 1];
        if (bypassed)
            pass_stored(runner, &model->ports[step->bypass - 1], options->tensors);
        else
            BT_TRY(run_step(runner, step, shared));
        if (options->layer_seconds) options->layer_seconds[i] = now() - before;
        const bt_tensor *out = step->views[0].tensor;
        if (out->last_writer == step && !(bypassed && out->is_output)) trace(runner, out, options->tensors);
    }
    return BT_OK;
}

bt_status bt_run(bt_runner *runner, const bt_buffer *inputs, size_t input_count, const bt_buffer *outputs,
                 size_t output_count, const bt_run_options *given) {
    if (!runner || (input_count && !inputs) || (output_count && !outputs))
        return bt_fail(BT_ERROR_ARGUMENT, "bt_run needs a runner and its buffers.");
    const bt_model *model = runner->model;
    size_t states = model->state_count;
    if (input_count != model->input_count - states || output_count != model->output_count - states)
        return bt_fail(BT_ERROR_ARGUMENT, "the model has %zu inputs and %zu outputs. Pass a buffer for each.",
                       model->input_count - states, model->output_count - states);
    bt_run_options options;
    BT_TRY(bt_read_options(&options, sizeof options, given));
    for (size_t i = 0; i < input_count; i++) BT_TRY(bind(runner, i, inputs[i]));
    for (size_t i = 0; i < output_count; i++) BT_TRY(bind(runner, model->input_count + i, outputs[i]));
    for (size_t i = 0; options.tensors && i < model->activation_count; i++)
        if (options.tensors[i].data)
            BT_TRY(check_buffer(&model->tensors[i], options.tensors[i],
                                bt_element_bytes(model->tensors[i].dtype)));
    for (size_t i = 0; states && i < input_count; i++)
        if (!runner->raw[i]) BT_TRY(bt_check_frame(model->ports[i].tensor, inputs[i].data));
    bt_state_bind(model, runner->state, runner->data);

    bt_float_modes callers;
    bt_default_float_modes(&callers);
    bool shared = bt_pool_wake(runner->pool);
    bt_status status = run_steps(runner, &options, shared);
    if (shared) bt_pool_rest(runner->pool);
    bt_restore_float_modes(&callers);
    return status == BT_OK ? bt_state_advance(model, &runner->state) : status;
}
