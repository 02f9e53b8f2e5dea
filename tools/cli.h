/* cli.h: what all commands share: options, --help, --version, --json, the error message and the exit status.
 */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"
#include "recipe/help.h"

enum { TL_MAX_OPTIONS = 26, TL_ALL_OPTIONS = TL_MAX_OPTIONS + 5 };

typedef struct {
    const char *name;
    /* What the help calls its value; NULL for a flag. If that is LIST or has a comma, the values of a
     * repeated option are joined with commas. If it is FILE..., the option takes
     * the files that follow it too. Otherwise the last one counts. */
    const char *value;
    const char *help;
} tl_option;

typedef struct {
    const char *const *words; /* the arguments that are not options */
    size_t n_words;
    const char **files; /* all values of the one option that takes FILE... */
    size_t n_files;
    const char *options[TL_MAX_OPTIONS]; /* in the order of the command's table; NULL if not given */
    const char *command;                 /* the whole line, without secrets */
    tl_overwrite *overwrite;             /* already protects the words of a command that has settings */
} tl_arguments;

/* What a command does if its first word is `name`, as in "tl-dataset create". */
typedef struct {
    const char *name, *usage, *summary;
    uint32_t options; /* it takes option i of the command if it has bit i */
    json_t *(*run)(tl_ctx *ctx, const tl_arguments *arguments);
    void (*print)(FILE *out, const json_t *result);
} tl_action;

/* The bits of the options from `first` to `last`. */
#define TL_OPTION_BITS(first, last) ((2U << (last)) - (1U << (first)))

typedef struct {
    const char *name, *usage, *summary;
    tl_option options[TL_MAX_OPTIONS];
    size_t least_words;
    bool has_settings;
    tl_setting_filter shown_settings; /* those that bear on it, which --help lists and Tab completes */
    bool has_ranks;                   /* it may run under mpirun or srun */
    bool has_outputs;                 /* it writes files that the user names, and so takes --overwrite */
    json_t *(*run)(tl_ctx *ctx, const tl_arguments *arguments);
    void (*print)(FILE *out, const json_t *result); /* without --json */
    /* In place of those two. */
    const tl_action *actions;
    size_t n_actions;
} tl_command;

/* The settings that bear on reading a forecast model's datasets, and on running it; and on reading radar. */
#define TL_DATASET_KEYS                                                                                      \
    "global domains.*.dataset domains.*.thinning domains.*.min_distance_km domains.*.may_lack "              \
    "domains.*.units.* domains.*.accumulated_over variables.rename.* data.search data.units.* "              \
    "data.accumulated_over "                                                                                 \
    "data.check_statistics "
#define TL_FORECAST_KEYS                                                                                     \
    TL_DATASET_KEYS                                                                                          \
    "data.missing_inputs data.check_dates data.max_damaged data.threads train.seed train.tile "              \
    "train.memory_limit train.host_memory_limit parallel.member_groups device precision threads "
#define TL_RADAR_KEYS                                                                                        \
    "domains.*.dataset domains.*.variable domains.*.zr_a domains.*.zr_b domains.*.pixel_km "                 \
    "domains.*.stored_units domains.*.summed_over train.tile train.memory_limit device precision threads "

int tl_main(const tl_command *command, int argc, char **argv);

/* An option's value as a whole number from `low` to `high`, or `otherwise` if the text is NULL. */
int tl_whole_option(tl_ctx *ctx, const char *name, const char *text, int low, int high, int otherwise);
/* The path that a word or an option's value stands for, which may be a run's id, and NULL for NULL.
 * `settings` may be NULL. */
const char *tl_checkpoint_argument(tl_ctx *ctx, const tl_arguments *arguments, const char *word,
                                   const json_t *settings);
/* The value of --step: NULL for the last step, "best", or digits. */
const char *tl_step_option(tl_ctx *ctx, const char *text);

/* For the parts of the command line: cli.c, cli_arguments.c, cli_help.c and cli_completion.c. */

/* The options that all commands have follow a command's own. */
enum {
    TL_OVERWRITE_OPTION = TL_MAX_OPTIONS,
    TL_HELP_OPTION,
    TL_VERSION_OPTION,
    TL_JSON_OPTION,
    TL_COMPLETION_OPTION
};
/* `index` is below TL_ALL_OPTIONS. An entry that the command does not use has no name. */
const tl_option *tl_option_at(const tl_command *command, int index);
/* Sets `values` to those of all options. Goes on after an error, so that --json counts wherever it stands. */
tl_arguments tl_parse_arguments(tl_ctx *ctx, const tl_command *command, int argc, char **argv,
                                const char *values[TL_ALL_OPTIONS]);
/* The action that the first word names, or NULL. */
const tl_action *tl_action_of(const tl_command *command, const tl_arguments *arguments);
/* A path under the prefix of an installed copy, or NULL if nothing is there. */
const char *tl_installed_path(tl_ctx *ctx, const char *name);
/* Of one action, or of the whole command if that is NULL. */
void tl_print_help(tl_ctx *ctx, const tl_command *command, const tl_action *action);
void tl_print_completion(tl_ctx *ctx, const tl_command *command, const char *shell);
