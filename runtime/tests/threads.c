/* threads WIDE LONG ARTIFACT...: eight threads on one model, each at its own sizes, and a runner across fork,
 * give one thread's bytes. Workers take no signals. The linker sends the runner's calls of bt_pool_run to the
 * wrapper here. */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test.h"

enum { THREADS = 8, RUNS = 5 };

static _Thread_local size_t shared_steps;
static _Thread_local void (*during_run)(void);

void __real_bt_pool_run(void *pool, const void *step);

void __wrap_bt_pool_run(void *pool, const void *step) {
    shared_steps++;
    __real_bt_pool_run(pool, step);
    if (during_run) during_run();
}

typedef struct {
    const bt_model *model;
    sample sample;
    uint64_t expected;
    size_t workers, sizes;
    bt_runner *runner;
    pthread_t thread;
} job;

static void *repeat(void *argument) {
    job *j = argument;
    bt_runner *runner = create_runner(j->model, j->workers);
    CHECK(!resize(runner, j->model, j->sizes));
    for (int i = 0; i < RUNS; i++) {
        CHECK(sample_hash_anew(&j->sample, runner) == j->expected);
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
        CHECK(!resize(alone, model, i));
        jobs[i] = (job){.model = model, .sample = sample_for(alone, false), .workers = 1 + i % 3, .sizes = i};
        jobs[i].expected = sample_hash_anew(&jobs[i].sample, alone);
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
    uint64_t expected = sample_hash_anew(&s, runner);
    pid_t child = fork();
    CHECK(child >= 0);
    alarm(child ? 0 : 120); /* a child that waits for workers that it lacks would hang */
    CHECK(sample_hash_anew(&s, runner) == expected);
    bt_runner_free(runner);
    runner = create_runner(model, 1);
    CHECK(sample_hash_anew(&s, runner) == expected);
    bt_runner_free(runner);
    sample_free(&s);
    if (!child) _exit(0);
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Or the other checks would pass with one thread doing all the work. Timed layers run in no chain. */
static void share_every_layer(const bt_model *wide, bool chained) {
    sample s = sample_create(wide, false);
    bt_runner *runner = create_runner(wide, 2);
    double seconds[64];
    CHECK(s.info.layers <= 64);
    shared_steps = 0;
    CHECK(
        !sample_run(&s, runner, &(bt_run_options){.size = sizeof(bt_run_options), .layer_seconds = seconds}));
    CHECK(shared_steps == s.info.layers);
    shared_steps = 0;
    sample_hash_anew(&s, runner);
    CHECK(shared_steps > 0 && (shared_steps < s.info.layers) == chained);
    bt_runner_free(runner);
    sample_free(&s);
}

static pthread_barrier_t paused;

static void pause_once(void) {
    during_run = NULL;
    pthread_barrier_wait(&paused);
    pthread_barrier_wait(&paused);
}

static void *run_with_a_pause(void *argument) {
    job *j = argument;
    during_run = pause_once;
    CHECK(sample_hash_anew(&j->sample, j->runner) == j->expected);
    return NULL;
}

static void survive_fork_during_a_run(const bt_model *wide) {
    job j = {.sample = sample_create(wide, false), .runner = create_runner(wide, 3)};
    j.expected = sample_hash_anew(&j.sample, j.runner);
    CHECK(!pthread_barrier_init(&paused, NULL, 2) && !pthread_create(&j.thread, NULL, run_with_a_pause, &j));
    pthread_barrier_wait(&paused);
    pid_t child = fork();
    if (!child) {
        alarm(120);
        CHECK(sample_hash_anew(&j.sample, j.runner) == j.expected);
        bt_runner_free(j.runner);
        _exit(0);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    pthread_barrier_wait(&paused);
    CHECK(!pthread_join(j.thread, NULL));
    bt_runner_free(j.runner);
    sample_free(&j.sample);
}

/* A worker that took one of these would end the program. */
static void leave_signals_to_the_program(const bt_model *model) {
    bt_runner *runner = create_runner(model, 3);
    const int numbers[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGALRM, SIGRTMIN + 1};
    sigset_t blocked, before;
    sigemptyset(&blocked);
    for (size_t i = 0; i < COUNT(numbers); i++) sigaddset(&blocked, numbers[i]);
    CHECK(!pthread_sigmask(SIG_BLOCK, &blocked, &before) && !sigismember(&before, SIGTERM));
    for (size_t i = 0; i < COUNT(numbers); i++) CHECK(!kill(getpid(), numbers[i]));
    bt_runner_free(runner); /* so each worker has run since */
    for (size_t i = 0; i < COUNT(numbers); i++) CHECK(!sigwait(&blocked, &(int){0}));
    CHECK(!pthread_sigmask(SIG_SETMASK, &before, NULL));
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    bt_model *wide = load_model(argv[1]);
    leave_signals_to_the_program(wide);
    share_every_layer(wide, true);
    survive_fork_during_a_run(wide);
    bt_model_free(wide);
    share_every_layer(wide = load_model(argv[2]), false);
    bt_model_free(wide);
    for (int i = 1; i < argc; i++) {
        bt_model *model = load_model(argv[i]);
        share(model);
        survive_fork(model);
        bt_model_free(model);
    }
    return 0;
}
