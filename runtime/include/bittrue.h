/* The bittrue runtime: runs a .btm artifact, with the same output bytes on every CPU.
 *
 *     bt_model *model;
 *     bt_runner *runner;
 *     bt_status status = bt_model_load(bytes, size, NULL, &model);
 *     if (status != BT_OK) puts(bt_last_error());
 *     bt_runner_create(model, NULL, &runner);
 *     bt_buffer in = bt_input(pixels, sizeof pixels), out = {scores, sizeof scores};
 *     bt_run(runner, &in, 1, &out, 1, NULL);
 *     bt_runner_free(runner);
 *     bt_model_free(model);
 *
 * A model is immutable, and any number of threads may share it. A runner serves one call at a time.
 *
 * Structs that may grow start with `size`. Zero them and set it: `bt_load_options o =
 * BT_INIT(bt_load_options);`. A zero field, or NULL in place of an options struct, means the default.
 */
#ifndef BITTRUE_H
#define BITTRUE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(BT_EXPORTS)
#define BT_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define BT_API __attribute__((visibility("default")))
#else
#define BT_API
#endif

/* An empty struct with its `size` set. */
#ifndef __cplusplus
#define BT_INIT(type)                                                                                        \
    { .size = sizeof(type) }
#else
#define BT_INIT(type)                                                                                        \
    [] {                                                                                                     \
        type empty{};                                                                                        \
        empty.size = sizeof empty;                                                                           \
        return empty;                                                                                        \
    }()
#endif

#define BT_FORMAT_VERSION 4 /* the newest artifact format that this library reads */
#define BT_MAX_RANK 8
#define BT_MAX_PLANS 32

typedef enum {
    BT_OK = 0,
    BT_ERROR_ARGUMENT = 1,    /* a wrong pointer, size, index or name */
    BT_ERROR_ARTIFACT = 2,    /* not an artifact, or a damaged one */
    BT_ERROR_VERSION = 3,     /* an artifact that needs a newer runtime */
    BT_ERROR_UNSUPPORTED = 4, /* this CPU or build lacks what was asked for, or is not exact */
    BT_ERROR_MEMORY = 5,      /* out of memory or threads, or a model past the limit */
    BT_ERROR_TIMEOUT = 6,
    BT_ERROR_INDEX = 7, /* the inputs gave an index that is out of range */
    BT_ERROR_VALUE = 8  /* NaN or infinity in a stream's frame, or on its way into the state */
} bt_status;

/* Why this thread's latest failed call failed. Valid until its next failure. */
BT_API const char *bt_last_error(void);

/* The kernel sets that this CPU can run, fastest first; NULL past the last, which is "portable". */
BT_API const char *bt_isa_name(size_t index);

/* Element types, numbered as in ONNX. */
typedef enum {
    BT_FLOAT32 = 1,
    BT_UINT8 = 2,
    BT_INT8 = 3,
    BT_UINT16 = 4,
    BT_INT16 = 5,
    BT_INT32 = 6,
    BT_INT64 = 7,
    BT_FLOAT16 = 10,
    BT_BFLOAT16 = 16
} bt_dtype;

/* ---- Models ---- */

typedef struct bt_model bt_model;

typedef struct {
    size_t size;
    const char *model; /* which model of the artifact; needed only if it holds several */
    const char *isa;   /* a name from bt_isa_name; default: the fastest */
    /* Where the model lives, in place of the heap. It needs no alignment; bt_model_measure gives its size. */
    void *memory;
    size_t memory_bytes;
    /* If not 0, `bytes` stay as they are while the model lives, and what needs no repacking is read there:
     * tables, other constants and names. Align `bytes` to 8, or constants are still copied. */
    size_t in_place;
} bt_load_options;

/* Checks an artifact and repacks its weights for this CPU. Without `in_place`, `bytes` can then be freed. */
BT_API bt_status bt_model_load(const void *bytes, size_t size, const bt_load_options *options,
                               bt_model **model);

/* Free a model's runners first. NULL is allowed, and the caller's memory is left alone. */
BT_API void bt_model_free(bt_model *model);

/* Strings in these structs live as long as the model. */
typedef struct {
    size_t size;
    const char *name;
    const char *version;
    const char *recipe; /* the preprocessing recipe as TOML, or "" */
    const char *isa;    /* the kernel set in use */
    uint32_t id;
    size_t inputs, outputs, tensors, layers; /* how many of each */
    size_t arena_bytes;                      /* all that a runner of one thread takes from the system */
    size_t weight_bytes;                     /* all that the model takes; runners share it */
    size_t states, state_bytes; /* the tensors that a runner keeps between runs, and their total size */
    size_t dims, plans;         /* its named sizes, and their combinations; a model has at least one plan */
} bt_model_info;

