#include "cli.h"

#include "base/file.h"
#include "base/text.h"
#include "kernels/device.h"
#include "parallel/comm.h"
#include "recipe/recipe.h"

#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { OVERWRITE = TL_MAX_OPTIONS, HELP, VERSION, JSON, COMPLETION, OPTIONS = TL_ALL_OPTIONS };

const tl_option *tl_option_at(const tl_command *command, int index)
{
    static const tl_option common[OPTIONS - OVERWRITE] = {
        {"overwrite", NULL, "replace what is no earlier output of this command, unless it is an input"},
        {"help", NULL, "show this"},
        {"version", NULL, "show the version"},
        {"json", NULL, "print one JSON object"},
        {"completion", "SHELL", "print the completion script for bash, zsh or fish"}};
    static const tl_option unused = {0};
    if (index == OVERWRITE && !command->has_outputs)
        return &unused;
    return index < TL_MAX_OPTIONS ? &command->options[index] : &common[index - TL_MAX_OPTIONS];
}

/* A path under the prefix of an installed copy, or NULL if it is not there. */
static const char *installed(tl_ctx *ctx, const char *name)
{
    char *program = tl_own(ctx, realpath("/proc/self/exe", NULL), free);
    const char *path =
        tl_format(ctx, "%s/%s", program ? tl_path_parent(ctx, tl_path_parent(ctx, program)) : "", name);
    return tl_path_exists(path) ? path : NULL;
}

/* The libraries in a bundle would look for their data on the machine that packed it. */
static void use_bundled_data(tl_ctx *ctx)
{
    static const char *const places[][2] = {{"ECCODES_DEFINITION_PATH", "bundled/definitions"},
                                            {"ECCODES_SAMPLES_PATH", "bundled/samples"},
                                            {"UDUNITS2_XML_PATH", "bundled/udunits/udunits2.xml"}};
    for (size_t i = 0; i < TL_COUNT(places); i++) {
        const char *path = installed(ctx, places[i][1]);
        if (path)
            setenv(places[i][0], path, 1);
    }
}

static void print_help(tl_ctx *ctx, const tl_command *command)
{
    printf("usage: %s %s\n\n%s\n\noptions:\n", command->name, command->usage, command->summary);
    for (int i = 0; i < OPTIONS; i++) {
        const tl_option *option = tl_option_at(command, i);
        if (option->name)
            printf("  %-20s %s\n",
                   tl_format(ctx, "--%s %s", option->name, option->value ? option->value : ""), option->help);
    }
    if (command->has_settings) {
        puts("\nSETTINGS is an optional recipe file, then key=value. What they omit comes from the "
             "checkpoint, then from these defaults:");
        tl_recipe_help(stdout);
        const char *folder = installed(ctx, "share/tlkit");
        if (folder)
            printf("\nThe manual, recipes/, datasets/ and checkpoints/ are in %s\n", folder);
    }
}

static int find_option(tl_ctx *ctx, const tl_command *command, const char *word)
{
    const char *start = word + strspn(word, "-"),
               *name =
                   tl_equal(word, "-h") ? "help" : tl_format(ctx, "%.*s", (int)strcspn(start, "="), start);
    int nearest = HELP, least = INT_MAX;
    for (int i = 0; i < OPTIONS; i++) {
        int distance =
            tl_option_at(command, i)->name ? tl_edit_distance(name, tl_option_at(command, i)->name) : INT_MAX;
        nearest = distance < least ? i : nearest;
        least = TL_MIN(distance, least);
    }
    if (least > 0)
        tl_fail_usage(ctx, "unknown option --%.100s; %s --%s%s", name, least < 4 ? "did you mean" : "see",
                      least < 4 ? tl_option_at(command, nearest)->name : "help", least < 4 ? "?" : "");
    return least > 0 ? -1 : nearest;
}

