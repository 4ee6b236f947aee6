/* From a file's records to one plan of a model. Nothing in the file is trusted. */
#include "load.h"

#include "chain.h"
#include "ops/map.h"

#include <math.h>

bt_status bt_keep_text(bt_loader *l, uint32_t where, const char **text) {
    *text = bt_file_text(l->file, where);
    if (!*text) return bt_damaged("model", "a name lies outside the file");
    if (l->in_place) return BT_OK;
    char *copy = bt_allocate_weights(l->model->allocator, strlen(*text) + 1);
    if (!copy) return bt_out_of_memory();
    if (!bt_is_measuring(l->model->allocator)) *text = strcpy(copy, *text);
    return BT_OK;
}

/* Spare fields are zero, until a later format gives them a meaning. */
static bool is_zero(const void *spare, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const char *)spare)[i]) return false;
    return true;
}

/* The same for those of a record's eight sizes, axes or strides that lie past its rank. */
static bool is_zero_past(uint32_t rank, const void *words) {
    return is_zero((const uint32_t *)words + rank, (BT_MAX_RANK - rank) * sizeof(uint32_t));
}

/* The number of elements, or 0 if the shape is empty or past the limits. */
static size_t read_shape(uint32_t rank, const uint32_t *sizes, size_t element, size_t *shape) {
    if (rank > BT_MAX_RANK) return 0;
    uint64_t count = 1;
    for (size_t i = 0; i < rank; i++) {
        shape[i] = sizes[i];
        count *= sizes[i];
        if (count > BT_MAX_TENSOR_BYTES / element) return 0;
    }
    return (size_t)count;
}

static bool valid_zero_point(bt_dtype dtype, int32_t z) {
    switch (dtype) {
    case BT_UINT8: return z >= 0 && z <= UINT8_MAX;
    case BT_INT8: return z >= INT8_MIN && z <= INT8_MAX;
    case BT_UINT16: return z >= 0 && z <= UINT16_MAX;
    case BT_INT16: return z >= INT16_MIN && z <= INT16_MAX;
    default: return z == 0;
    }
}

static bt_status read_tensor(bt_loader *l, size_t index) {
    bt_model *model = l->model;
    bt_tensor *t = &model->tensors[index];
    bt_tensor_record r;
    BT_READ_RECORD(r, l->file, l->record.tensors, index);
    t->name = "a constant";
    if (r.space != BT_CONSTANT) BT_TRY(bt_keep_text(l, r.name, &t->name));
    size_t element = bt_element_bytes(r.dtype);
    BT_REQUIRE_KNOWN(t, element, "type");
    BT_REQUIRE_KNOWN(t, r.space <= BT_PORT, "space");
    t->count = read_shape(r.rank, r.shape, element, t->shape);
    BT_REQUIRE(t, t->count, "bad shape");
    BT_REQUIRE_KNOWN(t,
                     is_zero_past(r.rank, r.shape) && is_zero_past(r.rank, r.perm) &&
                         (r.space != BT_PORT || r.where <= 1 || l->file.version >= 3),
                     "field");
    t->dtype = (bt_dtype)r.dtype;
    t->space = (bt_space)r.space;
    t->offset = r.where;
    t->is_state = r.space == BT_PORT && r.where == 1;
    t->rank = r.rank;
    t->bytes = t->count * element;
    t->scale = r.scale;
    t->zero_point = r.zero_point;
    BT_REQUIRE(t, isfinite(r.scale) && r.scale >= 0 && valid_zero_point(t->dtype, r.zero_point), "bad scale");

    unsigned seen = 0;
    for (size_t i = 0; i < t->rank; i++) {
        BT_REQUIRE(t, r.perm[i] < t->rank && !(seen >> r.perm[i] & 1), "bad order of axes");
        BT_REQUIRE(t, t->space != BT_PORT || r.perm[i] == i, "a port's axes are out of order");
        t->perm[i] = r.perm[i];
        seen |= 1u << r.perm[i];
    }

    uint64_t end = (uint64_t)r.where + t->bytes;
    if (t->space == BT_CONSTANT) {
        BT_REQUIRE(t, end <= l->file.size, "it lies outside the file");
        return BT_OK;
    }
    BT_REQUIRE(t, model->activation_count == index, "it follows a constant");
    model->activation_count++;
    BT_REQUIRE(t, t->space == BT_PORT || (end <= model->arena_bytes && r.where % element == 0),
               "it lies outside the arena");
    return BT_OK;
}

