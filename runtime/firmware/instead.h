/* What firmware has in place of the library's definitions. `bittrue embed` puts each where its name is first
 * declared. The library has checked the artifact by then, and nothing can fail but a model's inputs. */

typedef struct {
    bt_space space;
    bt_dtype dtype;
    size_t count;
    const void *data;
} bt_tensor;

struct bt_model {
    bt_kernels kernels;
    char *room;               /* what is still free of the step's part of the arena */
    const uint32_t *recorded; /* the planner's next answer, or the place of its next block */
    const char *constants;
};

#define bt_fail(status, ...) (status)
#define bt_out_of_memory() BT_ERROR_MEMORY
#define bt_name_kernel(step, name, variant) ((void)0)

/* A condition may also fill in a plan. */
#define BT_REQUIRE(owner, condition, what) ((void)(condition))
#define BT_REQUIRE_KNOWN(owner, condition, what) ((void)(condition))

static void *bt_model_allocate(bt_model *model, uint64_t count, size_t size) {
    size_t bytes = (size_t)count * size;
    model->room += bt_round_up(bytes, BT_ALIGNMENT);
    return memset(model->room - bt_round_up(bytes, BT_ALIGNMENT), 0, bytes);
}

#define BT_DERIVING false
#define BT_ANSWER(model, value) (*(model)->recorded++)
#define bt_derived(model, count, size) ((void *)((model)->constants + *(model)->recorded++))
#define bt_packed_weights(model, w, layout, bytes, fresh) (*(fresh) = false, bt_derived(model, bytes, 1))

#define bt_winograd_is_exact(p) false
#define bt_plan_winograd(step, model, p) BT_ERROR_UNSUPPORTED

#define UNROLLED_BY_8

/* A loop for each type that the model holds, and no other. */
BT_INLINE void convert(bool loading, const bt_block *b, const float *in, float *out, size_t pitch) {
#define CASE(type)                                                                                           \
    if (b->dtype == type) convert_rows(loading, type, *b, b->data, in, out, pitch);
    if (loading) {
        BT_LOADED_TYPES(CASE)
    } else {
        BT_STORED_TYPES(CASE)
    }
#undef CASE
}

static void apply(bt_function function, const float *a, const float *b, const float *c, float *restrict out,
                  size_t n) {
#define CASE(name, arity)                                                                                    \
    for (size_t i = 0; function == name && i < n; i++) out[i] = evaluate(name, a[i], b[i], c[i]);
    BT_APPLIED_FUNCTIONS(CASE)
#undef CASE
}
