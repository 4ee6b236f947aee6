/* A model, a runner and the buffers of one run. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

static tensors new_tensors(size_t count) {
    tensors t = {.count = count,
                 .info = resize(NULL, count, sizeof *t.info),
                 .buffers = resize(NULL, count, sizeof *t.buffers)};
    for (size_t i = 0; i < count; i++) {
        t.info[i] = (bt_tensor_info){.size = sizeof t.info[i]};
        t.buffers[i] = (bt_buffer){0};
    }
    return t;
}

static void check(bt_status status) {
    if (status) fail("%s", bt_last_error());
}

static void list(session *s) {
    bt_runner_info runner = {.size = sizeof runner};
    check(bt_runner_describe(s->runner, &runner));
    check(bt_model_describe(runner.plan, &s->info));
    s->inputs = new_tensors(s->info.inputs);
    s->outputs = new_tensors(s->info.outputs);
    s->states = new_tensors(s->info.states);
    s->all = new_tensors(s->info.tensors);
    for (size_t i = 0; i < s->inputs.count; i++) check(bt_runner_input(s->runner, i, &s->inputs.info[i]));
    for (size_t i = 0; i < s->outputs.count; i++) check(bt_runner_output(s->runner, i, &s->outputs.info[i]));
    for (size_t i = 0; i < s->states.count; i++) check(bt_model_state(runner.plan, i, &s->states.info[i]));
    for (size_t i = 0; i < s->all.count; i++) check(bt_model_tensor(runner.plan, i, &s->all.info[i]));
}

static void release(tensors *t) {
    for (size_t i = 0; i < t->count; i++) free(t->buffers[i].data);
    free(t->buffers);
    free(t->info);
}

static void allocate_buffers(tensors *t, bool stored) {
    for (size_t i = 0; i < t->count; i++) {
        size_t bytes = stored ? t->info[i].stored_bytes : t->info[i].bytes;
        if (t->buffers[i].bytes != bytes)
            t->buffers[i] = (bt_buffer){.data = resize(t->buffers[i].data, bytes, 1), .bytes = bytes};
    }
}

bt_status session_open(session *s, bt_buffer artifact, const options *o) {
    *s = (session){.info.size = sizeof s->info};
    bt_load_options load = {.size = sizeof load, .model = o->model, .isa = o->isa};
    bt_runner_options run = {.size = sizeof run, .threads = (size_t)o->threads};
    bt_status status = bt_model_load(artifact.data, artifact.bytes, &load, &s->model);
    if (!status) status = bt_runner_create(s->model, &run, &s->runner);
    if (status) {
        session_close(s);
        return status;
    }
    list(s);
    return BT_OK;
}

static void release_lists(session *s) {
    release(&s->inputs);
    release(&s->outputs);
    release(&s->states);
    release(&s->all);
}

bt_dim_info session_dim(const session *s, size_t index) {
    bt_dim_info dim = {.size = sizeof dim};
    check(bt_model_dim(s->model, index, &dim));
    return dim;
}

bt_status session_resize(session *s, const char *name, size_t size) {
    bt_status status = bt_runner_resize(s->runner, name, size);
    if (status) return status;
    release_lists(s);
    list(s);
    return BT_OK;
}

bt_status session_set(session *s, const char *setting) {
    const char *equals = strrchr(setting, '=');
    size_t digits = equals ? strspn(equals + 1, "0123456789") : 0;
    if (!digits || digits > 9 || equals[1 + digits])
        fail("--dim %s: write a name and one whole size, as in --dim length=20.", setting);
    char *name = text("%.*s", (int)(equals - setting), setting);
    bt_status status = session_resize(s, name, strtoul(equals + 1, NULL, 10));
    free(name);
    return status;
}

void session_close(session *s) {
    release_lists(s);
    bt_runner_free(s->runner);
    bt_model_free(s->model);
    memset(s, 0, sizeof *s);
}

bt_buffer session_state(const session *s) {
    bt_buffer state = {.data = resize(NULL, s->info.state_bytes, 1), .bytes = s->info.state_bytes};
    if (bt_runner_read_state(s->runner, state.data, state.bytes)) fail("%s", bt_last_error());
    return state;
}

bt_status session_run(session *s, bool raw, bool keep_all, double timeout, double *seconds) {
    allocate_buffers(&s->outputs, raw);
    if (keep_all) allocate_buffers(&s->all, true);
    bt_run_options run = {.size = sizeof run,
                          .timeout = timeout,
                          .quantized = 1 /* its callers have checked */,
                          .tensors = keep_all ? s->all.buffers : NULL};
    double start = seconds_now();
    bt_status status =
        bt_run(s->runner, s->inputs.buffers, s->inputs.count, s->outputs.buffers, s->outputs.count, &run);
    *seconds = seconds_now() - start;
    return status;
}