static bt_status read_view(bt_loader *l, size_t index, const bt_step *step, bt_view *v) {
    bt_view_record r;
    BT_READ_RECORD(r, l->file, l->record.views, index);
    if (r.tensor == BT_NONE) {
        r.tensor = 0;
        BT_REQUIRE_KNOWN(step, is_zero(&r, sizeof r), "field");
        return BT_OK;
    }
    BT_REQUIRE(step, r.tensor < l->model->tensor_count, "no such tensor");
    v->index = r.tensor;
    v->tensor = &l->model->tensors[r.tensor];
    if (!v->tensor->uses++) v->tensor->first_user = step;
    v->tensor->last_user = step;
    v->dtype = v->tensor->dtype;
    v->element = bt_element_bytes(v->dtype);
    v->count = read_shape(r.rank, r.shape, 1, v->shape);
    BT_REQUIRE(step, v->count, "bad shape");
    BT_REQUIRE_KNOWN(step, is_zero_past(r.rank, r.shape) && is_zero_past(r.rank, r.strides), "field");
    v->rank = r.rank;
    v->offset = r.offset;
    v->scale = r.scale;
    v->zero_point = r.zero_point;
    BT_REQUIRE(step, isfinite(r.scale) && r.scale > 0 && valid_zero_point(v->dtype, r.zero_point),
               "bad scale");

    int64_t first = r.offset;
    int64_t last = r.offset;
    for (size_t i = 0; i < v->rank; i++) {
        v->strides[i] = v->shape[i] > 1 ? r.strides[i] : 0;
        *(r.strides[i] < 0 ? &first : &last) += (int64_t)r.strides[i] * (r.shape[i] - 1);
    }
    BT_REQUIRE(step, first >= 0 && last < (int64_t)v->tensor->count, "a view lies outside its tensor");
    return BT_OK;
}

/* Gives a constant memory that lasts. Tensors that start at one place in the file share a copy, so the
 * first rows of a table cost nothing more in a shorter plan. */
static bt_status keep_constant(bt_loader *l, bt_tensor *t) {
    const uint8_t *source = l->file.bytes + t->offset;
    bool aligned = (uintptr_t)source % bt_element_bytes(t->dtype) == 0;
    if (l->in_place && aligned) {
        t->kept = source;
        return BT_OK;
    }
    size_t slot = (size_t)(t->offset * UINT64_C(0x9E3779B97F4A7C15) >> 32) % l->kept_slots;
    for (const bt_tensor *other; (other = l->kept[slot]); slot = (slot + 1) % l->kept_slots)
        if (other->offset == t->offset && other->bytes >= t->bytes && other->dtype == t->dtype) {
            t->kept = other->kept;
            return BT_OK;
        }
    bt_allocator *allocator = l->model->allocator;
    bool counted = aligned && bt_is_measuring(allocator);
    void *copy = counted ? bt_allocate_weights(allocator, t->bytes) : bt_allocate(allocator, t->bytes, 1);
    if (!copy) return bt_out_of_memory();
    t->kept = counted ? source : memcpy(copy, source, t->bytes);
    l->kept[slot] = t;
    return BT_OK;
}

/* What is repacked is read in the file, by whose addresses all layers and plans find one packing of it. */
static bt_status offer_constants(bt_loader *l, const bt_step *step, uint32_t repacked) {
    for (size_t i = 1; i < step->view_count; i++) {
        bt_tensor *t = step->views[i].tensor;
        if (t && t->space == BT_CONSTANT) t->data = l->file.bytes + t->offset;
    }
    for (size_t i = 1; i < step->view_count; i++) {
        bt_tensor *t = step->views[i].tensor;
        if (!t || t->space != BT_CONSTANT || repacked >> i & 1) continue;
        if (!t->kept) BT_TRY(keep_constant(l, t));
        t->data = t->kept;
    }
    return BT_OK;
}

static bt_status read_step(bt_loader *l, size_t index) {
    bt_model *model = l->model;
    bt_step *step = &model->steps[index];
    bt_op_record r;
    BT_READ_RECORD(r, l->file, l->record.ops, index);
    BT_TRY(bt_keep_text(l, r.name, &step->name));
    size_t used = 0;
    const bt_operator *op = bt_operator_of(r.kind, &used);
    BT_REQUIRE_KNOWN(step, op, "operator");
    BT_REQUIRE_KNOWN(step, is_zero(r.parameters + used, sizeof r.parameters - used * sizeof *r.parameters),
                     "parameter");
    BT_REQUIRE(step, (uint64_t)r.first_view + r.view_count <= l->record.views.count, "no such views");
    BT_REQUIRE(step, r.view_count >= op->min_views, "too few operands");
    BT_REQUIRE_KNOWN(step, r.view_count <= op->max_views, "operand");
    memcpy(step->parameters, r.parameters, sizeof r.parameters);
    step->view_count = r.view_count;
    step->views = bt_model_allocate(model, r.view_count, sizeof(bt_view));
    if (!step->views) return bt_out_of_memory();

    for (size_t i = 0; i < step->view_count; i++) {
        BT_TRY(read_view(l, r.first_view + i, step, &step->views[i]));
        bt_tensor *t = step->views[i].tensor;
        BT_REQUIRE(step, t || op->optional >> i & 1, "an operand is missing");
        if (!t || i == 0) continue;
        BT_REQUIRE(step, t->space == BT_CONSTANT || t->is_input || t->last_writer,
                   "it reads what nothing wrote");
        BT_REQUIRE(step, !bt_overlap(t, step->views[0].tensor), "its output overlaps an operand");
    }
    BT_TRY(offer_constants(l, step, op->repacked));
    bt_tensor *out = step->views[0].tensor;
    BT_REQUIRE(step, (out->space == BT_ARENA || out->is_output) && bt_is_writable(&step->views[0]),
               "bad output");
    out->last_writer = step;

    bt_name_kernel(step, op->name, "");
    BT_TRY(op->prepare(step, model));
    model->scratch_bytes = bt_max(model->scratch_bytes, step->scratch_bytes);
    return BT_OK;
}

