/* Tests the embedded example model, and then names the garment in the first file of `bittrue export`. */
#include "fashion.h"

#include <stdio.h>

static const char *const classes[FASHION_OUTPUT_SIZE] = {
    "T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"};

int main(void) {
    static float image[FASHION_INPUT_SIZE], scores[FASHION_OUTPUT_SIZE];
    if (fashion_self_test()) {
        puts("the self-test failed");
        return 1;
    }
    FILE *file = fopen("00000.bin", "rb");
    if (!file || fread(image, sizeof image, 1, file) != 1) {
        puts("00000.bin is missing or too short");
        return 2;
    }
    fclose(file);
    if (fashion_run(image, scores) != FASHION_OK) return 1;

    int best = 0;
    for (int i = 1; i < FASHION_OUTPUT_SIZE; i++)
        if (scores[i] > scores[best]) best = i;
    printf("the self-test passed, and the image shows: %s\n", classes[best]);
    return 0;
}
