/* --input, --output, --dump and --repeat: one sample or one stream, from files to files. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

/* The tensor whose name and an '=' start `argument`, or -1. Names may hold '=', so the longest wins. */
static long named(const tensors *t, const char *argument) {
    long found = -1;
    for (size_t i = 0; i < t->count; i++) {
        size_t length = strlen(t->info[i].name);
        if (strncmp(argument, t->info[i].name, length) || argument[length] != '=') continue;
        if (found < 0 || length > strlen(t->info[found].name)) found = (long)i;
    }
    return found;
}

/* Each tensor's file, or NULL. Files without a name go in the model's order, and must cover all. */
static const char **assign(const tensors *t, strings arguments, const char *role) {
    const char **paths = memset(resize(NULL, t->count, sizeof *paths), 0, t->count * sizeof *paths);
    for (size_t i = 0; i < arguments.count; i++) {
        const char *path = arguments.items[i];
        long index = named(t, path);
        if (index >= 0)
            path += strlen(t->info[index].name) + 1;
        else if (path[strcspn(path, "=" SEPARATORS)] == '=')
            fail("--%s %s: no %s has that name. `bittrue-run MODEL.btm` lists them.", role, path, role);
        else if (arguments.count != t->count)
            fail("the model has %zu %ss, not %zu. Give one --%s for each, or write --%s NAME=FILE.", t->count,
                 role, arguments.count, role, role);
        else
            index = (long)i;
        if (paths[index]) fail("%s '%s' is given twice. Keep one.", role, t->info[index].name);
        paths[index] = path;
    }
    return paths;
}

static bool same_file(const char *a, const char *b) {
    if (!b) return false;
    file_facts x = facts_of(a), y = facts_of(b);
    return x.regular && y.regular && x.device == y.device && x.number == y.number;
}