static bt_port_record port_record(const bt_loader *l, size_t index) {
    bool input = index < l->model->input_count;
    bt_port_record r;
    BT_READ_RECORD(r, l->file, input ? l->record.inputs : l->record.outputs,
                   input ? index : index - l->model->input_count);
    return r;
}

static bt_status read_port(bt_loader *l, size_t index) {
    bt_model *model = l->model;
    uint32_t tensor = port_record(l, index).tensor;
    BT_REQUIRE(model, tensor < model->tensor_count, "a port has no tensor");
    bt_tensor *t = &model->tensors[tensor];
    model->ports[index].tensor = t;
    BT_REQUIRE(t, t->space == BT_PORT && !t->is_input && !t->is_output, "not a port, or listed twice");
    *(index < model->input_count ? &t->is_input : &t->is_output) = true;
    return BT_OK;
}

/* Whether the step is a Map that only changes the type of its one input. */
static bool is_conversion(const bt_step *step) {
    return !strcmp(step->kernel, "map") && step->view_count == MAP_INPUTS + 1 &&
           !step->views[MAP_STEPS].tensor;
}

/* A conversion can be replaced by a copy only if it is all that touches the port. */
static bt_status read_conversion(bt_loader *l, size_t index) {
    bt_port *port = &l->model->ports[index];
    const bt_tensor *t = port->tensor;
    BT_REQUIRE(t, t->is_input || t->last_writer, "nothing writes this output");
    uint32_t conversion = port_record(l, index).conversion;
    if (conversion == BT_NONE) return BT_OK;
    BT_REQUIRE(t, conversion < l->model->step_count, "no such conversion");
    bt_step *step = &l->model->steps[conversion];
    BT_REQUIRE(t, is_conversion(step) && t->dtype == BT_FLOAT32 && t->uses == 1, "bad conversion");
    const bt_view *plain = &step->views[t->is_input ? 2 : 0];
    const bt_view *stored = &step->views[t->is_input ? 0 : 2];
    BT_REQUIRE(t,
               plain->tensor == t && plain->count == t->count && bt_is_dense(plain) && bt_is_dense(stored) &&
                   stored->tensor->space == BT_ARENA &&
                   (stored->dtype == BT_UINT8 || stored->dtype == BT_INT16),
               "its conversion has the wrong views");
    port->stored = stored;
    step->bypass = index + 1;
    return BT_OK;
}

static bt_status read_state(bt_model *model) {
    size_t marked = 0;
    for (size_t i = 0; i < model->input_count + model->output_count; i++)
        marked += model->ports[i].tensor->is_state;
    model->state_count = bt_divide_up(marked, 2);
    BT_REQUIRE(model, model->state_count <= bt_min(model->input_count, model->output_count), "bad state");
    for (size_t i = 1; i <= model->state_count; i++) {
        const bt_port *in = &model->ports[model->input_count - i];
        const bt_port *out = in + model->output_count;
        const bt_tensor *a = in->tensor;
        const bt_tensor *b = out->tensor;
        BT_REQUIRE(a,
                   a->is_state && b->is_state && !in->stored && !out->stored && a->dtype == b->dtype &&
                       !memcmp(a->shape, b->shape, sizeof a->shape) &&
                       a->bytes <= BT_MAX_TENSOR_BYTES - model->state_bytes,
                   "bad state");
        model->state_bytes += a->bytes;
    }
    return BT_OK;
}

bt_status bt_read_plan(bt_loader *l) {
    bt_model *model = l->model;
    const bt_model_record *r = &l->record;
    BT_REQUIRE(model, r->arena_bytes <= BT_MAX_ARENA_BYTES, "its arena is too large");
    model->arena_bytes = r->arena_bytes;
    model->input_count = r->inputs.count;
    model->output_count = r->outputs.count;
    model->tensor_count = r->tensors.count;
    model->step_count = r->ops.count;
    size_t ports = model->input_count + model->output_count;
    model->tensors = bt_model_allocate(model, model->tensor_count, sizeof(bt_tensor));
    model->steps = bt_model_allocate(model, model->step_count, sizeof(bt_step));
    model->ports = bt_model_allocate(model, ports, sizeof(bt_port));
    if (!model->tensors || !model->steps || !model->ports) return bt_out_of_memory();

    for (size_t i = 0; i < model->tensor_count; i++) BT_TRY(read_tensor(l, i));
    for (size_t i = 0; i < ports; i++) BT_TRY(read_port(l, i));
    for (size_t i = 0; i < model->step_count; i++) BT_TRY(read_step(l, i));
    for (size_t i = 0; i < ports; i++) BT_TRY(read_conversion(l, i));
    BT_TRY(bt_find_chains(model));
    return read_state(model);
}
