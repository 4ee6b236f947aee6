/* --eval: top-1 and top-5 over raw tensor files. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

/* How many classes come before `truth`. Of equal scores the lowest index wins, and NaN never does. */
static size_t rank_of(const session *s, size_t row, size_t classes, size_t truth) {
    const void *scores = s->outputs.buffers[0].data;
    bt_dtype dtype = s->outputs.info[0].dtype;
    double own = element(scores, dtype, row * classes + truth);
    size_t rank = 0;
    for (size_t k = 0; k < classes; k++) {
        double other = element(scores, dtype, row * classes + k);
        if (isnan(other)) return SIZE_MAX;
        rank += other > own || (other == own && k < truth);
    }
    return rank;
}

/* Whether `text` holds `word`, which is in lower case. */
static bool mentions(const char *text, const char *word) {
    for (; *text; text++) {
        size_t n = 0;
        while (word[n] && tolower((unsigned char)text[n]) == word[n]) n++;
        if (!word[n]) return true;
    }
    return false;
}

/* Whether a lone score is a logit: by the recipe, by what the graph proved, or by the output's name. */
static bool is_logit(const char *recipe, const char *name) {
    if (strstr(recipe, "\nvalues = ")) return strstr(recipe, "\nvalues = \"logits\"");
    if (strstr(recipe, "\nholds = \"probability\"") || strstr(recipe, "\nholds = \"softmax\"")) return false;
    if (strstr(recipe, "\nholds = \"linear\"") || mentions(name, "logit")) return true;
    if (mentions(name, "prob")) return false;
    fail("nothing says whether '%s' is a logit or a probability. Compile with a recipe whose [task] has "
         "kind = \"classify\", and values = \"logits\" or \"probabilities\".",
         name);
}

/* Checks a sample's size, and returns the label that it ends in, if that is wanted. */
static label examine(const char *path, size_t bytes, bool wanted) {
    file_facts facts = facts_of(path);
    FILE *file = facts.regular ? open_file(path, false) : NULL;
    if (!file) fail("%s is not a readable file. Give a folder of raw tensors.", path);
    uint64_t size = facts.bytes;
    if (size != bytes && size != bytes + 4)
        fail("%s has %llu bytes, but a sample takes %zu, or 4 more with a label. Check its shape and type.",
             path, (unsigned long long)size, bytes);
    label found = {0};
    if (wanted && (fseek(file, (long)bytes, SEEK_SET) || fread(&found.value, 4, 1, file) != 1))
        fail("%s does not end in a label. Pass --labels FILE.", path);
    fclose(file);
    return found;
}

static void check_range(const label *labels, strings samples, size_t count, size_t classes,
                        const options *o) {
    long long low = labels[0].value;
    long long high = low;
    long long last = (long long)classes - 1;
    for (size_t i = 0; i < count; i++) {
        low = labels[i].value < low ? labels[i].value : low;
        high = labels[i].value > high ? labels[i].value : high;
    }
    for (size_t i = 0; i < count; i++) {
        long long class = (long long)labels[i].value + o->label_offset;
        if (class >= 0 && class <= last) continue;
        char *place = o->labels ? text("%s line %zu", o->labels, labels[i].line) : samples.items[i];
        char *way_out = high - low <= last ? text("if that is right, pass --label-offset %lld",
                                                  class < 0 ? -low : last - high)
                                           : text("check that they belong to this model");
        fail("%s: label %ld with offset %ld is outside the model's %zu classes (0..%lld). "
             "Labels here run from %lld to %lld; %s.",
             place, (long)labels[i].value, o->label_offset, classes, last, low, high, way_out);
    }
    if (classes == 1001 && high < 1000 && !o->label_offset_given)
        fputs("warning: the model has 1001 classes. If the first is background, pass --label-offset 1.\n",
              stderr);
}