static FILE *begin_output(const char *path, const options *o, const char **inputs, size_t input_count) {
    bool clash = same_file(path, o->artifact) || same_file(path, o->load_state);
    for (size_t i = 0; i < input_count; i++) clash |= same_file(path, inputs[i]);
    if (clash) fail("%s is also an input. Choose another name for the output.", path);
    return begin_file(path);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void time_runs(session *s, const options *o) {
    size_t count = o->repeat ? (size_t)o->repeat : 1;
    double *times = resize(NULL, count, sizeof *times);
    for (long i = -o->warmup; i < (long)count; i++)
        if (session_run(s, o->raw, false, o->timeout, &times[i < 0 ? 0 : i])) fail("%s", bt_last_error());
    qsort(times, count, sizeof *times, ascending);
    printf("median %.3f ms, min %.3f, p90 %.3f, max %.3f (runs %zu, threads %ld, isa %s)\n",
           500 * (times[(count - 1) / 2] + times[count / 2]), 1000 * times[0],
           1000 * times[count - 1 - count / 10], 1000 * times[count - 1], count, o->threads, s->info.isa);
    free(times);
}

/* Whether the model takes several values of this size, and --dim gave none. */
static bool is_open(const session *s, const options *o, const char *name) {
    size_t length = strlen(name);
    for (size_t i = 0; i < o->dims.count; i++)
        if (!strncmp(o->dims.items[i], name, length) && o->dims.items[i][length] == '=') return false;
    for (size_t i = 0; i < s->info.dims; i++) {
        bt_dim_info dim = session_dim(s, i);
        if (!strcmp(dim.name, name)) return dim.padded || dim.count > 1;
    }
    return false;
}

/* A file's length gives the one size that its input leaves open. It then holds the ONNX type, since fewer
 * floats could not be told from quantized values. A stream's length is that of its frames. */
static void follow_file(session *s, const options *o, size_t input, const char *path) {
    bt_tensor_info info = s->inputs.info[input];
    if (s->info.states || !path) return;
    file_facts file = facts_of(path);
    if (!file.regular) return;
    size_t bytes = (size_t)file.bytes, found = BT_MAX_RANK;
    for (size_t axis = 0; bytes != info.bytes && axis < info.rank; axis++) {
        if (!info.dims[axis] || !is_open(s, o, info.dims[axis])) continue;
        if (found < BT_MAX_RANK)
            fail("%s has %zu bytes, which do not tell the shape of '%s'. Add --dim %s=SIZE.", path, bytes,
                 info.name, info.dims[found]);
        found = axis;
    }
    if (found == BT_MAX_RANK) return;
    size_t step = info.bytes / info.shape[found];
    if (bytes % step)
        fail("%s has %zu bytes, but input '%s' takes %zu for each step of %s. Check its shape and type.",
             path, bytes, info.name, step, info.dims[found]);
    if (session_resize(s, info.dims[found], bytes / step)) fail("%s: %s", path, bt_last_error());
}

/* Reads each input's file, and returns the number of frames in them: one, unless the model has state. */
static size_t read_inputs(session *s, const options *o, const char **paths) {
    size_t frames = 1;
    for (size_t i = 0; i < s->inputs.count; i++) {
        const bt_tensor_info *info = &s->inputs.info[i];
        bt_buffer *buffer = &s->inputs.buffers[i];
        if (!paths[i]) fail("input '%s' has no file. Add --input %s=FILE.", info->name, info->name);
        *buffer = read_file(paths[i]);
        size_t own = s->info.states ? buffer->bytes / info->bytes : 1;
        bool stored = own == 1 && buffer->bytes == info->stored_bytes;
        if (!own || (buffer->bytes != own * info->bytes && !(stored && o->quantized)))
            fail("%s has %zu bytes, but input '%s' takes %zu%s, as %zu values of %s. Check its shape and "
                 "type%s.",
                 paths[i], buffer->bytes, info->name, info->bytes, s->info.states ? " a frame" : "",
                 element_count(info), dtype_name(info->dtype),
                 stored ? ", or pass --quantized if it is quantized with the input's scale" : "");
        if (i && own != frames)
            fail("%s has %zu frames, and %s has %zu. Give each as many.", paths[i], own, paths[0], frames);
        frames = own;
        buffer->bytes /= frames;
    }
    return frames;
}

static void start_stream(session *s, const char *path) {
    bt_runner_reset(s->runner);
    if (!path) return;
    bt_buffer state = read_file(path);
    if (bt_runner_restore_state(s->runner, state.data, state.bytes)) fail("%s: %s", path, bt_last_error());
    free(state.data);
}

/* Copying tensors out would spoil the timing, so files get runs of their own. */
static void write_files(session *s, const options *o, const char **inputs, const char **outputs,
                        size_t frames) {
    FILE **files = resize(NULL, s->outputs.count, sizeof(FILE *));
    for (size_t i = 0; i < s->outputs.count; i++)
        files[i] = outputs[i] ? begin_output(outputs[i], o, inputs, s->inputs.count) : NULL;
    for (size_t frame = 0; frame < frames; frame++) {
        for (size_t i = 0; frame && i < s->inputs.count; i++) {
            bt_buffer in = s->inputs.buffers[i];
            memcpy(in.data, (char *)in.data + frame * in.bytes, in.bytes);
        }
        double seconds;
        if (session_run(s, o->raw, o->dump && frame + 1 == frames, o->timeout, &seconds))
            fail("%s%s", frames > 1 ? text("frame %zu: ", frame) : "", bt_last_error());
        for (size_t i = 0; i < s->outputs.count; i++)
            if (files[i]) fwrite(s->outputs.buffers[i].data, 1, s->outputs.buffers[i].bytes, files[i]);
    }
    if (o->dump) write_npz(begin_output(o->dump, o, inputs, s->inputs.count), &s->all, o->raw);
    if (o->save_state) {
        bt_buffer state = session_state(s);
        fwrite(state.data, 1, state.bytes, begin_output(o->save_state, o, inputs, s->inputs.count));
        free(state.data);
    }
    finish_files();
    free(files);
}

void run_files(session *s, const options *o) {
    const char **inputs = assign(&s->inputs, o->inputs, "input");
    const char **outputs = assign(&s->outputs, o->outputs, "output");
    for (size_t i = 0; i < s->inputs.count; i++) follow_file(s, o, i, inputs[i]);
    size_t frames = o->inputs.count ? read_inputs(s, o, inputs) : 1;
    for (size_t i = 0; !o->inputs.count && i < s->inputs.count; i++) {
        size_t bytes = s->inputs.info[i].bytes;
        s->inputs.buffers[i] = (bt_buffer){.data = memset(resize(NULL, bytes, 1), 0, bytes), .bytes = bytes};
    }
    bool writes = o->outputs.count || o->dump || o->save_state;
    if (o->repeat || o->warmup || !writes) time_runs(s, o);
    start_stream(s, o->load_state);
    if (writes) write_files(s, o, inputs, outputs, frames);
    free(inputs);
    free(outputs);
}
