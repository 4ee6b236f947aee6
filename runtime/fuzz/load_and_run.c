/* The libFuzzer target. It repairs the checksum, so that changes reach the checks behind it. */
#include "../tests/test.h"

enum { MAX_BYTES = 1 << 20, MAX_MACS = 1 << 22 };

/* A valid file may ask for gigabytes or hours, which would tell us nothing. */
static bool is_cheap(const bt_model *model) {
    bt_model_info info = {.size = sizeof info};
    CHECK(!bt_model_describe(model, &info));
    uint64_t bytes = info.arena_bytes;
    for (size_t i = 0; i < info.tensors; i++) {
        bt_tensor_info tensor = {.size = sizeof tensor};
        CHECK(!bt_model_tensor(model, i, &tensor));
        bytes += tensor.bytes;
    }
    for (size_t i = 0; i < info.layers; i++) {
        bt_layer_info layer = {.size = sizeof layer};
        CHECK(!bt_model_layer(model, i, &layer));
        if (layer.macs > MAX_MACS) return false;
    }
    return bytes <= MAX_BYTES;
}

static void run_plan(bt_runner *runner, bool stored) {
    bt_runner_info now = {.size = sizeof now};
    CHECK(!bt_runner_describe(runner, &now));
    if (!is_cheap(now.plan)) return;
    sample s = sample_for(runner, stored);
    bt_status status = sample_run(
        &s, runner,
        &(bt_run_options){.size = sizeof(bt_run_options), .tensors = s.tensors, .quantized = stored});
    CHECK(status == BT_OK || status == BT_ERROR_INDEX || status == BT_ERROR_VALUE);
    sample_free(&s);
}

static bool run(const bt_model *model, bool stored) {
    bt_runner *runner;
    if (!is_cheap(model) || bt_runner_create(model, NULL, &runner)) return false;
    run_plan(runner, stored);
    bt_dim_info dim = {.size = sizeof dim};
    for (size_t i = 0; !bt_model_dim(model, i, &dim); i++)
        for (size_t k = 0; k < dim.count; k++)
            if (!bt_runner_resize(runner, dim.name, dim.values[k] - dim.padded)) run_plan(runner, stored);
    bt_runner_free(runner);
    return true;
}

bool load_and_run(const uint8_t *data, size_t size) {
    if (size < 16) return false;
    size_t sets = 0;
    while (bt_isa_name(sets)) sets++;
    /* The checksum's own bytes are free to make the other choices. */
    bt_load_options options = {
        .size = sizeof options, .isa = bt_isa_name(data[12] % sets), .in_place = data[13] / 2 % 2};
    uint8_t *artifact = memcpy(malloc(size), data, size);
    repair_checksum(artifact, size);
    bt_model *model;
    bt_status status = bt_model_load(artifact, size, &options, &model);
    if (!options.in_place) free(artifact); /* a model that still points into it is a fault too */
    CHECK(status ? !model && *bt_last_error() : model != NULL);
    bool ran = model && run(model, data[13] % 2);
    bt_model_free(model);
    if (options.in_place) free(artifact);
    return ran;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    random_seed(0);
    load_and_run(data, size);
    return 0;
}
