/* stream ARTIFACT: state is each runner's own, can be moved, and outlives a run that fails. */
#include <math.h>

#include "test.h"

static void fail_in_each_way(sample *s, bt_runner *runner, char *state) {
    size_t bytes = s->info.state_bytes;
    CHECK(sample_run(s, runner, &(bt_run_options){.size = sizeof(bt_run_options), .timeout = 1e-9}) ==
          BT_ERROR_TIMEOUT);
    float *last = (float *)((char *)s->inputs->data + s->inputs->bytes) - 1;
    float sound = *last;
    *last = -INFINITY;
    CHECK(sample_run(s, runner, NULL) == BT_ERROR_VALUE);
    *last = sound;
    CHECK(bt_runner_read_state(runner, state, bytes - 1) == BT_ERROR_ARGUMENT);
    CHECK(bt_runner_restore_state(runner, NULL, bytes) == BT_ERROR_ARGUMENT);
    CHECK(bt_runner_reset(NULL) == BT_ERROR_ARGUMENT);
    memset(state, 0xff, bytes);
    CHECK(bt_runner_restore_state(runner, state, bytes) == BT_ERROR_VALUE);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    bt_model *model = load_model(argv[1]);
    sample s = sample_create(model, false);
    bt_tensor_info info = {.size = sizeof info};
    CHECK(s.info.inputs == 1 && s.info.outputs == 1 && s.info.states == 2 && s.info.state_bytes == 40);
    CHECK(!bt_model_state(model, 1, &info) && !strcmp(info.name, "sum") && bt_model_state(model, 2, &info));
    bt_runner *first = create_runner(model, 1);
    bt_runner *second = create_runner(model, 1);
    char *state = malloc(s.info.state_bytes);

    uint64_t hashes[4];
    for (size_t i = 0; i < COUNT(hashes); i++) hashes[i] = sample_hash(&s, first);
    CHECK(hashes[0] != hashes[1] && hashes[2] != hashes[3] && !bt_runner_reset(first));
    for (size_t i = 0; i < COUNT(hashes) - 1; i++) {
        fail_in_each_way(&s, first, state);
        CHECK(sample_hash(&s, first) == hashes[i]);
    }
    CHECK(sample_hash(&s, second) == hashes[0]);
    CHECK(!bt_runner_read_state(first, state, s.info.state_bytes));
    CHECK(!bt_runner_restore_state(second, state, s.info.state_bytes));
    CHECK(sample_hash(&s, second) == hashes[3]);

    free(state);
    bt_runner_free(first);
    bt_runner_free(second);
    sample_free(&s);
    bt_model_free(model);
    return 0;
}
