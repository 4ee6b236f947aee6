/* A model, a runner and the buffers of one run. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

typedef bt_status describer(const bt_model *, size_t, bt_tensor_info *);

static tensors list(const bt_model *model, describer *describe, size_t count) {
    tensors t = {.count = count,
                 .info = resize(NULL, count, sizeof *t.info),
                 .buffers = resize(NULL, count, sizeof *t.buffers)};
    for (size_t i = 0; i < count; i++) {
        t.info[i] = (bt_tensor_info){.size = sizeof t.info[i]};
        t.buffers[i] = (bt_buffer){0};
        if (describe(model, i, &t.info[i])) fail("%s", bt_last_error());
    }
    return t;
}

static void release(tensors *t) {
    for (size_t i = 0; i < t->count; i++) free(t->buffers[i].data);
    free(t->buffers);
    free(t->info);
}

static void make_room(tensors *t, bool stored) {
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
    if (!status) status = bt_model_describe(s->model, &s->info);
    if (!status) status = bt_runner_create(s->model, &run, &s->runner);
    if (status) {
        session_close(s);
        return status;
    }
    s->inputs = list(s->model, bt_model_input, s->info.inputs);
    s->outputs = list(s->model, bt_model_output, s->info.outputs);
    s->states = list(s->model, bt_model_state, s->info.states);
    s->all = list(s->model, bt_model_tensor, s->info.tensors);
    return BT_OK;
}

void session_close(session *s) {
    release(&s->inputs);
    release(&s->outputs);
    release(&s->states);
    release(&s->all);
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
    make_room(&s->outputs, raw);
    if (keep_all) make_room(&s->all, true);
    bt_run_options run = {
        .size = sizeof run, .timeout = timeout, .tensors = keep_all ? s->all.buffers : NULL};
    double start = seconds_now();
    bt_status status =
        bt_run(s->runner, s->inputs.buffers, s->inputs.count, s->outputs.buffers, s->outputs.count, &run);
    *seconds = seconds_now() - start;
    return status;
}
