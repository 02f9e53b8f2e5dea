/* What --help prints. Declared in cli.h. */
#include "cli.h"

#include "base/file.h"

#include <stdlib.h>

const char *tl_installed_path(tl_ctx *ctx, const char *name)
{
    char *program = tl_own(ctx, realpath("/proc/self/exe", NULL), free);
    const char *prefix = program ? tl_path_parent(ctx, tl_path_parent(ctx, program)) : "";
    const char *path = tl_format(ctx, "%s/%s", prefix, name);
    return tl_path_exists(path) ? path : NULL;
}

/* The options whose bits are set. */
static void print_options(tl_ctx *ctx, const tl_command *command, uint32_t chosen)
{
    for (int i = 0; i < TL_ALL_OPTIONS; i++) {
        const tl_option *option = tl_option_at(command, i);
        if (option->name && chosen & 1U << i)
            printf("  %-24s %s\n",
                   tl_format(ctx, "--%s %s", option->name, option->value ? option->value : ""), option->help);
    }
}

static void print_action(tl_ctx *ctx, const tl_command *command, const tl_action *action, uint32_t options)
{
    printf("usage: %s %s %s\n\n%s\n\noptions:\n", command->name, action->name, action->usage,
           action->summary);
    print_options(ctx, command, options);
}

static void print_settings(tl_ctx *ctx, const tl_command *command)
{
    puts("\nSETTINGS is an optional recipe file, then key=value. What they omit comes from the checkpoint, "
         "then "
         "from these defaults:");
    tl_help_print_settings(ctx, stdout, command->shown_settings);

    const char *folder = tl_installed_path(ctx, "share/tlkit");
    if (folder)
        printf("\nThe manual, recipes/, datasets/ and checkpoints/ are in %s\n", folder);
}

void tl_print_help(tl_ctx *ctx, const tl_command *command, const tl_action *action)
{
    const uint32_t common = TL_OPTION_BITS(TL_MAX_OPTIONS, TL_ALL_OPTIONS - 1);
    if (action) {
        print_action(ctx, command, action, action->options | common);
        return;
    }

    printf("usage: %s %s\n\n%s\n\noptions:\n", command->name, command->usage, command->summary);
    print_options(ctx, command, command->n_actions > 0 ? common : UINT32_MAX);
    for (size_t a = 0; a < command->n_actions; a++) {
        putchar('\n');
        print_action(ctx, command, &command->actions[a], command->actions[a].options);
    }
    if (command->has_settings)
        print_settings(ctx, command);
}
