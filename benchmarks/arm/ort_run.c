/* ort_run MODEL.onnx REPEAT OUTPUT INPUT SIZE...: runs a model of one float input on zeros, on one thread. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* ONNX Runtime's wheel has no header. Its C API is a table of functions, whose places never change. */
typedef void (*const *table)(void);
struct base {
    table (*api)(uint32_t version);
};
const struct base *OrtGetApiBase(void);
static table api;

#define CALL(place, ...) ((void *(*)(__VA_ARGS__))api[place])
#define GetErrorMessage CALL(2, void *)
#define CreateEnv CALL(3, int, const char *, void **)
#define DisableTelemetryEvents CALL(6, void *)
#define CreateSession CALL(7, void *, const char *, void *, void **)
#define Run CALL(9, void *, void *, char **, void **, size_t, char **, size_t, void **)
#define CreateSessionOptions CALL(10, void **)
#define SetIntraOpNumThreads CALL(24, void *, int)
#define CreateTensorWithDataAsOrtValue CALL(49, void *, void *, size_t, int64_t *, size_t, int, void **)
#define CreateCpuMemoryInfo CALL(69, int, int, void **)
enum { LOG_ERRORS = 3, FLOAT = 1, MAX_RANK = 8 };

static void check(void *status) {
    if (!status) return;
    fprintf(stderr, "%s\n", (const char *)GetErrorMessage(status));
    exit(1);
}

int main(int argc, char **argv) {
    int64_t shape[MAX_RANK];
    size_t rank = 0;
    size_t bytes = sizeof(float);
    for (; rank < MAX_RANK && 5 + (int)rank < argc; rank++) {
        shape[rank] = atoi(argv[5 + rank]);
        bytes *= (size_t)shape[rank];
    }

    void *env, *options, *session, *memory, *input, *output = NULL;
    api = OrtGetApiBase()->api(1);
    check(CreateEnv(LOG_ERRORS, "ort_run", &env));
    check(DisableTelemetryEvents(env));
    check(CreateSessionOptions(&options));
    check(SetIntraOpNumThreads(options, 1));
    check(CreateSession(env, argv[1], options, &session));
    check(CreateCpuMemoryInfo(0, 0, &memory));
    check(CreateTensorWithDataAsOrtValue(memory, calloc(1, bytes), bytes, shape, rank, FLOAT, &input));
    for (int i = atoi(argv[2]); i > 0; i--)
        check(Run(session, NULL, &argv[4], &input, 1, &argv[3], 1, &output));
}