typedef struct {
    size_t size;
    const char *name;
    size_t rank;
    size_t shape[BT_MAX_RANK]; /* the ONNX shape; buffers are row-major in it */
    bt_dtype dtype;
    size_t bytes;
    /* How the runtime holds it. The value is (stored - zero_point) * scale; `scale` is 0 for a tensor
     * that is not quantized. */
    bt_dtype stored_dtype;
    size_t stored_bytes;
    float scale;
    int32_t zero_point;
    const char *dims[BT_MAX_RANK]; /* for an input or output: the name of each axis that has one, or NULL */
} bt_tensor_info;

typedef struct {
    size_t size;
    const char *name;
    const char *kernel;
    uint64_t macs;
    uint64_t multiplies; /* that the kernel does for them: more for idle lanes, fewer by Winograd */
} bt_layer_info;

BT_API bt_status bt_model_describe(const bt_model *model, bt_model_info *info);
BT_API bt_status bt_model_input(const bt_model *model, size_t index, bt_tensor_info *info);
BT_API bt_status bt_model_output(const bt_model *model, size_t index, bt_tensor_info *info);
/* State is neither an input nor an output. It has the name of the ONNX input that it feeds. */
BT_API bt_status bt_model_state(const bt_model *model, size_t index, bt_tensor_info *info);
/* Every tensor that a run reads or computes, inputs and outputs included, in graph order. */
BT_API bt_status bt_model_tensor(const bt_model *model, size_t index, bt_tensor_info *info);
BT_API bt_status bt_model_layer(const bt_model *model, size_t index, bt_layer_info *info);

/* For quantizers: a convolution of 8-bit inputs. Pairs are (height, width); channels are those of one group.
 */
typedef struct {
    size_t size;
    size_t batch, groups, inputs, outputs;
    size_t out[2], kernel[2], strides[2], dilations[2];
} bt_conv_shape;

/* How the avx2 kernels run it: "gemm", which alone gains from bounded weights, "winograd" or "depthwise".
 * The answer is the same on every CPU. */
BT_API bt_status bt_conv_method(const bt_conv_shape *shape, const char **method);

/* ---- Runners ---- */

typedef struct bt_runner bt_runner;

typedef struct {
    size_t size;
    size_t threads; /* threads in one inference, the caller's included; default 1, at most 256 */
    /* Where the runner lives, in place of the heap, as for a model. Threads get stacks from the system. */
    void *memory;
    size_t memory_bytes;
} bt_runner_options;

typedef struct {
    size_t size;
    size_t model_bytes, runner_bytes;
} bt_memory_info;

/* How much `memory` bt_model_load and bt_runner_create need with these options, on this CPU and build. It
 * checks the artifact, and packs nothing. Its own tables go in `load->memory` if that is set, and otherwise
 * on the heap until it returns. */
BT_API bt_status bt_model_measure(const void *bytes, size_t size, const bt_load_options *load,
                                  const bt_runner_options *runner, bt_memory_info *info);

/* A runner owns an arena and its worker threads, which block all signals and sleep between runs. After
 * fork, even during a run, a runner that the child inherited still works, on the calling thread alone. */
BT_API bt_status bt_runner_create(const bt_model *model, const bt_runner_options *options,
                                  bt_runner **runner);

/* NULL is allowed. */
BT_API void bt_runner_free(bt_runner *runner);

typedef struct {
    size_t size;
    size_t bytes; /* all that it takes, but for its threads' stacks */
    /* The plan for its present sizes, as a model to ask about the tensors and layers of a run. It is a part
     * of the runner's model, and is not freed. */
    const bt_model *plan;
} bt_runner_info;

BT_API bt_status bt_runner_describe(const bt_runner *runner, bt_runner_info *info);

/* One tensor's memory, aligned to its element size. `bytes` says which form it holds: give the
 * tensor's `bytes` for the ONNX type, or its `stored_bytes` for quantized values as they are. A quantized
 * input also needs `quantized` in bt_run_options. */
typedef struct {
    void *data;
    size_t bytes;
} bt_buffer;

/* A buffer of constant data, for bt_run's inputs. */
static inline bt_buffer bt_input(const void *data, size_t bytes) {
#if defined(__cplusplus)
    bt_buffer buffer = {const_cast<void *>(data), bytes};
#else
    bt_buffer buffer = {(void *)(uintptr_t)data, bytes};
#endif
    return buffer;
}

typedef struct {
    size_t size;
    /* Seconds. Checked between layers. */
    double timeout;
    /* If set, one buffer for each bt_model_tensor, of its `stored_bytes`, to receive its stored values.
     * Buffers whose `data` is NULL are left out. These and the layers are those of the runner's plan. */
    const bt_buffer *tensors;
    /* If set, receives the seconds that each bt_model_layer took. With this or `tensors`, layers that would
     * run together run in turn, which is slower on several threads. */
    double *layer_seconds;
    /* If not 0, an input of `stored_bytes` holds values that are quantized with its scale and zero point.
     * Otherwise it is refused, since 8-bit pixels have that size too. */
    size_t quantized;
} bt_run_options;

