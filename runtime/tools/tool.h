/* bittrue-run. It uses only the public API, and ends at the first error, so it frees little. */
#ifndef BITTRUE_TOOL_H
#define BITTRUE_TOOL_H

#include <stdbool.h>
#include <stdio.h>

#include "bittrue.h"
#include "system.h"

#if defined(__GNUC__) && !defined(_WIN32) /* there, it checks for a printf without %zu */
#define LIKE_PRINTF __attribute__((format(printf, 1, 2)))
#else
#define LIKE_PRINTF
#endif

/* ---- support.c ---- */

/* Prints the message, removes unfinished files, and exits with status 2. */
_Noreturn void fail(const char *format, ...) LIKE_PRINTF;
void *resize(void *memory, size_t count, size_t size);
char *text(const char *format, ...) LIKE_PRINTF;
void append(strings *list, char *item);
/* A user's text as it is safe to print. */
void put_printable(const char *string, FILE *stream);
/* The content is followed by a NUL that `bytes` does not count. */
bt_buffer read_file(const char *path);
/* Files written through these two appear together, whole, or not at all. */
FILE *begin_file(const char *path);
void finish_files(void);

/* ---- options.c ---- */

typedef struct {
    const char *artifact, *model, *isa, *cores, *dump, *eval, *labels, *load_state, *save_state;
    strings inputs, outputs, dims;
    long threads, warmup, repeat, limit, label_offset;
    double timeout;
    bool raw, quantized, label_offset_given;
} options;

extern const char usage[];
options parse_options(strings arguments);

/* ---- session.c: a model, a runner and the buffers of one run ---- */

typedef struct {
    size_t count;
    bt_tensor_info *info;
    bt_buffer *buffers;
} tensors;

typedef struct {
    bt_model *model;
    bt_runner *runner;
    bt_model_info info;
    tensors inputs, outputs, states, all; /* at the runner's present sizes */
} session;

bt_status session_open(session *s, bt_buffer artifact, const options *o);
void session_close(session *s);
bt_dim_info session_dim(const session *s, size_t index);
/* Both empty the buffers. `setting` is NAME=VALUE. */
bt_status session_resize(session *s, const char *name, size_t size);
bt_status session_set(session *s, const char *setting);
/* Runs on `inputs`. Outputs hold stored values if `raw`; `all` is filled if `keep_all`. */
bt_status session_run(session *s, bool raw, bool keep_all, double timeout, double *seconds);

/* The caller frees it. */
bt_buffer session_state(const session *s);

/* ---- dtype.c ---- */

const char *dtype_name(bt_dtype dtype);  /* as NumPy names it */
const char *dtype_descr(bt_dtype dtype); /* as an .npy header does */
size_t element_count(const bt_tensor_info *info);
double element(const void *data, bt_dtype dtype, size_t index);

/* ---- One file each ---- */

typedef struct {
    int32_t value;
    size_t line;
} label;

void bind_cores(const char *choice);
void write_npz(FILE *file, const tensors *stored, bool raw);
strings list_samples(const char *source, size_t limit);
/* Labels for at least the first `needed` of `samples`. */
label *read_labels(const char *path, size_t samples, size_t needed);
void run_files(session *s, const options *o);
void evaluate(session *s, const options *o);
int serve(options o);

#endif
