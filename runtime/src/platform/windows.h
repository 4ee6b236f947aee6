/* Windows 7 and later, with any compiler. */
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <process.h>

double bt_now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

#ifdef BT_NEONDOT
#define BT_OWN_FEATURES
unsigned bt_cpu_features(void) {
    enum { DOT_PRODUCT = 43 }; /* PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE, which older headers lack */
    return IsProcessorFeaturePresent(DOT_PRODUCT) ? BT_CPU_DOT : 0;
}
#endif

#ifndef BT_NO_THREADS
_Static_assert(sizeof(SRWLOCK) == sizeof(bt_lock) && sizeof(CONDITION_VARIABLE) == sizeof(bt_condition),
               "platform.h has their sizes");

static unsigned __stdcall run_thread(void *argument) {
    bt_thread *thread = argument;
    thread->run(thread);
    return 0;
}

bool bt_thread_start(bt_thread *thread) {
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, run_thread, thread, 0, NULL);
    return thread->handle != NULL;
}

void bt_thread_join(bt_thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void bt_thread_yield(void) { SwitchToThread(); }
long bt_process(void) { return 0; }

static SRWLOCK *lock_of(bt_monitor *monitor) { return (SRWLOCK *)&monitor->lock; }
static CONDITION_VARIABLE *woken_of(bt_monitor *monitor) { return (CONDITION_VARIABLE *)&monitor->woken; }

void bt_monitor_open(bt_monitor *monitor) {
    InitializeSRWLock(lock_of(monitor));
    InitializeConditionVariable(woken_of(monitor));
}

void bt_monitor_close(bt_monitor *monitor) { (void)monitor; }
void bt_monitor_enter(bt_monitor *monitor) { AcquireSRWLockExclusive(lock_of(monitor)); }
void bt_monitor_leave(bt_monitor *monitor) { ReleaseSRWLockExclusive(lock_of(monitor)); }
void bt_monitor_wake_all(bt_monitor *monitor) { WakeAllConditionVariable(woken_of(monitor)); }

void bt_monitor_sleep(bt_monitor *monitor) {
    SleepConditionVariableSRW(woken_of(monitor), lock_of(monitor), INFINITE, 0);
}
#endif
