/* From a command line to options and words. Declared in cli.h. */
#include "cli.h"

#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "recipe/command_line.h"
#include "remote/address.h"
#include "runs/find.h"

#include <limits.h>
#include <stdlib.h>

const tl_option *tl_option_at(const tl_command *command, int index)
{
    static const tl_option common[TL_ALL_OPTIONS] = {
        [TL_OVERWRITE_OPTION] = {"overwrite", NULL,
                                 "also replace files that this command did not write, but never its inputs"},
        [TL_HELP_OPTION] = {"help", NULL, "show this help"},
        [TL_VERSION_OPTION] = {"version", NULL, "show the version"},
        [TL_JSON_OPTION] = {"json", NULL, "print the result as one JSON object"},
        [TL_COMPLETION_OPTION] = {"completion", "SHELL",
                                  "print the completion script for bash, zsh or fish"}};
    static const tl_option unused = {0};
    if (index == TL_OVERWRITE_OPTION && !command->has_outputs)
        return &unused;
    return index < TL_MAX_OPTIONS ? &command->options[index] : &common[index];
}

/* The index of the option in a word such as "--steps=3". -1 after an error, which suggests the nearest. */
static int find_option(tl_ctx *ctx, const tl_command *command, const char *word)
{
    if (tl_equal(word, "-h"))
        return TL_HELP_OPTION;
    const char *start = word + strspn(word, "-");
    const char *name = tl_format(ctx, "%.*s", (int)strcspn(start, "="), start);

    int nearest = TL_HELP_OPTION, least = INT_MAX;
    for (int i = 0; i < TL_ALL_OPTIONS; i++) {
        const char *known = tl_option_at(command, i)->name;
        int distance = known ? tl_edit_distance(name, known) : INT_MAX;
        if (distance < least) {
            nearest = i;
            least = distance;
        }
    }
    if (least == 0)
        return nearest;

    if (least < 4)
        tl_fail_usage(ctx, "unknown option --%.100s; did you mean --%s?", name,
                      tl_option_at(command, nearest)->name);
    else
        tl_fail_usage(ctx, "unknown option --%.100s; see --help", name);
    return -1;
}

static bool takes_list(const tl_option *option)
{
    return option->value && (tl_equal(option->value, "LIST") || strchr(option->value, ','));
}

/* Whether a word after an option's files is one more of them, and no option, setting, recipe or checkpoint.
 */
static bool continues_files(tl_ctx *ctx, const char *word)
{
    if (!word || *word == '-' || !tl_command_line_names_a_base(word) || tl_find_takes_for_id(word))
        return false;
    bool is_run = tl_path_exists(tl_format(ctx, "%s/last.safetensors", word));
    return !is_run && !tl_among(tl_last_part(word), "ckpt safetensors pt");
}

/* Stores the value of the option in `word`. `rest` are the later arguments, and end with NULL. Returns how
 * many of them it has taken. */
static int take_option(tl_ctx *ctx, const tl_command *command, const char *word, char *const *rest,
                       const char *values[TL_ALL_OPTIONS], tl_arguments *arguments)
{
    int index = find_option(ctx, command, word);
    if (index < 0)
        return 0;
    const tl_option *option = tl_option_at(command, index);
    const char *next = *rest;
    const char *sign = strchr(word, '=');
    bool takes_next = option->value && !sign && next && !tl_after(next, "--");

    const char *value = "";
    if (sign)
        value = sign + 1;
    else if (takes_next)
        value = next;
    /* A shell leaves the tilde of --output=~/file as it is. */
    if (tl_after(value, "~/"))
        value = tl_path_absolute(ctx, NULL, value);
    /* The address of an MLflow server keeps its login, and a list has its addresses admitted one by one. */
    if (option->value && !tl_equal(option->value, "URI") && !takes_list(option))
        value = tl_address_admit(ctx, value);

    if (option->value && !*value)
        tl_fail_usage(ctx, "--%s takes %s", option->name, option->value);
    if (!option->value && sign)
        tl_fail_usage(ctx, "--%s takes no value", option->name);
    values[index] =
        values[index] && takes_list(option) ? tl_format(ctx, "%s,%s", values[index], value) : value;

    int taken = takes_next;
    if (option->value && tl_equal(option->value, "FILE...")) {
        arguments->files[arguments->n_files++] = value;
        while (continues_files(ctx, rest[taken]))
            arguments->files[arguments->n_files++] = rest[taken++];
    }
    return taken;
}

