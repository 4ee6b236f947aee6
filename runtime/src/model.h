/* A loaded model: its tensors, the views of them, and the steps that run. */
#ifndef BT_MODEL_H
#define BT_MODEL_H

#include "kernels.h"

#include <string.h>

/* The same limits as src/bittrue/core/limits.py and program/ops.py. */
#define BT_MAX_TENSOR_BYTES ((size_t)1 << 30)
#define BT_MAX_ARENA_BYTES (((size_t)1 << 31) - 1)
/* A loaded model takes at most this many MiB more than this many times its file's size. */
enum { BT_MODEL_SPARE_MIB = 512, BT_MODEL_GROWTH = 16 };
enum { BT_MAX_MAP_INPUTS = 16, BT_MAX_MAP_STEPS = 48, BT_MAX_THREADS = 256, BT_MAX_DIMS = 8 };

enum { BT_PACKING_LISTS = 251 };

typedef enum { BT_ARENA, BT_CONSTANT, BT_PORT } bt_space;

typedef struct bt_step bt_step;

#ifdef BT_ON_DEVICE
typedef struct {
    bt_space space;
    bt_dtype dtype;
    size_t count;
    const void *data;
} bt_tensor;
#else
typedef struct {
    const char *name;
    bt_dtype dtype;
    bt_space space;
    size_t rank, shape[BT_MAX_RANK], perm[BT_MAX_RANK];
    size_t count, bytes;
    float scale;
    int32_t zero_point;
    size_t offset;    /* in the arena; or in the file, for a constant and for the names of a port's axes */
    const void *data; /* a constant, while the model loads */
    const void *kept; /* a constant that runs read */
    bool is_input, is_output, is_state;
    size_t uses;
    const bt_step *first_user, *last_user, *last_writer;
} bt_tensor;

static inline bool bt_overlap(const bt_tensor *a, const bt_tensor *b) {
    if (a->space != BT_ARENA || b->space != BT_ARENA) return a == b;
    return a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}
#endif

typedef struct {
    bt_tensor *tensor; /* NULL for an absent operand */
    size_t index;      /* of the tensor */
    bt_dtype dtype;
    size_t element; /* bytes */
    size_t rank, shape[BT_MAX_RANK], count, offset;
    ptrdiff_t strides[BT_MAX_RANK];
    float scale;
    int32_t zero_point;
} bt_view;

/* What one thread works with. */
typedef struct {
    _Alignas(64) const bt_kernels *kernels;
    char *const *data; /* each tensor's memory */
    char *scratch;
    size_t threads;  /* that may share a step */
    size_t prepared; /* which panel `scratch` holds, counting from 1; 0 at the start of each step */
} bt_worker;

/* Output row y reads `reach` rows of the input, from y * stride - before. */
typedef struct {
    size_t stride, before, reach;
} bt_window_rows;

typedef struct bt_chain bt_chain;

/* An operator, ready to run as independent tasks, in any order and on any threads. */
struct bt_step {
    const char *name;
    char kernel[32];
    bt_view *views; /* the output, then the operands */
    size_t view_count;
    uint32_t parameters[12];
    void *plan;
    /* If set, may refuse the operands' values. One thread calls it, before any task. */
    bt_status (*check)(const bt_step *, const bt_worker *);
    void (*run)(const bt_step *, bt_worker *, size_t task);
    size_t tasks, scratch_bytes;
    uint64_t macs, multiplies;
    size_t bypass; /* for a port's conversion: the port's index plus 1 */
#ifndef BT_FIRMWARE
    /* If set, it makes some rows of the first image, and reads only the rows of views[1] that `window` gives.
     */
    void (*run_rows)(const bt_step *, bt_worker *, size_t first, size_t end);
    bt_window_rows window;
    const bt_chain *chain; /* that starts here: see chain.h */
#endif
};

#define BT_TRY(call)                                                                                         \
    do {                                                                                                     \
        bt_status tried = (call);                                                                            \
        if (tried != BT_OK) return tried;                                                                    \
    } while (0)

/* The size of the fewest equal parts of `total` that are at most `most` each. */
static inline size_t bt_even_part(size_t total, size_t most) {
    return bt_divide_up(total, bt_divide_up(total, bt_max(most, 1)));
}

#ifdef BT_ON_DEVICE

/* Generated firmware loads nothing: it prepares each step just before it runs. See firmware/device.c. */
struct bt_model {
    bt_kernels kernels;
    char *unused;             /* the start of what is still free of the step's part of the arena */
    const uint32_t *recorded; /* the planner's next value, or the offset of its next block in `constants` */
    const char *constants;
};

static void *bt_model_allocate(bt_model *model, uint64_t count, size_t size) {
    size_t bytes = (size_t)count * size;
    model->unused += bt_round_up(bytes, BT_ALIGNMENT);
    return memset(model->unused - bt_round_up(bytes, BT_ALIGNMENT), 0, bytes);
}

#else

typedef struct {
    bt_tensor *tensor;
    const bt_view *stored;     /* the quantized side of its conversion, if it has one */
    uint8_t dims[BT_MAX_RANK]; /* for each axis: the number of its named size plus 1, or 0 */
} bt_port;

