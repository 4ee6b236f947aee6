/* threads ARTIFACT...: eight threads on one model, and a runner across fork, give one thread's bytes. */
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test.h"

enum { THREADS = 8, RUNS = 5 };

typedef struct {
    const bt_model *model;
    sample sample;
    uint64_t expected;
    size_t workers;
    pthread_t thread;
} job;

static void *repeat(void *argument) {
    job *j = argument;
    bt_runner *runner = create_runner(j->model, j->workers);
    for (int i = 0; i < RUNS; i++) {
        CHECK(sample_hash(&j->sample, runner) == j->expected);
        /* Errors belong to the thread, and leave its runner usable. */
        CHECK(bt_run(runner, NULL, 0, NULL, 0, NULL) == BT_ERROR_ARGUMENT && *bt_last_error());
    }
    bt_runner_free(runner);
    return NULL;
}

static void share(const bt_model *model) {
    job jobs[THREADS];
    bt_runner *alone = create_runner(model, 1);
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i] = (job){.model = model, .sample = sample_create(model, false), .workers = 1 + i % 3};
        jobs[i].expected = sample_hash(&jobs[i].sample, alone);
    }
    CHECK(jobs[0].expected != jobs[1].expected);
    bt_runner_free(alone);
    for (size_t i = 0; i < THREADS; i++) CHECK(!pthread_create(&jobs[i].thread, NULL, repeat, &jobs[i]));
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(!pthread_join(jobs[i].thread, NULL));
        sample_free(&jobs[i].sample);
    }
}

static void survive_fork(const bt_model *model) {
    sample s = sample_create(model, false);
    bt_runner *runner = create_runner(model, 3);
    uint64_t expected = sample_hash(&s, runner);
    pid_t child = fork();
    CHECK(child >= 0);
    alarm(child ? 0 : 120); /* a child that waits for workers that it lacks would hang */
    CHECK(sample_hash(&s, runner) == expected);
    bt_runner_free(runner);
    runner = create_runner(model, 1);
    CHECK(sample_hash(&s, runner) == expected);
    bt_runner_free(runner);
    sample_free(&s);
    if (!child) _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    for (int i = 1; i < argc; i++) {
        bt_model *model = load_model(argv[i]);
        share(model);
        survive_fork(model);
        bt_model_free(model);
    }
    return 0;
}
