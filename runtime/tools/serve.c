/* The device's side of docs/spec/remote-protocol.md. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

typedef struct {
    options options;
    session session;
    size_t inputs_given;
    char *name, *isa; /* the latest settings, which `options` points to */
} server;

static void answer(const char *kind, const void *payload, size_t bytes) {
    printf("%s %zu\n", kind, bytes);
    fwrite(payload, 1, bytes, stdout);
}

static void answer_text(const char *kind, const char *payload) { answer(kind, payload, strlen(payload)); }

static void answer_failure(bt_status status) {
    const char *kind = status == BT_ERROR_TIMEOUT ? "timeout" : status == BT_ERROR_VALUE ? "value" : "error";
    answer_text(kind, bt_last_error());
}

/* JSON is gathered as a list of pieces. */
static void put_json_text(strings *json, const char *value) {
    char *quoted = resize(NULL, strlen(value) + 1, 6), *end = quoted;
    *end++ = '"';
    for (const unsigned char *c = (const unsigned char *)value; *c; c++)
        if (*c < ' ' || *c == '"' || *c == '\\')
            end += snprintf(end, 7, "\\u%04x", *c);
        else
            *end++ = (char)*c;
    memcpy(end, "\"", 2);
    append(json, quoted);
}

static void put_json_field(strings *json, const char *key, const char *value) {
    append(json, text("\"%s\":", key));
    put_json_text(json, value);
}

static void put_json_dims(strings *json, const session *s) {
    append(json, text(",\"dims\":["));
    for (size_t i = 0; i < s->info.dims; i++) {
        bt_dim_info dim = session_dim(s, i);
        append(json, text("%s", i ? ",{" : "{"));
        put_json_field(json, "name", dim.name);
        append(json, text(",\"padded\":%s,\"values\":[", dim.padded ? "true" : "false"));
        for (size_t k = 0; k < dim.count; k++) append(json, text(k ? ",%zu" : "%zu", dim.values[k]));
        append(json, text("]}"));
    }
    append(json, text("]"));
}

static void put_json_tensors(strings *json, const char *key, const tensors *list) {
    append(json, text(",\"%s\":[", key));
    for (size_t i = 0; i < list->count; i++) {
        const bt_tensor_info *t = &list->info[i];
        append(json, text("%s", i ? ",{" : "{"));
        put_json_field(json, "name", t->name);
        append(json, text(",\"dtype\":\"%s\",\"shape\":[", dtype_name(t->dtype)));
        for (size_t axis = 0; axis < t->rank; axis++)
            append(json, text(axis ? ",%zu" : "%zu", t->shape[axis]));
        append(json, text("],\"dims\":["));
        for (size_t axis = 0; axis < t->rank; axis++) {
            if (axis) append(json, text(","));
            put_json_text(json, t->dims[axis] ? t->dims[axis] : "");
        }
        append(json, text("],\"stored_dtype\":\"%s\",\"scale\":%.9g,\"zero_point\":%d}",
                          dtype_name(t->stored_dtype), t->scale, (int)t->zero_point));
    }
    append(json, text("]"));
}

static void describe(const session *s, const char *recipe) {
    strings pieces = {0}, *json = &pieces;
    append(json, text("{"));
    put_json_field(json, "isa", s->info.isa);
    append(json, text(","));
    put_json_field(json, "recipe", recipe);
    put_json_dims(json, s);
    put_json_tensors(json, "inputs", &s->inputs);
    put_json_tensors(json, "outputs", &s->outputs);
    put_json_tensors(json, "states", &s->states);
    put_json_tensors(json, "tensors", &s->all);
    append(json, text("}"));
    size_t bytes = 0;
    for (size_t i = 0; i < pieces.count; i++) bytes += strlen(pieces.items[i]);
    printf("model %zu\n", bytes);
    for (size_t i = 0; i < pieces.count; i++) {
        fputs(pieces.items[i], stdout);
        free(pieces.items[i]);
    }
    free(pieces.items);
}