/* A block of memory that is handed out in order, as by a bump allocator. Without a `start`, it only counts
 * what is asked of it. */
typedef struct {
    char *start;
    size_t size;
    uint64_t used;
    void *owned; /* what to give back to the system, unless the block is the caller's */
} bt_region;

/* The allocator that a model's plans share while they load. */
typedef struct {
    bt_region region;
    uint64_t max_bytes;                            /* the limit of the model */
    bool too_large;                                /* whether an allocation would have passed it */
    bt_region spare;                               /* where a measurement keeps its tables, */
    void *borrowed;                                /* or else a list of blocks from the heap */
    struct bt_packing *packings[BT_PACKING_LISTS]; /* packed weights, by a hash of their source */
} bt_allocator;

typedef struct {
    const char *name;
    uint32_t where; /* of its record */
    bool padded;
} bt_dim;

/* One plan of a model. The first and greatest stands for them all. */
struct bt_model {
    bt_kernels kernels;
    const char *name, *version, *recipe;
    uint32_t id;
    bt_tensor *tensors; /* constants come last */
    size_t tensor_count, activation_count;
    bt_step *steps;
    size_t step_count;
    bt_port *ports; /* inputs, then outputs */
    size_t input_count, output_count;
    size_t state_count, state_bytes; /* that many of the last outputs feed the last inputs, in order */
    size_t arena_bytes, scratch_bytes;
    const bt_model *plans;
    size_t plan_count;
    bt_dim dims[BT_MAX_DIMS];
    size_t dim_count, sizes[BT_MAX_DIMS];
    bt_region region;        /* in the first plan: it holds them all */
    bt_allocator *allocator; /* only while it loads */
};

/* ---- status.c ---- */

#if defined(__GNUC__) && !defined(_WIN32) /* there, it checks for a printf without %zu */
__attribute__((format(printf, 2, 3)))
#endif
bt_status
bt_fail(bt_status status, const char *format, ...);

bt_status bt_damaged(const char *where, const char *what);
bt_status bt_too_new(const char *where, const char *what);
bt_status bt_out_of_memory(void);
bt_status bt_memory_half_set(void);

/* Refuses the artifact, naming the step or tensor `owner`, unless `condition` holds. */
#define BT_REQUIRE(owner, condition, what)                                                                   \
    do {                                                                                                     \
        if (!(condition)) return bt_damaged((owner)->name, what);                                            \
    } while (0)

/* The same for what a later format may have added: `what` is a noun, such as "function". */
#define BT_REQUIRE_KNOWN(owner, condition, what)                                                             \
    do {                                                                                                     \
        if (!(condition)) return bt_too_new((owner)->name, what);                                            \
    } while (0)

/* Copies between a caller's struct, which starts with its own size, and ours. */
bt_status bt_read_options(void *ours, size_t size, const void *theirs);
bt_status bt_write_info(void *theirs, const void *ours, size_t size);

/* ---- memory.c ---- */

typedef enum { BT_FOR_WEIGHTS, BT_FOR_RUNS } bt_use;

/* The size that a block needs for what was taken so far, wherever it starts. */
static inline uint64_t bt_region_needs(const bt_region *region) { return region->used + BT_CACHE_LINE; }

/* That of the block from the system, or the part of the caller's that is in use. */
static inline size_t bt_region_bytes(const bt_region *region) {
    return region->owned ? region->size : (size_t)bt_region_needs(region);
}

/* What the system is asked for, which is more where whole pages help. */
uint64_t bt_system_bytes(uint64_t needed, bt_use use);

bt_region bt_region_in(void *memory, size_t bytes);
bt_status bt_open_region(bt_region *region, uint64_t needed, bt_use use);
void bt_close_region(bt_region region);

/* Zeroed and aligned to 64 bytes, or NULL if they do not fit. They are counted either way. */
void *bt_region_take(bt_region *region, uint64_t bytes);

/* A model is loaded twice: first to measure it. Both loads must ask for the same memory. */
static inline bool bt_is_measuring(const bt_allocator *allocator) { return !allocator->region.start; }
void bt_return_borrowed(bt_allocator *allocator);

/* As bt_region_take, and NULL also if the model would pass its limit. */
void *bt_allocate(bt_allocator *allocator, uint64_t count, size_t size);

/* The same for weights. A measurement gets an address that it must neither read nor write. */
void *bt_allocate_weights(bt_allocator *allocator, uint64_t bytes);

/* Lives as long as the model. */
static inline void *bt_model_allocate(bt_model *model, uint64_t count, size_t size) {
    return bt_allocate(model->allocator, count, size);
}

/* ---- runner.c ---- */

/* With the defaults filled in. */
bt_status bt_read_runner_options(bt_runner_options *options, const bt_runner_options *given);
uint64_t bt_runner_needs(const bt_model *model, size_t threads);

/* ---- selfcheck.c ---- */

/* Needs the default float modes. */
bt_status bt_check_arithmetic(const bt_kernels *kernels);

/* ---- checksum.c ---- */

uint32_t bt_crc32(const uint8_t *bytes, size_t size); /* of at least 4 bytes */

#endif
#endif