const tl_action *tl_action_of(const tl_command *command, const tl_arguments *arguments)
{
    for (size_t a = 0; arguments->n_words > 0 && a < command->n_actions; a++)
        if (tl_equal(arguments->words[0], command->actions[a].name))
            return &command->actions[a];
    return NULL;
}

/* Such as "'create', 'simulate' and 'nbody'". */
static const char *action_names(tl_ctx *ctx, const tl_command *command)
{
    const char **names = TL_NEW(ctx, const char *, command->n_actions);
    for (size_t a = 0; a < command->n_actions; a++)
        names[a] = tl_format(ctx, "'%s'", command->actions[a].name);
    return tl_join_with_and(ctx, names, command->n_actions);
}

static void check_action(tl_ctx *ctx, const tl_command *command, const tl_arguments *arguments)
{
    const tl_action *action = tl_action_of(command, arguments);
    if (!action) {
        tl_fail_usage(ctx, "unknown action '%s'; the actions are %s", arguments->words[0],
                      action_names(ctx, command));
        return;
    }
    for (int i = 0; i < TL_MAX_OPTIONS; i++)
        if (arguments->options[i] && !(action->options & 1U << i))
            tl_fail_usage(ctx, "--%s is no option of %s; leave it out", command->options[i].name,
                          action->name);
}

tl_arguments tl_parse_arguments(tl_ctx *ctx, const tl_command *command, int argc, char **argv,
                                const char *values[TL_ALL_OPTIONS])
{
    const char **words = TL_NEW(ctx, const char *, (size_t)argc);
    tl_arguments arguments = {
        .words = words,
        .files = TL_NEW(ctx, const char *, (size_t)argc),
        .command = tl_command_line_text(ctx, command->name, (const char *const *)argv + 1, (size_t)argc - 1)};

    bool options_have_ended = false;
    for (int i = 1; i < argc; i++) {
        if (options_have_ended || argv[i][0] != '-')
            words[arguments.n_words++] = tl_address_admit(ctx, argv[i]);
        else if (tl_equal(argv[i], "--"))
            options_have_ended = true;
        else
            i += take_option(ctx, command, argv[i], argv + i + 1, values, &arguments);
    }
    memcpy((void *)arguments.options, (const void *)values, sizeof arguments.options);

    if (arguments.n_words < command->least_words)
        tl_fail_usage(ctx, "usage: %s %s; --help says more", command->name, command->usage);
    else if (command->n_actions > 0)
        check_action(ctx, command, &arguments);

    arguments.overwrite = tl_overwrite_new(ctx, values[TL_OVERWRITE_OPTION] != NULL);
    if (command->has_outputs && command->has_settings)
        for (size_t w = 0; w < arguments.n_words; w++)
            tl_overwrite_add_input(ctx, arguments.overwrite, words[w]);
    return arguments;
}

int tl_whole_option(tl_ctx *ctx, const char *name, const char *text, int low, int high, int otherwise)
{
    if (!text)
        return otherwise;
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || value < low || value > high)
        tl_fail_usage(ctx, "--%s is '%s'; give a whole number from %d to %d", name, text, low, high);
    return tl_ok(ctx) ? (int)value : otherwise;
}

const char *tl_step_option(tl_ctx *ctx, const char *text)
{
    if (!text || tl_equal(text, "last"))
        return NULL;
    if (!tl_equal(text, "best"))
        tl_whole_option(ctx, "step", text, 0, INT_MAX, 0);
    return text;
}

const char *tl_checkpoint_argument(tl_ctx *ctx, const tl_arguments *arguments, const char *word,
                                   const json_t *settings)
{
    if (!word || !tl_find_takes_for_id(word))
        return word;
    const char *path = tl_find_checkpoint(ctx, word, settings).path;
    tl_overwrite_add_input(ctx, arguments->overwrite, path);
    return path;
}