static void load(server *v, bt_buffer artifact) {
    session *s = &v->session;
    session_close(s);
    v->inputs_given = 0;
    if (session_open(s, artifact, &v->options))
        answer_text("error", bt_last_error());
    else
        describe(s, s->info.recipe);
}

static void set_size(server *v, const char *setting) {
    if (!v->session.model || v->inputs_given) fail("a size comes after a model, and before its inputs.");
    if (session_set(&v->session, setting))
        answer_text("error", bt_last_error());
    else
        describe(&v->session, "");
}

static void run(server *v, const char *request) {
    session *s = &v->session;
    char want[16];
    double timeout, seconds;
    if (sscanf(request, "%15s %lf", want, &timeout) != 2) fail("'%.40s' is not a request to run.", request);
    if (!s->model || v->inputs_given != s->inputs.count) fail("a run needs a model and all its inputs.");
    v->inputs_given = 0;
    bool all = !strcmp(want, "tensors");
    bt_status status = session_run(s, !strcmp(want, "raw"), all, timeout, &seconds);
    if (status) {
        answer_failure(status);
        return;
    }
    const tensors *results = all ? &s->all : &s->outputs;
    for (size_t i = 0; i < results->count; i++)
        answer("tensor", results->buffers[i].data, results->buffers[i].bytes);
    char *nanoseconds = text("%.0f", 1e9 * seconds);
    answer_text("done", nanoseconds);
    free(nanoseconds);
}

static void restore(bt_runner *runner, bt_buffer state) {
    bt_status status =
        state.bytes ? bt_runner_restore_state(runner, state.data, state.bytes) : bt_runner_reset(runner);
    if (status)
        answer_failure(status);
    else
        answer_text("done", "0");
}

/* Acts on one message, and returns the memory that is no longer needed. */
static void *handle(server *v, const char *kind, bt_buffer payload) {
    void *spare = payload.data;
    if (!strcmp(kind, "hello")) {
        answer_text("ready", "1");
    } else if (!strcmp(kind, "threads")) {
        v->options.threads = strtol(payload.data, NULL, 10);
    } else if (!strcmp(kind, "isa")) {
        spare = v->isa;
        v->isa = payload.data;
        v->options.isa = v->isa;
    } else if (!strcmp(kind, "name")) {
        spare = v->name;
        v->name = payload.data;
        v->options.model = v->name;
    } else if (!strcmp(kind, "load")) {
        load(v, payload);
    } else if (!strcmp(kind, "dim")) {
        set_size(v, payload.data);
    } else if (!strcmp(kind, "input")) {
        if (v->inputs_given == v->session.inputs.count) fail("the host sent more inputs than the model has.");
        spare = v->session.inputs.buffers[v->inputs_given].data;
        v->session.inputs.buffers[v->inputs_given++] = payload;
    } else if (!strcmp(kind, "run")) {
        run(v, payload.data);
    } else if (!strcmp(kind, "read")) {
        bt_buffer state = session_state(&v->session);
        answer("state", state.data, state.bytes);
        free(state.data);
    } else if (!strcmp(kind, "restore")) {
        restore(v->session.runner, payload);
    } else {
        fail("there is no message '%s' in protocol 1. Update bittrue-run.", kind);
    }
    return spare;
}

int serve(options o) {
    server v = {.options = o};
    char header[32], kind[17], end;
    while (fgets(header, sizeof header, stdin)) {
        unsigned long long bytes;
        if (sscanf(header, "%16[a-z] %10llu%c", kind, &bytes, &end) != 3 || end != '\n' || bytes > INT32_MAX)
            fail("standard input is not the remote protocol. To run a model, name its .btm file.");
        bt_buffer payload = {.data = resize(NULL, (size_t)bytes + 1, 1), .bytes = (size_t)bytes};
        if (fread(payload.data, 1, payload.bytes, stdin) != bytes) fail("the host's message was cut short.");
        ((char *)payload.data)[bytes] = 0;
        free(handle(&v, kind, payload));
        if (fflush(stdout)) fail("the host has gone.");
    }
    session_close(&v.session);
    free(v.name);
    free(v.isa);
    return 0;
}
