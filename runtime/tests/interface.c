/* interface ARTIFACT LOOKUP: wrong arguments and indices, timeouts, structs of other sizes, and rounding
 * modes. */
#include <fenv.h>

#include "test.h"

static void refuse_wrong_buffers(sample *s, bt_runner *runner) {
    CHECK(bt_run(NULL, s->inputs, s->info.inputs, s->outputs, s->info.outputs, NULL) == BT_ERROR_ARGUMENT);
    CHECK(bt_run(runner, s->inputs, s->info.inputs, s->outputs, s->info.outputs - 1, NULL) ==
          BT_ERROR_ARGUMENT);
    bt_buffer *both[] = {s->inputs, s->outputs};
    for (size_t side = 0; side < COUNT(both); side++) {
        bt_buffer right = *both[side];
        bt_buffer wrong[] = {
            {NULL, right.bytes}, {right.data, right.bytes - 4}, {(char *)right.data + 1, right.bytes}};
        for (size_t i = 0; i < COUNT(wrong); i++) {
            *both[side] = wrong[i];
            CHECK(sample_run(s, runner, NULL) == BT_ERROR_ARGUMENT);
        }
        *both[side] = right;
    }
}

static void take_quantized_inputs_on_request(const bt_model *model, bt_runner *runner) {
    sample s = sample_create(model, true);
    CHECK(sample_run(&s, runner, NULL) == BT_ERROR_ARGUMENT && strstr(bt_last_error(), "`quantized`"));
    CHECK(!sample_run(&s, runner, &(bt_run_options){.size = sizeof(bt_run_options), .quantized = 1}));
    sample_free(&s);
}

static void allow_other_struct_sizes(const bt_model *model) {
    bt_model_info older = {.size = offsetof(bt_model_info, inputs), .inputs = 77};
    CHECK(!bt_model_describe(model, &older) && older.name && older.inputs == 77);
    CHECK(bt_model_describe(model, &(bt_model_info){0}) == BT_ERROR_ARGUMENT);
    struct {
        bt_runner_options known;
        size_t added;
    } newer = {.known = {.size = sizeof newer, .threads = 1}};
    bt_runner *runner;
    CHECK(!bt_runner_create(model, &newer.known, &runner));
    bt_runner_free(runner);
    newer.added = 1;
    CHECK(bt_runner_create(model, &newer.known, &runner) == BT_ERROR_UNSUPPORTED && !runner);
}

static void refuse_wrong_indices(const char *lookup) {
    bt_model *model = load_model(lookup);
    sample s = sample_create(model, false);
    bt_runner *runner = create_runner(model, 1);
    int32_t *ids = memcpy(s.inputs->data, (int32_t[]){4, -5, 0}, s.inputs->bytes);
    uint64_t expected = sample_hash(&s, runner);
    ids[2] = 5;
    CHECK(sample_run(&s, runner, NULL) == BT_ERROR_INDEX && strstr(bt_last_error(), "index 5 is outside"));
    ids[2] = 0;
    CHECK(sample_hash(&s, runner) == expected);
    bt_runner_free(runner);
    sample_free(&s);
    bt_model_free(model);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    refuse_wrong_indices(argv[2]);
    bt_model *model = load_model(argv[1]);
    sample s = sample_create(model, false);
    bt_runner *runner = create_runner(model, 1);
    uint64_t expected = sample_hash(&s, runner);

    refuse_wrong_buffers(&s, runner);
    take_quantized_inputs_on_request(model, runner);
    allow_other_struct_sizes(model);
    bt_tensor_info info = {.size = sizeof info};
    CHECK(bt_model_input(model, s.info.inputs, &info) == BT_ERROR_ARGUMENT);
    CHECK(bt_model_tensor(model, s.info.tensors, &info) == BT_ERROR_ARGUMENT);
    bt_run_options hurried = {.size = sizeof hurried, .timeout = 1e-9};
    CHECK(sample_run(&s, runner, &hurried) == BT_ERROR_TIMEOUT);
    CHECK(sample_hash(&s, runner) == expected);
    bt_runner_free(runner);
    bt_model_free(model);

    CHECK(!fesetround(FE_UPWARD));
    model = load_model(argv[1]);
    runner = create_runner(model, 1);
    CHECK(sample_hash(&s, runner) == expected && fegetround() == FE_UPWARD);
    bt_runner_free(runner);
    bt_model_free(model);
    sample_free(&s);
    return 0;
}
