// from_cpp MODEL.btm INPUT: bittrue.h as C++ uses it. Writes the first output.
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include <bittrue.h>

static std::vector<char> read_file(const char *path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

int main(int, char **argv) {
    const std::vector<char> artifact = read_file(argv[1]), pixels = read_file(argv[2]);
    bt_runner_options options = BT_INIT(bt_runner_options);
    options.threads = 2;
    bt_tensor_info info = BT_INIT(bt_tensor_info);
    bt_model *model = nullptr;
    bt_runner *runner = nullptr;
    if (bt_model_load(artifact.data(), artifact.size(), nullptr, &model) ||
        bt_runner_create(model, &options, &runner) || bt_model_output(model, 0, &info))
        return 1;
    std::vector<char> scores(info.bytes);
    const bt_buffer in = bt_input(pixels.data(), pixels.size()), out = {scores.data(), scores.size()};
    if (bt_run(runner, &in, 1, &out, 1, nullptr)) return 1;
    std::cout.write(scores.data(), static_cast<std::streamsize>(scores.size()));
    bt_runner_free(runner);
    bt_model_free(model);
}