/* With its 95% Wilson interval. */
static void print_score(const char *name, size_t hits, size_t count) {
    double n = (double)count;
    double p = (double)hits / n;
    double z = 1.959963984540054;
    double shrink = 1 + z * z / n;
    double centre = (p + z * z / (2 * n)) / shrink;
    double half = z * sqrt(p * (1 - p) / n + z * z / (4 * n * n)) / shrink;
    printf("%s %.2f%% (%zu of %zu; 95%% interval %.1f to %.1f)\n", name, 100 * p, hits, count,
           100 * fabs(centre - half), 100 * (centre + half));
}

void evaluate(session *s, const options *o) {
    if (s->inputs.count != 1 || s->outputs.count != 1)
        fail("--eval needs a model with one input and one output. Compile it with --outputs NAME.");
    const bt_tensor_info *in = &s->inputs.info[0];
    const bt_tensor_info *out = &s->outputs.info[0];
    size_t batch = in->rank > 1 && out->rank > 1 && in->shape[0] == out->shape[0] ? in->shape[0] : 1;
    size_t bytes = in->bytes / batch;
    size_t classes = element_count(out) / batch;
    bool is_binary = classes == 1 && (out->dtype == BT_FLOAT32 || out->dtype == BT_FLOAT16);
    bool logit = is_binary && is_logit(s->info.recipe, out->name);
    if (is_binary) classes = 2;
    if (classes < 2) fail("output '%s' is not a score for each class. Use a classifier.", out->name);

    size_t limit = o->limit ? (size_t)o->limit : SIZE_MAX;
    strings samples = list_samples(o->eval, limit);
    size_t count = samples.count < limit ? samples.count : limit;
    label *labels =
        o->labels ? read_labels(o->labels, samples.count, count) : resize(NULL, count, sizeof *labels);
    for (size_t i = 0; i < count; i++) {
        label own = examine(samples.items[i], bytes, !o->labels);
        if (!o->labels) labels[i] = own;
    }
    check_range(labels, samples, count, classes, o);

    char *input = memset(resize(NULL, in->bytes, 1), 0, in->bytes);
    s->inputs.buffers[0] = (bt_buffer){.data = input, .bytes = in->bytes};
    size_t top1 = 0;
    size_t top5 = 0;
    size_t runs = 0;
    double total = 0;
    double seconds;
    for (size_t done = 0; done < count; runs++) {
        size_t rows = count - done < batch ? count - done : batch;
        for (size_t row = 0; row < rows; row++) {
            bt_buffer file = read_file(samples.items[done + row]);
            if (file.bytes < bytes) fail("%s changed while it was being read.", samples.items[done + row]);
            memcpy(input + row * bytes, file.data, bytes);
            free(file.data);
        }
        for (long i = runs ? 0 : -o->warmup; i <= 0; i++)
            if (session_run(s, false, false, o->timeout, &seconds))
                fail("%s: %s", samples.items[done], bt_last_error());
        total += seconds;
        for (size_t row = 0; row < rows; row++) {
            size_t truth = (size_t)(labels[done++].value + o->label_offset);
            if (is_binary) {
                double score = element(s->outputs.buffers[0].data, out->dtype, row);
                if (!logit && fabs(score - 0.5) > 0.6)
                    fail("a score is %.3g, and so no probability. Set values = \"logits\".", score);
                top1 += !isnan(score) && (score > (logit ? 0 : 0.5)) == (truth == 1);
                top5 += !isnan(score);
            } else {
                size_t rank = rank_of(s, row, classes, truth);
                top1 += rank < 1;
                top5 += rank < 5;
            }
            if (done % 100 == 0 && done < count)
                fprintf(stderr, "%zu of %zu: top-1 %.2f%%, top-5 %.2f%%\n", done, count,
                        100.0 * (double)top1 / (double)done, 100.0 * (double)top5 / (double)done);
        }
    }
    print_score("top-1", top1, count);
    print_score("top-5", top5, count);
    printf("mean %.3f ms (runs %zu, threads %ld, isa %s)\n", 1000 * total / (double)runs, runs, o->threads,
           s->info.isa);
    for (size_t i = 0; i < samples.count; i++) free(samples.items[i]);
    free(samples.items);
    free(labels);
}
