/* Loading a model: its plans, the sizes that tell them apart, and its memory. */
#include "load.h"

#include "float_modes.h"

/* ---- Named sizes ---- */

/* The number of the size whose record is at `where`. The first plan introduces them. */
static bt_status find_dim(bt_loader *l, uint32_t where, size_t *found) {
    bt_model *plan = l->model;
    for (*found = 0; *found < plan->dim_count; ++*found)
        if (plan->dims[*found].where == where) return BT_OK;
    bt_table table = {.where = where, .count = 1};
    bt_dim_record r;
    BT_REQUIRE(plan, plan == plan->plans && *found < BT_MAX_DIMS && bt_inside_file(l->file, table, sizeof r),
               "bad named size");
    BT_READ_RECORD(r, l->file, table, 0);
    BT_REQUIRE_KNOWN(plan, r.padded <= 1, "field");
    plan->dims[plan->dim_count++] = (bt_dim){.where = where, .padded = r.padded};
    return bt_keep_text(l, r.name, &plan->dims[*found].name);
}

static bt_status read_axes(bt_loader *l, bt_port *port) {
    const bt_tensor *t = port->tensor;
    if (!t->offset || t->is_state) return BT_OK;
    bt_table table = {.where = (uint32_t)t->offset, .count = 1};
    uint32_t places[BT_MAX_RANK];
    BT_REQUIRE(t, bt_inside_file(l->file, table, sizeof places), "bad named size");
    BT_READ_RECORD(places, l->file, table, 0);
    for (size_t axis = 0, dim; axis < BT_MAX_RANK; axis++) {
        if (!places[axis]) continue;
        BT_REQUIRE_KNOWN(t, axis < t->rank, "field");
        BT_TRY(find_dim(l, places[axis], &dim));
        size_t *size = &l->model->sizes[dim];
        BT_REQUIRE(t, !*size || *size == t->shape[axis], "bad named size");
        *size = t->shape[axis];
        port->dims[axis] = (uint8_t)(dim + 1);
    }
    return BT_OK;
}

/* ---- Plans ---- */

/* A runner's buffers and its state must serve every plan. */
static bool is_like(const bt_model *plan, const bt_model *first) {
    bool alike = plan->input_count == first->input_count && plan->output_count == first->output_count &&
                 plan->state_count == first->state_count;
    for (size_t i = 0; alike && i < plan->input_count + plan->output_count; i++) {
        const bt_port *a = &plan->ports[i];
        const bt_port *b = &first->ports[i];
        alike = a->tensor->dtype == b->tensor->dtype && a->tensor->rank == b->tensor->rank &&
                !memcmp(a->dims, b->dims, sizeof a->dims) &&
                (!a->tensor->is_state || a->tensor->bytes == b->tensor->bytes);
    }
    for (size_t dim = 0; dim < plan->dim_count; dim++) alike &= plan->sizes[dim] <= first->sizes[dim];
    return alike && (plan == first || plan->dim_count);
}

static bt_status read_identity(bt_loader *l) {
    l->model->id = l->record.id;
    BT_TRY(bt_keep_text(l, l->record.name, &l->model->name));
    BT_TRY(bt_keep_text(l, l->record.version, &l->model->version));
    return bt_keep_text(l, l->record.recipe, &l->model->recipe);
}

static bt_status read_plans(bt_loader *l, bt_table records, bt_model *first) {
    for (size_t i = 0; i < records.count; i++) {
        BT_READ_RECORD(l->record, l->file, records, i);
        l->kept_slots += 2 * (size_t)l->record.tensors.count;
    }
    l->kept = bt_model_allocate(first, l->kept_slots, sizeof *l->kept);
    if (!l->kept) return bt_out_of_memory();
    BT_READ_RECORD(l->record, l->file, records, 0);
    l->model = first;
    BT_TRY(read_identity(l));

    const bt_model shared = *first;
    for (size_t i = 0; i < records.count; i++) {
        bt_model *plan = l->model = &first[i];
        size_t dim_count = first->dim_count;
        *plan = shared;
        plan->dim_count = dim_count;
        if (i) memcpy(plan->dims, first->dims, sizeof plan->dims);
        BT_READ_RECORD(l->record, l->file, records, i);
        BT_TRY(bt_read_plan(l));
        for (size_t port = 0; port < plan->input_count + plan->output_count; port++)
            BT_TRY(read_axes(l, &plan->ports[port]));
        BT_REQUIRE(plan, is_like(plan, first), "its plans do not match");
        plan->allocator = NULL;
    }
    return BT_OK;
}

/* ---- The interface ---- */

typedef struct {
    bt_file file;
    bt_load_options options;
    bt_kernels kernels;
    bt_table plans;
} request;

