/* Each thread starts on its own share of a step, which keeps its data in its own cache, and then takes
 * from the others. A step waits for tasks and never for threads, so one that is late costs nothing. */
#include "threads.h"

#ifdef BT_NO_THREADS

size_t bt_pool_bytes(size_t count) {
    (void)count;
    return 0;
}
bt_status bt_pool_create(void *memory, bt_worker *workers, size_t count, bt_pool **pool) {
    (void)memory;
    (void)workers;
    (void)count;
    (void)pool;
    return bt_fail(BT_ERROR_UNSUPPORTED, "this library was built without threads. Use one thread.");
}
void bt_pool_free(bt_pool *pool) { (void)pool; }
bool bt_pool_wake(bt_pool *pool) {
    (void)pool;
    return false;
}
void bt_pool_rest(bt_pool *pool) { (void)pool; }
void bt_pool_run(bt_pool *pool, const bt_step *step) {
    (void)pool;
    (void)step;
}

#else

#include "cpu.h"
#include "float_modes.h"
#include "platform.h"

#include <stdatomic.h>

enum { SPINS_BEFORE_YIELD = 200, SPINS_BEFORE_SLEEP = 600 };

typedef struct {
    bt_thread thread; /* first, so that it stands for the member */
    bt_pool *pool;
    size_t seen;                         /* the serial number of its latest step */
    _Alignas(64) _Atomic uint64_t share; /* its unclaimed tasks: first << 32 | end */
} member;

struct bt_pool {
    bt_worker *workers;
    member *members;
    size_t count, started;
    long process;
    bt_monitor monitor;
    atomic_bool running, closing;
    _Alignas(64) const bt_step *step; /* these two may be read only while holding a task */
    size_t serial;
    _Alignas(64) atomic_size_t unfinished;
};

static void wait_a_little(size_t spins) {
    if (spins >= SPINS_BEFORE_YIELD) bt_thread_yield();
    bt_pause();
}

/* Takes a part of a share: its owner from the front, and others from the back. */
static size_t claim(member *from, bool own, size_t *task) {
    uint64_t share = atomic_load_explicit(&from->share, memory_order_relaxed);
    uint64_t rest;
    uint32_t taken;
    do {
        uint32_t first = (uint32_t)(share >> 32);
        uint32_t end = (uint32_t)share;
        if (first == end) return 0;
        taken = (end - first + 2) / 3;
        *task = own ? first : end - taken;
        rest = own ? share + ((uint64_t)taken << 32) : share - taken;
    } while (!atomic_compare_exchange_weak(&from->share, &share, rest));
    return taken;
}

static bool work(bt_pool *pool, size_t self) {
    bt_worker *worker = &pool->workers[self];
    size_t done = 0;
    size_t task;
    size_t taken;
    for (size_t i = 0; i < pool->count; i++)
        while ((taken = claim(&pool->members[(self + i) % pool->count], i == 0, &task))) {
            if (pool->members[self].seen != pool->serial) worker->prepared = 0;
            pool->members[self].seen = pool->serial;
            for (size_t t = task; t < task + taken; t++) pool->step->run(pool->step, worker, t);
            done += taken;
        }
    if (done) atomic_fetch_sub(&pool->unfinished, done);
    return done;
}

static void serve(bt_thread *thread) {
    member *self = (member *)(void *)thread;
    bt_pool *pool = self->pool;
    bt_float_modes inherited;
    bt_default_float_modes(&inherited);
    for (size_t spins = 0; !pool->closing; spins++) {
        if (atomic_load_explicit(&pool->running, memory_order_relaxed) &&
            work(pool, (size_t)(self - pool->members)))
            spins = 0;
        wait_a_little(spins);
        if (spins < SPINS_BEFORE_SLEEP || pool->running) continue;
        bt_monitor_enter(&pool->monitor);
        while (!pool->running && !pool->closing) bt_monitor_sleep(&pool->monitor);
        bt_monitor_leave(&pool->monitor);
        spins = 0;
    }
}

void bt_pool_run(bt_pool *pool, const bt_step *step) {
    pool->step = step;
    pool->serial++;
    atomic_store_explicit(&pool->unfinished, step->tasks, memory_order_relaxed);
    for (size_t i = pool->count; i--;) {
        uint64_t first = (uint64_t)step->tasks * i / pool->count;
        uint64_t end = (uint64_t)step->tasks * (i + 1) / pool->count;
        atomic_store_explicit(&pool->members[i].share, first << 32 | end, memory_order_release);
    }
    work(pool, 0);
    for (size_t spins = 0; pool->unfinished; spins++) wait_a_little(spins);
}

static void announce(bt_pool *pool, atomic_bool *flag) {
    bt_monitor_enter(&pool->monitor);
    *flag = true;
    bt_monitor_leave(&pool->monitor);
    bt_monitor_wake_all(&pool->monitor);
}

bool bt_pool_wake(bt_pool *pool) {
    if (!pool || pool->process != bt_process()) return false;
    announce(pool, &pool->running);
    return true;
}

void bt_pool_rest(bt_pool *pool) { pool->running = false; }

size_t bt_pool_bytes(size_t count) { return sizeof(bt_pool) + count * sizeof(member); }

bt_status bt_pool_create(void *memory, bt_worker *workers, size_t count, bt_pool **created) {
    bt_pool *pool = memory;
    member *members = (member *)(pool + 1);
    *pool = (bt_pool){.workers = workers, .members = members, .count = count, .process = bt_process()};
    bt_monitor_open(&pool->monitor);
    for (pool->started = 1; pool->started < count; pool->started++) {
        member *next = &members[pool->started];
        next->pool = pool;
        next->thread.run = serve;
        if (!bt_thread_start(&next->thread)) {
            bt_pool_free(pool);
            return bt_fail(BT_ERROR_MEMORY, "cannot start %zu threads. Use fewer.", count);
        }
    }
    *created = pool;
    return BT_OK;
}

void bt_pool_free(bt_pool *pool) {
    if (!pool) return;
    if (pool->process == bt_process()) {
        announce(pool, &pool->closing);
        for (size_t i = 1; i < pool->started; i++) bt_thread_join(&pool->members[i].thread);
        bt_monitor_close(&pool->monitor);
    }
}

#endif