/* Runs the model once, and allocates nothing. Inputs are only read. No output may overlap another buffer.
 * After an error the outputs are undefined, and the runner stays usable. The caller's rounding mode and
 * flush-to-zero change nothing. */
BT_API bt_status bt_run(bt_runner *runner, const bt_buffer *inputs, size_t input_count,
                        const bt_buffer *outputs, size_t output_count, const bt_run_options *options);

/* ---- Lengths ----
 *
 * A model compiled with --dim can have named sizes, and a plan for each combination of their values. The
 * model describes its greatest plan, and a new runner is at that one's sizes. */

typedef struct {
    size_t size;
    const char *name;
    size_t count, values[BT_MAX_PLANS]; /* those that have plans, from the least */
    size_t padded; /* 1 if it takes every value from 1 to the greatest, and 0 if only those listed */
} bt_dim_info;

BT_API bt_status bt_model_dim(const bt_model *model, size_t index, bt_dim_info *info);

/* Sets a named size for the runs that follow, which take the smallest plan that fits. Buffers then hold
 * exactly that size: the runner pads inputs and cuts outputs. It allocates nothing. A size that the model
 * does not take is BT_ERROR_ARGUMENT, and changes nothing. */
BT_API bt_status bt_runner_resize(bt_runner *runner, const char *dim, size_t size);

/* As bt_model_input and bt_model_output, at the runner's present sizes. */
BT_API bt_status bt_runner_input(const bt_runner *runner, size_t index, bt_tensor_info *info);
BT_API bt_status bt_runner_output(const bt_runner *runner, size_t index, bt_tensor_info *info);

/* ---- Streams ----
 *
 * A model compiled with --state carries state from run to run. It starts at zero, and each runner has its
 * own, so one runner is one stream. A run that fails leaves it as it was. So does a frame with NaN or
 * infinity in an input or in its new state, which is BT_ERROR_VALUE. */

/* Starts a new stream. */
BT_API bt_status bt_runner_reset(bt_runner *runner);

/* The state as `state_bytes` bytes: each bt_model_state in turn, row-major and with nothing between them.
 * Any runner of the same artifact, on any CPU, carries on from them with the same output bytes. */
BT_API bt_status bt_runner_read_state(const bt_runner *runner, void *state, size_t bytes);
BT_API bt_status bt_runner_restore_state(bt_runner *runner, const void *state, size_t bytes);

/* ---- Frames ---- */

typedef enum {
    BT_RGB = 1, /* three bytes a pixel */
    BT_BGR = 2,
    BT_GRAY = 3, /* one byte a pixel */
    BT_NV12 = 4  /* rows of Y, and half as many of U, V pairs; BT.601 with Y from 16 to 235; even sides */
} bt_pixel_format;

typedef struct {
    size_t size;
    bt_pixel_format format;
    size_t width, height; /* at most 65,535 each, and 64,000,000 pixels */
    const void *pixels;
    size_t bytes;       /* that can be read at `pixels` */
    size_t stride;      /* bytes from one row to the next; default: the rows have no padding */
    const void *chroma; /* NV12's rows of U and V, with the same stride; default: after the rows of Y */
    size_t chroma_bytes;
} bt_frame;

/* Where a frame lies in the input. The input's point x is the frame's (x - offset_x) / scale_x. */
typedef struct {
    size_t size;
    double scale_x, scale_y, offset_x, offset_y;
} bt_placement;

/* Resizes, pads and crops a frame by the model's recipe, to the bytes that `bittrue.preprocess` gives. The
 * model must take uint8 pixels, as one compiled with --camera does. `input` receives one image of its
 * batch, and must not overlap the frame. `placement` may be NULL. It allocates nothing, and any number of
 * threads may call it. BT_ERROR_UNSUPPORTED means that the recipe needs Python. */
BT_API bt_status bt_preprocess(const bt_model *model, const bt_frame *frame, bt_buffer input,
                               bt_placement *placement);

typedef enum {
    BT_LINEAR = 0, /* OpenCV's, with no antialiasing; the others are Pillow's */
    BT_NEAREST = 1,
    BT_BOX = 2,
    BT_BILINEAR = 3,
    BT_HAMMING = 4,
    BT_BICUBIC = 5,
    BT_LANCZOS = 6
} bt_filter;

typedef struct {
    size_t size;
    bt_filter filter;
    bt_pixel_format format; /* of the output: BT_RGB, the default, BT_BGR or BT_GRAY */
    size_t width, height;   /* of the resized frame */
    size_t left, top;       /* where the part of it that is written starts */
    size_t columns, rows;   /* of that part; default: all the rest */
    size_t stride;          /* bytes from one row of the output to the next; default: no padding */
    bt_buffer scratch;      /* default: the stack. 4 * (width + 20) * (height + 20) of the frame always do. */
} bt_resize_options;

/* The resizing that bt_preprocess does, with no model. `out` must not overlap the frame. */
BT_API bt_status bt_resize(const bt_frame *frame, const bt_resize_options *options, bt_buffer out);

#ifdef __cplusplus
}
#endif
#endif
