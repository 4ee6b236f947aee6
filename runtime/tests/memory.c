/* memory TINY HEAVY ARTIFACT...: runs allocate nothing, runners share the weights, and no failure leaks.
 * The linker sends the library's calls to these wrappers. */
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>

#include "test.h"

static size_t requests, blocks, bytes_given;
static size_t failing = SIZE_MAX;

static bool granted(void) { return requests++ != failing; }

static void *counted(void *block, size_t bytes) {
    blocks += block != NULL;
    bytes_given += bytes;
    return block;
}

typedef int thread_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
void *__real_malloc(size_t), *__real_calloc(size_t, size_t), __real_free(void *);
thread_creator __real_pthread_create;

void *__wrap_malloc(size_t size) { return granted() ? counted(__real_malloc(size), size) : NULL; }

void *__wrap_calloc(size_t count, size_t size) {
    return granted() ? counted(__real_calloc(count, size), count * size) : NULL;
}

void __wrap_free(void *block) {
    blocks -= block != NULL;
    __real_free(block);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *x) {
    return granted() ? __real_pthread_create(thread, attributes, run, x) : EAGAIN;
}

static void fail_each_allocation(const char *path) {
    bt_buffer file = read_file(path);
    size_t before = blocks;
    size_t number = 0;
    for (bool done = false; !done; number++) {
        CASE("%s, with request %zu failing", path, number);
        requests = 0;
        failing = number;
        bt_model *model;
        bt_runner *runner = NULL;
        bt_status status = bt_model_load(file.data, file.bytes, NULL, &model);
        if (!status)
            status = bt_runner_create(
                model, &(bt_runner_options){.size = sizeof(bt_runner_options), .threads = 3}, &runner);
        done = requests <= number;
        CHECK(done ? status == BT_OK : status == BT_ERROR_MEMORY && !runner && *bt_last_error());
        bt_runner_free(runner);
        bt_model_free(model);
        CHECK(blocks == before);
    }
    CHECK(number > 10); /* or the wrappers are not in use */
    failing = SIZE_MAX;
    free(file.data);
}

static long peak_kilobytes(void) {
    struct rusage usage;
    CHECK(!getrusage(RUSAGE_SELF, &usage));
    return usage.ru_maxrss;
}

static void stay_flat(const char *path, size_t runs) {
    bt_model *model = load_model(path);
    sample s = sample_create(model, false);
    bt_runner *runner = create_runner(model, 2);
    uint64_t expected = sample_hash(&s, runner);
    for (size_t i = 0; i < runs / 100; i++) sample_hash(&s, runner);
    size_t before = requests;
    long peak = peak_kilobytes();
    for (size_t i = 0; i < runs; i++) CHECK(sample_hash(&s, runner) == expected);
    CHECK(!sample_run(&s, runner, &(bt_run_options){.size = sizeof(bt_run_options), .tensors = s.tensors}));
    long growth = peak_kilobytes() - peak;
    printf("%zu runs: %zu allocations, peak memory grew by %ld kB\n", runs, requests - before, growth);
    CHECK(requests == before && growth < 1024); /* the kernel counts pages in batches */
    bt_runner_free(runner);
    sample_free(&s);
    bt_model_free(model);
}

/* HEAVY is nearly all weights, so a runner that copied them would stand out. */
static void share_weights(const char *heavy) {
    size_t start = bytes_given;
    bt_model *model = load_model(heavy);
    size_t loaded = bytes_given;
    bt_runner *runners[8];
    for (size_t i = 0; i < COUNT(runners); i++) runners[i] = create_runner(model, 1);
    printf("loading took %zu bytes, and eight runners %zu\n", loaded - start, bytes_given - loaded);
    CHECK(bytes_given - loaded < (loaded - start) / 4);
    for (size_t i = 0; i < COUNT(runners); i++) bt_runner_free(runners[i]);
    bt_model_free(model);
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    stay_flat(argv[1], 100000); /* first, while the peak is low enough to show growth */
    share_weights(argv[2]);
    for (int i = 3; i < argc; i++) {
        stay_flat(argv[i], 10);
        fail_each_allocation(argv[i]);
    }
    return 0;
}
