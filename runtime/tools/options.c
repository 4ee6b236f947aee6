/* The command line. */
#include <getopt.h>
#include <stdlib.h>

#include "tool.h"

const char usage[] =
    "usage: bittrue-run MODEL.btm --input [NAME=]FILE... --output [NAME=]FILE...\n"
    "       bittrue-run MODEL.btm --repeat N         time it, on zeros if there is no --input\n"
    "       bittrue-run MODEL.btm --eval DATA        top-1 and top-5 over raw tensor files\n"
    "       bittrue-run MODEL.btm                    list its inputs and outputs\n"
    "       bittrue-run                              serve `bittrue --via` on the standard streams\n"
    "\n"
    "Files hold raw tensors in the ONNX model's shapes and types. An input may be quantized already.\n"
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
    "  --raw                    write quantized tensors as they are stored\n"
    "  --load-state FILE        carry on from this state, and not from zero\n"
    "  --save-state FILE        write the state after the last frame\n"
    "  --eval DATA              a folder, or a pattern such as val/%05d.bin\n"
    "  --labels FILE            one class a line, for files that don't end in an int32 label\n"
    "  --label-offset N         model class = label + N\n"
    "  --limit N                only the first N samples\n";

static const struct option known[] = {
    {"input", 1, NULL, 'i'},      {"output", 1, NULL, 'o'},
    {"model", 1, NULL, 'm'},      {"threads", 1, NULL, 't'},
    {"isa", 1, NULL, 'a'},        {"cores", 1, NULL, 'c'},
    {"warmup", 1, NULL, 'w'},     {"repeat", 1, NULL, 'r'},
    {"timeout", 1, NULL, 's'},    {"dump", 1, NULL, 'd'},
    {"raw", 0, NULL, 'q'},        {"eval", 1, NULL, 'e'},
    {"labels", 1, NULL, 'l'},     {"label-offset", 1, NULL, 'f'},
    {"limit", 1, NULL, 'n'},      {"help", 0, NULL, 'h'},
    {"load-state", 1, NULL, 'L'}, {"save-state", 1, NULL, 'S'},
    {"dim", 1, NULL, 'D'},        {NULL, 0, NULL, 0},
};

static long whole_number(const char *option, long low, long high) {
    char *end;
    long value = strtol(optarg, &end, 10);
    if (end == optarg || *end || value < low || value > high)
        fail("--%s is '%s'. Give a whole number from %ld to %ld.", option, optarg, low, high);
    return value;
}

static double positive_seconds(void) {
    char *end;
    double value = strtod(optarg, &end);
    if (*end || !(value > 0)) fail("--timeout is '%s'. Give a positive number of seconds.", optarg);
    return value;
}

static void refuse_mixtures(const options *o) {
    bool files = o->inputs.count || o->outputs.count || o->dump || o->raw || o->repeat;
    if (!o->artifact && (files || o->eval || o->warmup || o->timeout || o->dims.count))
        fail("there is no model. Name a .btm file first.");
    if (o->eval && files) fail("--eval goes without --input, --output, --dump, --raw and --repeat.");
    if (!o->eval && (o->labels || o->label_offset_given || o->limit))
        fail("--labels, --label-offset and --limit belong to --eval. Add --eval DATA.");
    if (!o->inputs.count && (o->outputs.count || o->dump || o->load_state || o->save_state))
        fail("there is no input. Add --input FILE.");
}

options parse_options(int argc, char **argv) {
    enum { MANY = 100000000 };
    options o = {.threads = 1};
    for (int letter; (letter = getopt_long(argc, argv, "-:i:o:h", known, NULL)) != -1;) {
        switch (letter) {
        case 1:
            if (o.artifact) fail("'%s' is a second model. Put --input or --output before each file.", optarg);
            o.artifact = optarg;
            break;
        case 'i': append(&o.inputs, optarg); break;
        case 'o': append(&o.outputs, optarg); break;
        case 'D': append(&o.dims, optarg); break;
        case 'm': o.model = optarg; break;
        case 't': o.threads = whole_number("threads", 1, 256); break;
        case 'a': o.isa = optarg; break;
        case 'c': o.cores = optarg; break;
        case 'w': o.warmup = whole_number("warmup", 0, MANY); break;
        case 'r': o.repeat = whole_number("repeat", 1, MANY); break;
        case 's': o.timeout = positive_seconds(); break;
        case 'd': o.dump = optarg; break;
        case 'L': o.load_state = optarg; break;
        case 'S': o.save_state = optarg; break;
        case 'q': o.raw = true; break;
        case 'e': o.eval = optarg; break;
        case 'l': o.labels = optarg; break;
        case 'n': o.limit = whole_number("limit", 1, MANY); break;
        case 'f':
            o.label_offset = whole_number("label-offset", -MANY, MANY);
            o.label_offset_given = true;
            break;
        case 'h': /* not an error, so to stdout */ fputs(usage, stdout); exit(0);
        case ':': fail("%s needs a value. See --help.", argv[optind - 1]);
        default: fail("there is no option %s. See --help.", argv[optind - 1]);
        }
    }
    if (optind < argc) fail("'%s' follows '--'. Write a path that starts with '-' as ./PATH.", argv[optind]);
    refuse_mixtures(&o);
    return o;
}
