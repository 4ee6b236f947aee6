/* Loads one model from memory, and classifies raw tensor files on N threads that share its weights.
 *
 *     threads MODEL.btm N INPUT.bin...
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <bittrue.h>

enum { MAX_THREADS = 64 };

static bt_model *model;
static bt_tensor_info scores = {.size = sizeof scores};
static char **paths;
static size_t path_count, thread_count;

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "error: %s: %s\n", what, why);
    exit(2);
}

static bt_buffer read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    bt_buffer content = {.data = size > 0 ? malloc((size_t)size) : NULL, .bytes = (size_t)size};
    if (!content.data || fseek(file, 0, SEEK_SET) || fread(content.data, content.bytes, 1, file) != 1)
        fail(path, "cannot read it");
    fclose(file);
    return content;
}

/* Each thread has a runner of its own, and takes every Nth file. */
static void *classify(void *first) {
    bt_runner *runner;
    if (bt_runner_create(model, NULL, &runner)) fail("runner", bt_last_error());
    float *score = malloc(scores.bytes);
    bt_buffer output = {.data = score, .bytes = scores.bytes};
    for (size_t i = (uintptr_t)first; i < path_count; i += thread_count) {
        bt_buffer input = read_file(paths[i]);
        if (bt_run(runner, &input, 1, &output, 1, NULL)) fail(paths[i], bt_last_error());
        size_t best = 0;
        for (size_t k = 1; k < scores.bytes / sizeof *score; k++)
            if (score[k] > score[best]) best = k;
        printf("%s %zu\n", paths[i], best);
        free(input.data);
    }
    free(score);
    bt_runner_free(runner);
    return NULL;
}

int main(int argc, char **argv) {
    thread_count = argc > 3 ? strtoul(argv[2], NULL, 10) : 0;
    if (thread_count < 1 || thread_count > MAX_THREADS) fail("usage", "threads MODEL.btm 1..64 INPUT.bin...");
    paths = argv + 3;
    path_count = (size_t)argc - 3;

    bt_buffer artifact = read_file(argv[1]);
    if (bt_model_load(artifact.data, artifact.bytes, NULL, &model)) fail(argv[1], bt_last_error());
    free(artifact.data); /* the model keeps what it needs */
    if (bt_model_output(model, 0, &scores) || scores.dtype != BT_FLOAT32) fail(argv[1], "needs float scores");

    pthread_t threads[MAX_THREADS];
    for (size_t i = 0; i < thread_count; i++)
        if (pthread_create(&threads[i], NULL, classify, (void *)(uintptr_t)i)) fail("thread", "cannot start");
    for (size_t i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
    bt_model_free(model);
    return 0;
}
