/* Completion scripts, from a command's options and the table of settings. Declared in cli.h. */
#include "cli.h"

#include "base/lists.h"
#include "base/text.h"
#include "recipe/keys.h"

/* Each list below is one text, with a space before each word. */

static const char *actions(tl_ctx *ctx, const tl_command *command)
{
    const char *all = "";
    for (size_t a = 0; a < command->n_actions; a++)
        all = tl_format(ctx, "%s %s", all, command->actions[a].name);
    return all;
}

static bool is_shown(tl_ctx *ctx, const tl_command *command, const tl_setting *setting)
{
    return command->has_settings && tl_help_shows(ctx, command->shown_settings, setting);
}

/* "key=" for each setting, and "key." for each map. "*" stands for a domain's name. */
static const char *keys(tl_ctx *ctx, const tl_command *command)
{
    const char *all = "";
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        if (!is_shown(ctx, command, setting))
            continue;
        if (tl_setting_is_map(setting))
            all = tl_format(ctx, "%s %s", all, tl_key_of_entry(ctx, setting->key, ""));
        else
            all = tl_format(ctx, "%s %s=", all, setting->key);
    }
    return all;
}

/* With spaces between them; NULL if the setting takes any value. */
static const char *choices_of(const tl_setting *setting)
{
    if (setting->kind == TL_BOOL)
        return "true false";
    return setting->kind == TL_CHOICE || setting->kind == TL_BOOL_OR_CHOICE ? setting->initial : NULL;
}

/* "key=value" for each choice of each setting. */
static const char *choices(tl_ctx *ctx, const tl_command *command)
{
    const char *all = "";
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; setting < table.end; setting++) {
        if (!is_shown(ctx, command, setting))
            continue;
        tl_words values = tl_split(ctx, choices_of(setting), " ");
        for (size_t v = 0; v < values.count; v++)
            all = tl_format(ctx, "%s %s=%s", all, setting->key, values.items[v]);
    }
    return all;
}

typedef enum { ALL_OPTIONS, OPTIONS_WITH_VALUES } option_choice;

static const char *options(tl_ctx *ctx, const tl_command *command, option_choice which)
{
    const char *all = "";
    for (int i = 0; i < TL_ALL_OPTIONS; i++) {
        const tl_option *option = tl_option_at(command, i);
        if (option->name && (option->value || which == ALL_OPTIONS))
            all = tl_format(ctx, "%s --%s", all, option->name);
    }
    return all;
}

/* Lines for bash and zsh alike. Of `word` after `previous`, they leave the candidates in `found`; none means
 * that a file's name is expected. */
static void print_search(tl_ctx *ctx, const tl_command *command)
{
    printf("  local list= name=NAME item\n"
           "  local -a found\n"
           "  case $word in\n"
           "    -*=* | '') ;;\n"
           "    -*) list='%s' ;;\n"
           "    *=*) list='%s' ;;\n"
           "    *) list='%s' ;;\n"
           "  esac\n"
           "  [[ $previous != '%s' || $word == -* ]] || list+='%s'\n"
           "  [[ '%s ' != *\" $previous \"* ]] || list=\n"
           "  case $word in\n"
           "    domains.*.*) name=${word#domains.}; name=${name%%%%.*}; list=${list//\\*/\"$name\"} ;;\n"
           "    *) list=${list//\\*/$name} ;;\n"
           "  esac\n"
           "  while [[ $list ]]; do\n"
           "    item=${list##* }; list=${list%% *}\n"
           "    [[ $item != \"$word\"* ]] || found+=(\"$item\")\n"
           "  done\n",
           options(ctx, command, ALL_OPTIONS), choices(ctx, command), keys(ctx, command), command->name,
           actions(ctx, command), options(ctx, command, OPTIONS_WITH_VALUES));
}

static void print_bash(tl_ctx *ctx, const tl_command *command)
{
    printf("_%s_complete() {\n"
           "  local line=${COMP_LINE:0:COMP_POINT}\n"
           "  local word=${line##* } previous=${3##*/}\n",
           command->name);
    print_search(ctx, command);
    printf("  COMPREPLY=()\n"
           "  ((${#found[@]})) || return 0\n"
           "  # Bash replaces only what follows an equals sign.\n"
           "  for item in \"${found[@]}\"; do COMPREPLY+=(\"${item:${#word}-${#2}}\"); done\n"
           "  [[ $word == *[=]* || -z $word ]] || while IFS= read -r item; do\n"
           "    printf -v item %%q \"$item\"; COMPREPLY+=(\"$item\")\n"
           "  done < <(compgen -f -- \"$word\")\n"
           "  [[ ${COMPREPLY[0]} != *[=.] ]] || compopt -o nospace 2>/dev/null\n"
           "}\n"
           "complete -o default -F _%s_complete %s\n",
           command->name, command->name);
}

static void print_zsh(tl_ctx *ctx, const tl_command *command)
{
    printf("_%s_complete() {\n"
           "  local word=$PREFIX previous=${words[CURRENT-1]:t}\n",
           command->name);
    print_search(ctx, command);
    printf("  compadd -Q -S '' -- ${(M)found:#*[=.]}\n"
           "  compadd -Q -- ${found:#*[=.]}\n"
           "  [[ $word == *=* ]] && ((${#found})) && return\n"
           "  compset -P 1 '*='\n"
           "  _files || ((${#found}))\n"
           "}\n"
           "compdef _%s_complete %s\n",
           command->name, command->name);
}

/* Offers the words where the one that is being typed matches the regular expression. */
static void print_fish_words(const tl_command *command, const char *condition, const char *words)
{
    printf("complete -c %s -n 'string match -qr -- \"%s\" (commandline -ct)' "
           "-a '(string split -n \" \" \"%s\" | string replace \"*\" -- "
           "(string match -rg -- \"^domains[.]([^.]+)[.]\" (commandline -ct); or echo NAME))'\n",
           command->name, condition, words);
}

/* fish offers files by itself, after an equals sign too. */
static void print_fish(tl_ctx *ctx, const tl_command *command)
{
    for (int i = 0; i < TL_ALL_OPTIONS; i++) {
        const tl_option *option = tl_option_at(command, i);
        if (option->name)
            printf("complete -c %s -l %s%s -d %s\n", command->name, option->name, option->value ? " -r" : "",
                   tl_shell_word(ctx, option->help));
    }
    if (*actions(ctx, command))
        printf("complete -c %s -n __fish_is_first_arg -a '%s'\n", command->name, actions(ctx, command));
    if (command->has_settings) {
        print_fish_words(command, "^[^-=][^=]*\\$", keys(ctx, command));
        print_fish_words(command, "=", choices(ctx, command));
    }
}

void tl_print_completion(tl_ctx *ctx, const tl_command *command, const char *shell)
{
    if (tl_equal(shell, "bash"))
        print_bash(ctx, command);
    else if (tl_equal(shell, "zsh"))
        print_zsh(ctx, command);
    else if (tl_equal(shell, "fish"))
        print_fish(ctx, command);
    else
        tl_fail_usage(ctx, "--completion is '%s'; give bash, zsh or fish", shell);
}
