/* The command line. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

const char usage[] =
    "usage: bittrue-run MODEL.btm --input [NAME=]FILE... --output [NAME=]FILE...\n"
    "       bittrue-run MODEL.btm --repeat N         time it, on zeros if there is no --input\n"
    "       bittrue-run MODEL.btm --eval DATA        top-1 and top-5 over raw tensor files\n"
    "       bittrue-run MODEL.btm                    list its inputs and outputs\n"
    "       bittrue-run                              serve `bittrue --via` on the standard streams\n"
    "\n"
    "Files hold raw tensors in the ONNX model's shapes and types.\n"
    "For a model with state they hold a stream: any number of frames, in the ONNX type.\n"
    "\n"
    "  --model NAME             one model of an artifact that holds several\n"
    "  --dim NAME=VALUE         a named size (default: as the input files are, or the greatest)\n"
    "  --threads N              threads in one inference (default 1)\n"
    "  --isa NAME               the kernel set (default: the fastest)\n"
    "  --cores big|little|LIST  run only on these cores, such as 4-7 or 0,2\n"
    "  --warmup N, --repeat N   untimed runs, then timed ones\n"
    "  --timeout SECONDS        the limit for each run\n"
    "  --dump FILE.npz          write every tensor\n"
    "  --quantized              input files may hold values quantized with the input's scale\n"
    "  --raw                    write quantized tensors as they are stored\n"
    "  --load-state FILE        carry on from this state, and not from zero\n"
    "  --save-state FILE        write the state after the last frame\n"
    "  --eval DATA              a folder, or a pattern such as val/%05d.bin\n"
    "  --labels FILE            one class a line, for files that don't end in an int32 label\n"
    "  --label-offset N         model class = label + N\n"
    "  --limit N                only the first N samples\n";

typedef struct {
    const char *name;
    bool has_value;
    char letter;
} flag;

static const flag known[] = {
    {"input", true, 'i'},      {"output", true, 'o'},       {"model", true, 'm'},  {"threads", true, 't'},
    {"isa", true, 'a'},        {"cores", true, 'c'},        {"warmup", true, 'w'}, {"repeat", true, 'r'},
    {"timeout", true, 's'},    {"dump", true, 'd'},         {"raw", false, 'q'},   {"eval", true, 'e'},
    {"labels", true, 'l'},     {"label-offset", true, 'f'}, {"limit", true, 'n'},  {"help", false, 'h'},
    {"load-state", true, 'L'}, {"save-state", true, 'S'},   {"dim", true, 'D'},    {"quantized", false, 'Q'},
};

/* -i, -o, -h, or --NAME by any start that only one name has. A value that is joined to it goes in `value`. */
static const flag *find_flag(char *word, char **value) {
    bool is_long = word[1] == '-';
    size_t length = is_long ? strcspn(word + 2, "=") : 0, count = 0;
    const flag *found = NULL;
    for (const flag *f = known; f < known + sizeof known / sizeof *known; f++) {
        if (is_long ? strncmp(f->name, word + 2, length) != 0
                    : f->letter != word[1] || !strchr("ioh", word[1]))
            continue;
        found = f;
        count = f->name[length] ? count + 1 : 1;
        if (!f->name[length]) break;
    }
    *value = word[2 + length] ? word + 2 + length + is_long : NULL;
    if (count != 1 || (*value && !found->has_value)) fail("there is no option %s. See --help.", word);
    return found;
}

static long whole_number(const char *option, const char *given, long low, long high) {
    char *end;
    long value = strtol(given, &end, 10);
    if (end == given || *end || value < low || value > high)
        fail("--%s is '%s'. Give a whole number from %ld to %ld.", option, given, low, high);
    return value;
}

static double positive_seconds(const char *given) {
    char *end;
    double value = strtod(given, &end);
    if (*end || !(value > 0)) fail("--timeout is '%s'. Give a positive number of seconds.", given);
    return value;
}

static void refuse_mixtures(const options *o) {
    bool files = o->inputs.count || o->outputs.count || o->dump || o->raw || o->quantized || o->repeat;
    if (!o->artifact && (files || o->eval || o->warmup || o->timeout || o->dims.count))
        fail("there is no model. Name a .btm file first.");
    if (o->eval && files)
        fail("--eval goes without --input, --output, --dump, --raw, --quantized and --repeat.");
    if (!o->eval && (o->labels || o->label_offset_given || o->limit))
        fail("--labels, --label-offset and --limit belong to --eval. Add --eval DATA.");
    if (!o->inputs.count && (o->outputs.count || o->dump || o->load_state || o->save_state))
        fail("there is no input. Add --input FILE.");
}

options parse_options(strings arguments) {
    enum { MANY = 100000000 };
    options o = {.threads = 1};
    for (size_t i = 0; i < arguments.count; i++) {
        char *word = arguments.items[i], *given;
        if (!strcmp(word, "--")) {
            if (++i == arguments.count) break;
            fail("'%s' follows '--'. Write a path that starts with '-' as ./PATH.", arguments.items[i]);
        }
        if (word[0] != '-' || !word[1]) {
            if (o.artifact) fail("'%s' is a second model. Put --input or --output before each file.", word);
            o.artifact = word;
            continue;
        }
        const flag *f = find_flag(word, &given);
        if (f->has_value && !given) {
            if (++i == arguments.count) fail("%s needs a value. See --help.", word);
            given = arguments.items[i];
        }
        switch (f->letter) {
        case 'i': append(&o.inputs, given); break;
        case 'o': append(&o.outputs, given); break;
        case 'D': append(&o.dims, given); break;
        case 'm': o.model = given; break;
        case 't': o.threads = whole_number(f->name, given, 1, 256); break;
        case 'a': o.isa = given; break;
        case 'c': o.cores = given; break;
        case 'w': o.warmup = whole_number(f->name, given, 0, MANY); break;
        case 'r': o.repeat = whole_number(f->name, given, 1, MANY); break;
        case 's': o.timeout = positive_seconds(given); break;
        case 'd': o.dump = given; break;
        case 'L': o.load_state = given; break;
        case 'S': o.save_state = given; break;
        case 'q': o.raw = true; break;
        case 'Q': o.quantized = true; break;
        case 'e': o.eval = given; break;
        case 'l': o.labels = given; break;
        case 'n': o.limit = whole_number(f->name, given, 1, MANY); break;
        case 'f':
            o.label_offset = whole_number(f->name, given, -MANY, MANY);
            o.label_offset_given = true;
            break;
        case 'h': /* not an error, so to stdout */ fputs(usage, stdout); exit(0);
        }
    }
    refuse_mixtures(&o);
    return o;
}
