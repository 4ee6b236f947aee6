/* All that the library asks of an operating system. platform.c picks the files that answer. */
#ifndef BT_PLATFORM_H
#define BT_PLATFORM_H

#include "model.h"

/* Seconds, on a clock that never goes back. */
double bt_now(void);

/* Zeroed memory, or NULL. `bytes` comes from bt_system_bytes. */
void *bt_system_allocate(size_t bytes, bt_use use);
void bt_system_free(void *block, size_t bytes);

#ifndef BT_NO_THREADS

#ifdef _WIN32
typedef void *bt_thread_handle, *bt_lock, *bt_condition; /* the size of each, without windows.h */
#else
#include <pthread.h>
typedef pthread_t bt_thread_handle;
typedef pthread_mutex_t bt_lock;
typedef pthread_cond_t bt_condition;
#endif

typedef struct bt_thread {
    void (*run)(struct bt_thread *);
    bt_thread_handle handle;
} bt_thread;

bool bt_thread_start(bt_thread *thread);
void bt_thread_join(bt_thread *thread);
void bt_thread_yield(void);

/* Changes in a child after fork, which has none of its parent's threads. */
long bt_process(void);

/* A lock, and a place to sleep while holding it. */
typedef struct {
    bt_lock lock;
    bt_condition woken;
} bt_monitor;

void bt_monitor_open(bt_monitor *monitor);
void bt_monitor_close(bt_monitor *monitor);
void bt_monitor_enter(bt_monitor *monitor);
void bt_monitor_leave(bt_monitor *monitor);
void bt_monitor_sleep(bt_monitor *monitor);
void bt_monitor_wake_all(bt_monitor *monitor);

#endif
#endif
