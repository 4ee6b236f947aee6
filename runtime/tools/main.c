/* Runs an artifact on a device that has no Python. */
#include <stdlib.h>

#include "tool.h"

static void list_tensors(const char *role, const tensors *list) {
    for (size_t i = 0; i < list->count; i++) {
        const bt_tensor_info *t = &list->info[i];
        printf("%-7s", role);
        put_printable(t->name, stdout);
        printf(": %s [", dtype_name(t->dtype));
        for (size_t axis = 0; axis < t->rank; axis++) printf(axis ? ",%zu" : "%zu", t->shape[axis]);
        printf("], %zu bytes", t->bytes);
        if (t->scale)
            printf("; stored as %s, scale %.9g, zero point %d", dtype_name(t->stored_dtype), t->scale,
                   (int)t->zero_point);
        putchar('\n');
    }
}

static void describe(const session *s) {
    printf("model  ");
    put_printable(s->info.name, stdout);
    printf(", id %u, version '", (unsigned)s->info.id);
    put_printable(s->info.version, stdout);
    printf("'\nmemory %zu bytes of weights, %zu of arena\nisa   ", s->info.weight_bytes, s->info.arena_bytes);
    for (size_t i = 0; bt_isa_name(i); i++) printf(" %s", bt_isa_name(i));
    putchar('\n');
    for (size_t i = 0; i < s->info.dims; i++) {
        bt_dim_info dim = session_dim(s, i);
        printf("size   ");
        put_printable(dim.name, stdout);
        if (dim.padded) printf(": any from 1 to %zu, padded to", dim.values[dim.count - 1]);
        for (size_t k = 0; k < dim.count; k++)
            printf("%s %zu", k ? "," : dim.padded ? "" : ": only", dim.values[k]);
        putchar('\n');
    }
    list_tensors("input", &s->inputs);
    list_tensors("output", &s->outputs);
    list_tensors("state", &s->states);
}

int main(int argc, char **argv) {
    options o = parse_options(start_program(argc, argv));
    if (o.cores) bind_cores(o.cores); /* first, so that the runner's threads inherit the choice */
    if (!o.artifact) {
        if (!input_is_terminal() && ungetc(getchar(), stdin) != EOF) return serve(o);
        fputs(usage, stderr);
        return 2;
    }
    session s;
    bt_buffer artifact = read_file(o.artifact);
    if (session_open(&s, artifact, &o)) fail("%s: %s", o.artifact, bt_last_error());
    free(artifact.data);
    for (size_t i = 0; i < o.dims.count; i++)
        if (session_set(&s, o.dims.items[i])) fail("--dim %s: %s", o.dims.items[i], bt_last_error());
    if (o.eval && s.info.states)
        fail("%s keeps state, and --eval scores separate samples. Run a stream with --input.", o.artifact);
    if ((o.load_state || o.save_state) && !s.info.states)
        fail("%s keeps no state. Compile it with --state.", o.artifact);
    if (o.eval)
        evaluate(&s, &o);
    else if (o.inputs.count || o.repeat || o.warmup)
        run_files(&s, &o);
    else
        describe(&s);
    session_close(&s);
    free(o.dims.items);
    free(o.inputs.items);
    free(o.outputs.items);
    return 0;
}