/* Goes on after an error, so that --json counts wherever it stands. */
static tl_arguments parse(tl_ctx *ctx, const tl_command *command, int argc, char **argv,
                          const char *values[OPTIONS])
{
    const char **words = TL_NEW(ctx, const char *, (size_t)argc);
    tl_arguments arguments = {.words = words, .command = command->name};
    for (int i = 1; i < argc; i++)
        arguments.command = tl_format(ctx, "%.5000s %s", arguments.command,
                                      tl_shell_word(ctx, tl_scrub(tl_format(ctx, "%s", argv[i]))));
    bool only_words = false;
    for (int i = 1; i < argc; i++) {
        if (only_words || argv[i][0] != '-') {
            words[arguments.n_words++] = argv[i];
            continue;
        }
        only_words = tl_equal(argv[i], "--");
        int index = only_words ? -1 : find_option(ctx, command, argv[i]);
        if (index < 0)
            continue;
        const tl_option *option = tl_option_at(command, index);
        const char *joined = strchr(argv[i], '=');
        bool follows = option->value && !joined && i + 1 < argc && !tl_after(argv[i + 1], "--");
        const char *earlier = values[index];
        values[index] = joined ? joined + 1 : follows ? argv[++i] : "";
        /* A shell leaves the tilde of --output=~/file as it is. */
        if (tl_after(values[index], "~/"))
            values[index] = tl_path_absolute(ctx, NULL, values[index]);
        if (option->value ? !*values[index] : joined != NULL)
            tl_fail_usage(ctx, "--%s takes %s", option->name, option->value ? option->value : "no value");
        if (earlier && option->value && (tl_equal(option->value, "LIST") || strchr(option->value, ',')))
            values[index] = tl_format(ctx, "%s,%s", earlier, values[index]);
    }
    memcpy((void *)arguments.options, (const void *)values, sizeof arguments.options);
    if (arguments.n_words < command->least_words)
        tl_fail_usage(ctx, "usage: %s %s; --help says more", command->name, command->usage);

    arguments.overwrite = tl_overwrite_new(ctx, values[OVERWRITE] != NULL);
    for (size_t w = 0; command->has_outputs && command->has_settings && w < arguments.n_words; w++)
        tl_overwrite_spare(ctx, arguments.overwrite, words[w]);
    return arguments;
}

int tl_whole_option(tl_ctx *ctx, const char *name, const char *text, int low, int high, int otherwise)
{
    char *end = "";
    long value = text ? strtol(text, &end, 10) : otherwise;
    if (*end || value < low || value > high)
        tl_fail_usage(ctx, "--%s is '%s'; give a whole number from %d to %d", name, text ? text : "", low,
                      high);
    return tl_ok(ctx) ? (int)value : otherwise;
}

const char *tl_step_option(tl_ctx *ctx, const char *text)
{
    if (text && !tl_among(text, "best last"))
        tl_whole_option(ctx, "step", text, 0, INT_MAX, 0);
    return text && tl_equal(text, "last") ? NULL : text;
}

static void print_json(const json_t *result)
{
    json_dumpf(result, stdout, JSON_REAL_PRECISION(15));
    putchar('\n');
}

/* Ends the process before libtorch takes its thousands of operators apart again, which is a quarter of a
 * short command's time. Exit handlers that were added while the command ran have run by now. */
static void leave(int status, void *unused)
{
    (void)unused;
    fflush(NULL);
    /* LLVM's OpenMP would leave a file in /dev/shm. 2 is omp_pause_hard. */
    int (*stop_threads)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    if (stop_threads)
        stop_threads(2);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status);
}

static const char *build_name(void)
{
    return tl_is_cuda_build() ? "CUDA" : "CPU";
}

int tl_main(const tl_command *command, int argc, char **argv)
{
    on_exit(leave, NULL);
    /* A closed pipe or a limit on file size is then an error that can be reported, and training goes on
     * without its log. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    tl_temporary_catch_signals();
    tl_ctx context = {.log = stderr}, *ctx = &context;
    use_bundled_data(ctx);
    const char *values[OPTIONS] = {0};
    tl_arguments arguments = parse(ctx, command, argc, argv, values);
    if (values[HELP] || values[VERSION]) {
        tl_recover(ctx);
        if (values[HELP])
            print_help(ctx, command);
        else if (values[JSON])
            print_json(tl_json_own(ctx, json_pack("{ss ss ss}", "version", TL_VERSION, "libtorch",
                                                  ts_version(), "build", build_name())));
        else
            printf("%s (tlkit) %s, libtorch %s, %s build\n", command->name, TL_VERSION, ts_version(),
                   build_name());
    } else if (values[COMPLETION]) {
        tl_recover(ctx);
        tl_print_completion(ctx, command, values[COMPLETION]);
        if (!tl_ok(ctx))
            fprintf(stderr, "%s: %s\n", command->name, ctx->message);
    } else {
        if (command->has_ranks)
            tl_comm_start(ctx);
        json_t *result = tl_ok(ctx) ? command->run(ctx, &arguments) : NULL;
        tl_comm_settle(ctx);
        if (!tl_ok(ctx)) {
            /* One write, so that a launcher's own text cannot come in between. */
            if (tl_comm_is_root())
                fputs(tl_format(ctx, "%s: %s\n", command->name, ctx->message), stderr);
            json_t *message = json_string(ctx->message);
            result = result ? result : tl_json_own(ctx, json_object());
            json_object_set_new(result, "error", message ? message : json_string("see the standard error"));
        }
        if (values[JSON] && tl_comm_is_root())
            print_json(result);
        else if (tl_ok(ctx) && tl_comm_is_root())
            command->print(stdout, result);
    }
    tl_status status = ctx->status;
    bool printed = fflush(stdout) == 0;
    tl_ctx_close(ctx);
    tl_comm_end(ctx);
    return (int)(!printed && status == TL_OK ? TL_FAILED : status);
}
