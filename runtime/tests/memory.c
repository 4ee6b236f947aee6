/* memory TINY HEAVY ARTIFACT...: runs allocate nothing, runners share the weights, no failure leaks, the
 * figures are what is really taken, and with the caller's memory nothing is. The linker sends the library's
 * calls to these wrappers. */
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "test.h"

static size_t requests, bytes_held;
static size_t failing = SIZE_MAX;

enum { HEADER = 16 }; /* before each block of the heap, with its size */

static bool granted(void) { return requests++ != failing; }

static void *counted(void *block, size_t bytes) {
    size_t *header = block;
    if (!block) return NULL;
    bytes_held += *header = bytes;
    return header + HEADER / sizeof *header;
}

typedef int thread_creator(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
void *__real_malloc(size_t), *__real_calloc(size_t, size_t), __real_free(void *);
void *__real_mmap(void *, size_t, int, int, int, off_t);
int __real_munmap(void *, size_t);
thread_creator __real_pthread_create;

void *__wrap_malloc(size_t size) { return granted() ? counted(__real_malloc(size + HEADER), size) : NULL; }

void *__wrap_calloc(size_t count, size_t size) {
    return granted() ? counted(__real_calloc(1, count * size + HEADER), count * size) : NULL;
}

void __wrap_free(void *block) {
    if (!block) return;
    size_t *header = (size_t *)block - HEADER / sizeof *header;
    bytes_held -= *header;
    __real_free(header);
}

void *__wrap_mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (!granted()) return MAP_FAILED;
    bytes_held += bytes;
    return __real_mmap(at, bytes, protection, flags, file, offset);
}

int __wrap_munmap(void *at, size_t bytes) {
    bytes_held -= bytes;
    return __real_munmap(at, bytes);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *x) {
    return granted() ? __real_pthread_create(thread, attributes, run, x) : EAGAIN;
}

static void fail_each_allocation(const char *path) {
    bt_buffer file = read_file(path);
    size_t before = bytes_held;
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
        CHECK(bytes_held == before);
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
    bt_runner *runner = create_runner(model, 2);
    CHECK(!resize(runner, model, 2));
    sample s = sample_for(runner, false);
    uint64_t expected = sample_hash_anew(&s, runner);
    for (size_t i = 0; i < runs / 100; i++) sample_hash_anew(&s, runner);
    bt_run_options traced = {.size = sizeof traced, .tensors = s.tensors};
    CHECK(!sample_run(&s, runner, &traced)); /* so that the pages of those buffers are in use */
    size_t before = requests;
    long peak = peak_kilobytes();
    CHECK(!resize(runner, model, 0) && !resize(runner, model, 2));
    for (size_t i = 0; i < runs; i++) CHECK(sample_hash_anew(&s, runner) == expected);
    CHECK(!sample_run(&s, runner, &traced));
    long growth = peak_kilobytes() - peak;
    printf("%zu runs: %zu allocations, peak memory grew by %ld kB\n", runs, requests - before, growth);
    CHECK(requests == before && growth < 1024); /* the kernel counts pages in batches */
    bt_runner_free(runner);
    sample_free(&s);
    bt_model_free(model);
}

/* HEAVY is nearly all weights, so a runner that copied them would stand out. */
static void share_weights(const char *heavy) {
    size_t start = bytes_held;
    bt_model *model = load_model(heavy);
    size_t loaded = bytes_held;
    bt_runner *runners[8];
    for (size_t i = 0; i < COUNT(runners); i++) runners[i] = create_runner(model, 1);
    printf("loading took %zu bytes, and eight runners %zu\n", loaded - start, bytes_held - loaded);
    CHECK(bytes_held - loaded < (loaded - start) / 4);
    for (size_t i = 0; i < COUNT(runners); i++) bt_runner_free(runners[i]);
    bt_model_free(model);
}

static size_t bytes_of(const bt_runner *runner) {
    bt_runner_info info = {.size = sizeof info};
    CHECK(!bt_runner_describe(runner, &info));
    return info.bytes;
}

static void count_everything(const char *path) {
    size_t start = bytes_held;
    bt_model *model = load_model(path);
    bt_model_info info = {.size = sizeof info};
    CHECK(!bt_model_describe(model, &info) && info.weight_bytes == bytes_held - start);
    for (size_t threads = 1; threads <= 3; threads++) {
        size_t before = bytes_held;
        bt_runner *runner = create_runner(model, threads);
        CHECK(bytes_of(runner) == bytes_held - before &&
              (threads > 1 || info.arena_bytes == bytes_of(runner)));
        bt_runner_free(runner);
    }
    bt_model_free(model);
    CHECK(bytes_held == start);
}

/* Dirty and out of line, and it ends where a sanitizer sees any overrun. */
static void *awkward(size_t bytes) { return (char *)memset(malloc(bytes + 1), 0xA5, bytes + 1) + 1; }

static void use_given_memory(const char *path, const char *isa, bool in_place) {
    bt_model *model = load_model(path);
    bt_runner *runner = create_runner(model, 1);
    CHECK(!resize(runner, model, 2));
    sample s = sample_for(runner, false);
    uint64_t expected = sample_hash_anew(&s, runner);
    bt_runner_free(runner);
    bt_model_free(model);

    bt_buffer file = read_file(path);
    bt_load_options load = {.size = sizeof load, .isa = isa, .in_place = in_place};
    bt_runner_options run = {.size = sizeof run, .threads = 2};
    bt_memory_info needs = {.size = sizeof needs}, again = needs;
    CHECK(!bt_model_measure(file.data, file.bytes, &load, &run, &needs));
    load.memory = awkward(needs.model_bytes);
    run.memory = awkward(needs.runner_bytes);
    CHECK(bt_model_load(file.data, file.bytes, &load, &model) == BT_ERROR_ARGUMENT);

    size_t before = requests;
    load.memory_bytes = needs.model_bytes - 1;
    CHECK(bt_model_load(file.data, file.bytes, &load, &model) == BT_ERROR_MEMORY && !model);
    load.memory_bytes++;
    CHECK(!bt_model_measure(file.data, file.bytes, &load, &run, &again));
    CHECK(again.model_bytes == needs.model_bytes && again.runner_bytes == needs.runner_bytes);
    CHECK(!bt_model_load(file.data, file.bytes, &load, &model));
    if (!in_place) memset(file.data, 0, file.bytes);
    run.memory_bytes = needs.runner_bytes - 1;
    CHECK(bt_runner_create(model, &run, &runner) == BT_ERROR_MEMORY && !runner);
    run.memory_bytes++;
    CHECK(!bt_runner_create(model, &run, &runner) && bytes_of(runner) == needs.runner_bytes);
    CHECK(!resize(runner, model, 2) && sample_hash_anew(&s, runner) == expected);
    CHECK(requests == before + 1); /* the second thread */
    bt_runner_free(runner);
    bt_model_free(model);
    free((char *)load.memory - 1);
    free((char *)run.memory - 1);
    free(file.data);
    sample_free(&s);
}

int main(int argc, char **argv) {
    CHECK(argc > 3);
    stay_flat(argv[1], 100000); /* first, while the peak is low enough to show growth */
    share_weights(argv[2]);
    for (int i = 3; i < argc; i++) {
        stay_flat(argv[i], 10);
        fail_each_allocation(argv[i]);
    }
    for (int i = 1; i < argc; i++) {
        count_everything(argv[i]);
        for (size_t set = 0; bt_isa_name(set / 2); set++)
            use_given_memory(argv[i], bt_isa_name(set / 2), set % 2);
    }
    return 0;
}
