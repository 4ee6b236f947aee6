/* lengths PLANS: a runner takes any length up to its greatest plan, and a row's bytes never depend on it. */
#include "test.h"

enum { GREATEST = 9, BATCH = 2, WIDTH = 8 };

/* The ids of both samples, which start the same at every length. Buffers are exact, for the sanitizers. */
static float *run_at(bt_runner *runner, size_t length, int32_t last, bt_status expected) {
    bt_tensor_info in = {.size = sizeof in}, out = in;
    CHECK(!bt_runner_input(runner, 0, &in) && !bt_runner_output(runner, 0, &out));
    CHECK(in.shape[1] == length && !in.dims[0] && !strcmp(in.dims[1], "n") && !strcmp(out.dims[1], "n"));
    CHECK(out.bytes == BATCH * length * WIDTH * sizeof(float));
    int32_t *ids = malloc(in.bytes);
    for (size_t i = 0; i < BATCH * length; i++) ids[i] = (int32_t)(i / length + i % length) % 5;
    if (last) ids[BATCH * length - 1] = last;
    bt_buffer input = {ids, in.bytes}, output = {malloc(out.bytes), out.bytes};
    CHECK(bt_run(runner, &input, 1, &output, 1, NULL) == expected);
    input.bytes -= sizeof *ids;
    CHECK(bt_run(runner, &input, 1, &output, 1, NULL) == BT_ERROR_ARGUMENT);
    free(ids);
    return output.data;
}

static size_t planned(const bt_runner *runner) {
    bt_runner_info info = {.size = sizeof info};
    bt_tensor_info in = {.size = sizeof in};
    CHECK(!bt_runner_describe(runner, &info) && !bt_model_input(info.plan, 0, &in));
    return in.shape[1];
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    bt_model *model = load_model(argv[1]);
    bt_model_info info = {.size = sizeof info};
    bt_dim_info dim = {.size = sizeof dim};
    CHECK(!bt_model_describe(model, &info) && info.dims == 1 && info.plans == 3);
    CHECK(!bt_model_dim(model, 0, &dim) && !strcmp(dim.name, "n") && dim.padded && dim.count == 3);
    CHECK(dim.values[0] == 2 && dim.values[1] == 4 && dim.values[2] == GREATEST);
    CHECK(bt_model_dim(model, 1, &dim) == BT_ERROR_ARGUMENT);

    bt_runner *runner = create_runner(model, 1);
    float *whole = run_at(runner, GREATEST, 0, BT_OK); /* as a caller that knows of no sizes runs it */
    for (size_t length = 1; length <= GREATEST; length++) {
        CASE("length %zu", length);
        CHECK(!bt_runner_resize(runner, "n", length));
        CHECK(planned(runner) == (length <= 2 ? 2 : length <= 4 ? 4 : GREATEST));
        CHECK(bt_runner_resize(runner, "n", GREATEST + 1) == BT_ERROR_ARGUMENT);
        CHECK(strstr(bt_last_error(), "n is 10, but the model takes from 1 to 9"));
        CHECK(bt_runner_resize(runner, "n", 0) == BT_ERROR_ARGUMENT);
        CHECK(bt_runner_resize(runner, "m", 1) == BT_ERROR_ARGUMENT);
        CHECK(bt_runner_resize(runner, NULL, 1) == BT_ERROR_ARGUMENT);
        free(run_at(runner, length, 5, BT_ERROR_INDEX));
        float *rows = run_at(runner, length, 0, BT_OK);
        for (size_t b = 0; b < BATCH; b++)
            CHECK(!memcmp(rows + b * length * WIDTH, whole + b * GREATEST * WIDTH,
                          length * WIDTH * sizeof *rows));
        free(rows);
    }
    free(whole);
    bt_runner_free(runner);
    bt_model_free(model);
    return 0;
}
