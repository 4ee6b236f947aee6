/* Worker threads that share out a step's tasks. A NULL pool is the calling thread alone. */
#ifndef BT_THREADS_H
#define BT_THREADS_H

#include "model.h"

typedef struct bt_pool bt_pool;

size_t bt_pool_bytes(size_t count);

/* workers[0] is the caller's. The pool lives in `memory`, which is zeroed and aligned to 64 bytes. */
bt_status bt_pool_create(void *memory, bt_worker *workers, size_t count, bt_pool **pool);
void bt_pool_free(bt_pool *pool);

/* Between these two calls the workers stay awake. False if there are none, as after fork. */
bool bt_pool_wake(bt_pool *pool);
void bt_pool_rest(bt_pool *pool);

/* Returns when all of the step's tasks are done. */
void bt_pool_run(bt_pool *pool, const bt_step *step);

#endif
