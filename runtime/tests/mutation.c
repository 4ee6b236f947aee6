/* mutation ARTIFACT...: a short, seeded run of the fuzzer's target, which needs no fuzzer. */
#include "test.h"

enum { MUTANTS = 3000 };

int main(int argc, char **argv) {
    CHECK(argc > 1);
    for (int i = 1; i < argc; i++) {
        bt_buffer file = read_file(argv[i]);
        uint8_t *mutant = malloc(file.bytes);
        CHECK(load_and_run(file.data, file.bytes));
        size_t ran = 0;
        for (size_t seed = 0; seed < MUTANTS; seed++) {
            CASE("%s, seed %zu", argv[i], seed);
            random_seed(seed);
            memcpy(mutant, file.data, file.bytes);
            mutant[12] = (uint8_t)random_bits();
            mutant[13] = (uint8_t)random_bits();
            for (int changes = random_in(1, 2); changes; changes--) mutate(mutant, file.bytes);
            ran += load_and_run(mutant, file.bytes);
        }
        printf("%s: %zu of %d mutants ran\n", argv[i], ran, MUTANTS);
        CHECK(ran > MUTANTS / 100 && ran < MUTANTS); /* both sides of the loader's checks were reached */
        free(mutant);
        free(file.data);
    }
    return 0;
}
