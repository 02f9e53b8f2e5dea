#include "cli.h"

#include "base/temporary.h"
#include "kernels/device.h"
#include "libtorch.h"
#include "parallel/comm.h"

#include <dlfcn.h>

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

/* The libraries in a bundle would look for their data on the machine that packed it. */
static void use_bundled_data(tl_ctx *ctx)
{
    static const struct {
        const char *variable, *path;
    } places[] = {{"ECCODES_DEFINITION_PATH", "bundled/definitions"},
                  {"ECCODES_SAMPLES_PATH", "bundled/samples"},
                  {"UDUNITS2_XML_PATH", "bundled/udunits/udunits2.xml"}};
    for (size_t i = 0; i < TL_COUNT(places); i++) {
        const char *path = tl_installed_path(ctx, places[i].path);
        if (path)
            setenv(places[i].variable, path, 1);
    }
}

/* An idle thread of LLVM's OpenMP would spin for 200 ms, on a core that another thread or process may need.
 */
static void shorten_spinning(void)
{
    void (*configure)(const char *) = (void (*)(const char *))dlsym(RTLD_DEFAULT, "kmp_set_defaults");
    if (configure && !getenv("KMP_BLOCKTIME") && !getenv("OMP_WAIT_POLICY"))
        configure("KMP_BLOCKTIME=500us");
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

    /* LLVM's OpenMP would leave a file in /dev/shm. */
    enum { OMP_PAUSE_HARD = 2 };
    int (*stop_threads)(int) = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    if (stop_threads)
        stop_threads(OMP_PAUSE_HARD);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status);
}

/* Exit handlers run last first, so `leave` has to be added after those of libtorch. */
static void adjust_libtorch(void)
{
    on_exit(leave, NULL);
    shorten_spinning();
}

static void print_version(tl_ctx *ctx, const tl_command *command, bool as_json)
{
    const char *build = tl_is_cuda_build() ? "CUDA" : "CPU";
    if (as_json)
        print_json(tl_json_own(
            ctx, json_pack("{ss ss ss}", "version", TL_VERSION, "libtorch", ts_version(), "build", build)));
    else
        printf("%s (tlkit) %s, libtorch %s, %s build\n", command->name, TL_VERSION, ts_version(), build);
}

/* In one write, so that a launcher's own text cannot come in between. */
static void print_error(tl_ctx *ctx, const tl_command *command)
{
    fputs(tl_format(ctx, "%s: %s\n", command->name, ctx->message), stderr);
}

/* What a failed command has to report, which may be NULL, with its message under "error". */
static json_t *with_error(tl_ctx *ctx, json_t *result)
{
    if (!result)
        result = tl_json_own(ctx, json_object());
    json_t *message = json_string(ctx->message); /* NULL unless it is UTF-8 */
    json_object_set_new(result, "error", message ? message : json_string("see the standard error"));
    return result;
}

/* Runs the command on all ranks, and prints its result or its error on rank 0. */
static void run_command(tl_ctx *ctx, const tl_command *command, const tl_arguments *arguments, bool as_json)
{
    const tl_action whole = {.run = command->run, .print = command->print};
    const tl_action *action = command->n_actions > 0 ? tl_action_of(command, arguments) : &whole;

    if (command->has_ranks) {
        /* libtorch comes first, so that it gets its own OpenMP, and not one that a site's MPI has loaded. */
        tl_libtorch_load();
        tl_comm_start(ctx);
    }
    json_t *result = tl_ok(ctx) ? action->run(ctx, arguments) : NULL;
    tl_comm_settle(ctx);
    if (!tl_comm_is_root())
        return;

    /* A file that cannot be run is a failure, and its description says why. */
    bool has_report = tl_ok(ctx) || json_array_size(tl_json_at(result, "obstacles")) > 0;
    if (!as_json && has_report && action)
        action->print(stdout, result);
    if (!tl_ok(ctx)) {
        fflush(stdout);
        print_error(ctx, command);
        result = with_error(ctx, result);
    }
    if (as_json)
        print_json(result);
}

int tl_main(const tl_command *command, int argc, char **argv)
{
    on_exit(leave, NULL);
    tl_libtorch_on_load(adjust_libtorch);
    /* A closed pipe or a limit on file size is then an error that can be reported, and training goes on
     * without its log. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    tl_temporary_catch_signals();
    tl_ctx context = {.log = stderr}, *ctx = &context;
    use_bundled_data(ctx);

    const char *values[TL_ALL_OPTIONS] = {0};
    tl_arguments arguments = tl_parse_arguments(ctx, command, argc, argv, values);
    bool as_json = values[TL_JSON_OPTION] != NULL;
    /* These three work whatever else is wrong with the arguments. */
    if (values[TL_HELP_OPTION] || values[TL_VERSION_OPTION] || values[TL_COMPLETION_OPTION])
        tl_recover(ctx);

    if (values[TL_HELP_OPTION]) {
        tl_print_help(ctx, command, tl_action_of(command, &arguments));
    } else if (values[TL_VERSION_OPTION]) {
        print_version(ctx, command, as_json);
    } else if (values[TL_COMPLETION_OPTION]) {
        tl_print_completion(ctx, command, values[TL_COMPLETION_OPTION]);
        if (!tl_ok(ctx))
            print_error(ctx, command);
    } else {
        run_command(ctx, command, &arguments, as_json);
    }

    tl_status status = ctx->status;
    if (fflush(stdout) != 0 && status == TL_OK)
        status = TL_FAILED;
    tl_ctx_close(ctx);
    tl_comm_end(ctx);
    return (int)status;
}