static bt_status read_request(request *r, const void *bytes, size_t size, const bt_load_options *given) {
    r->file = (bt_file){.bytes = bytes, .size = size};
    BT_TRY(bt_read_options(&r->options, sizeof r->options, given));
    if (!r->options.memory != !r->options.memory_bytes) return bt_memory_half_set();
    if (!bt_find_kernels(r->options.isa, &r->kernels))
        return bt_fail(BT_ERROR_UNSUPPORTED,
                       "there are no '%.50s' kernels for this CPU. Choose from %s to portable.",
                       r->options.isa, bt_isa_name(0));
    return bt_open_model(&r->file, r->options.model, &r->plans);
}

static bt_status load(const request *r, bt_allocator *allocator, bt_model **model) {
    allocator->max_bytes = ((uint64_t)BT_MODEL_SPARE_MIB << 20) + (uint64_t)BT_MODEL_GROWTH * r->file.size;
    bt_model *first = *model = bt_allocate(allocator, r->plans.count, sizeof *first);
    bt_status status = first ? BT_OK : bt_out_of_memory();
    bt_float_modes callers;
    bt_default_float_modes(&callers);
    if (status == BT_OK && !bt_is_measuring(allocator)) status = bt_check_arithmetic(&r->kernels);
    if (status == BT_OK) {
        bt_loader l = {.file = r->file, .in_place = r->options.in_place};
        first->kernels = r->kernels;
        first->allocator = allocator;
        first->plans = first;
        first->plan_count = r->plans.count;
        status = read_plans(&l, r->plans, first);
    }
    bt_restore_float_modes(&callers);
    if (allocator->too_large)
        return bt_fail(BT_ERROR_MEMORY,
                       "loading the model would pass the limit of %d MiB more than %d times the artifact's "
                       "size. Compile it in parts.",
                       BT_MODEL_SPARE_MIB, BT_MODEL_GROWTH);
    if (status == BT_ERROR_MEMORY && r->options.memory)
        return bt_fail(
            BT_ERROR_MEMORY,
            "the model does not fit in the %zu bytes given. Give as many as bt_model_measure says.",
            r->options.memory_bytes);
    return status;
}

/* A load that counts what it asks for, and neither packs nor copies the weights. */
static bt_status measure(const request *r, size_t threads, uint64_t *model_bytes, uint64_t *runner_bytes) {
    bt_allocator allocator = {.too_large = false};
    bt_model *model;
    if (r->options.memory) allocator.spare = bt_region_in(r->options.memory, r->options.memory_bytes);
    bt_status status = load(r, &allocator, &model);
    *model_bytes = bt_region_needs(&allocator.region);
    *runner_bytes = status == BT_OK ? bt_runner_needs(model, threads) : 0;
    bt_return_borrowed(&allocator);
    return status;
}

bt_status bt_model_measure(const void *bytes, size_t size, const bt_load_options *given,
                           const bt_runner_options *given_runner, bt_memory_info *info) {
    if (!bytes) return bt_fail(BT_ERROR_ARGUMENT, "bt_model_measure needs an artifact's bytes.");
    request r;
    bt_runner_options runner;
    uint64_t model_bytes, runner_bytes;
    BT_TRY(bt_read_runner_options(&runner, given_runner));
    BT_TRY(read_request(&r, bytes, size, given));
    BT_TRY(measure(&r, runner.threads, &model_bytes, &runner_bytes));
    if ((model_bytes | runner_bytes) > PTRDIFF_MAX) return bt_out_of_memory();
    bt_memory_info ours = {.model_bytes = (size_t)model_bytes, .runner_bytes = (size_t)runner_bytes};
    return bt_write_info(info, &ours, sizeof ours);
}

static bt_status find_region(const request *r, bt_region *region) {
    if (r->options.memory) {
        *region = bt_region_in(r->options.memory, r->options.memory_bytes);
        return BT_OK;
    }
    uint64_t model_bytes, runner_bytes;
    BT_TRY(measure(r, 1, &model_bytes, &runner_bytes));
    return bt_open_region(region, model_bytes, BT_FOR_WEIGHTS);
}

bt_status bt_model_load(const void *bytes, size_t size, const bt_load_options *given, bt_model **model) {
    if (model) *model = NULL;
    if (!bytes || !model)
        return bt_fail(BT_ERROR_ARGUMENT, "bt_model_load needs bytes and a place for the model.");
    request r;
    bt_allocator allocator = {.too_large = false};
    bt_model *loaded;
    BT_TRY(read_request(&r, bytes, size, given));
    BT_TRY(find_region(&r, &allocator.region));
    bt_status status = load(&r, &allocator, &loaded);
    if (status != BT_OK) {
        bt_close_region(allocator.region);
        return status;
    }
    loaded->region = allocator.region;
    *model = loaded;
    return BT_OK;
}

void bt_model_free(bt_model *model) {
    if (model) bt_close_region(model->region);
}
