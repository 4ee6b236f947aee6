/* The clock and threads of POSIX. */
#include <time.h>

double bt_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

#ifndef BT_NO_THREADS
#include <sched.h>
#include <signal.h>
#include <unistd.h>

static void *run_thread(void *argument) {
    bt_thread *thread = argument;
    thread->run(thread);
    return NULL;
}

/* A thread inherits its creator's mask, so no signal that is meant for the program can reach a worker. */
bool bt_thread_start(bt_thread *thread) {
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(&thread->handle, NULL, run_thread, thread);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return !error;
}

void bt_thread_join(bt_thread *thread) { pthread_join(thread->handle, NULL); }
void bt_thread_yield(void) { sched_yield(); }
long bt_process(void) { return getpid(); }

void bt_monitor_open(bt_monitor *monitor) {
    *monitor = (bt_monitor){.lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};
}

void bt_monitor_close(bt_monitor *monitor) {
    pthread_cond_destroy(&monitor->woken);
    pthread_mutex_destroy(&monitor->lock);
}

void bt_monitor_enter(bt_monitor *monitor) { pthread_mutex_lock(&monitor->lock); }
void bt_monitor_leave(bt_monitor *monitor) { pthread_mutex_unlock(&monitor->lock); }
void bt_monitor_sleep(bt_monitor *monitor) { pthread_cond_wait(&monitor->woken, &monitor->lock); }
void bt_monitor_wake_all(bt_monitor *monitor) { pthread_cond_broadcast(&monitor->woken); }
#endif
