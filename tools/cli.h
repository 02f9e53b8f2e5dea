/* cli.h: what all commands share: options, --help, --version, --json, the error message and the exit status.
 */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"

enum { TL_MAX_OPTIONS = 24, TL_ALL_OPTIONS = TL_MAX_OPTIONS + 5 };

typedef struct {
    /* value: its name in the help, or NULL for a flag. If that is LIST or has a comma, repeats of the option
     * add up. */
    const char *name, *value;
    const char *help;
} tl_option;

typedef struct {
    const char *const *words; /* what is no option */
    size_t n_words;
    const char *options[TL_MAX_OPTIONS]; /* in the order of the command's table; NULL if not given */
    const char *command;                 /* the whole line, without secrets */
    tl_overwrite *overwrite; /* of a command with settings, its words are named as inputs already */
} tl_arguments;

typedef struct {
    const char *name, *usage, *summary;
    tl_option options[TL_MAX_OPTIONS];
    size_t least_words;
    bool has_settings;
    bool has_ranks;   /* may run under mpirun or srun */
    bool has_outputs; /* files that the user names, so that it takes --overwrite */
    json_t *(*run)(tl_ctx *ctx, const tl_arguments *arguments);
    void (*print)(FILE *out, const json_t *result); /* without --json */
} tl_command;

int tl_main(const tl_command *command, int argc, char **argv);
/* The command's own options, then those of all commands. Unused entries have no name. */
const tl_option *tl_option_at(const tl_command *command, int index);
void tl_print_completion(tl_ctx *ctx, const tl_command *command, const char *shell);
/* `otherwise` if the text is NULL. */
int tl_whole_option(tl_ctx *ctx, const char *name, const char *text, int low, int high, int otherwise);
/* A --step: NULL for the last, "best", or digits. */
const char *tl_step_option(tl_ctx *ctx, const char *text);
