/* Completion scripts, from a command's options and the table of settings. Declared in cli.h. */
#include "cli.h"

#include "base/text.h"
#include "recipe/table.h"

#include <ctype.h>

/* The words of the usage that are to be typed as they stand, such as "simulate". */
static const char *actions(tl_ctx *ctx, const tl_command *command)
{
    const char *all = "";
    char *rest = tl_format(ctx, "%s", command->usage);
    for (const char *word; (word = strsep(&rest, " \n"));)
        if (islower((unsigned char)*word) && !strpbrk(word, "-=.") && !tl_equal(word, "or"))
            all = tl_format(ctx, "%s %s", all, word);
    return all;
}

/* "key=" for each setting or, with `values`, "key=value" for each choice. "*" stands for a name. */
static const char *settings(tl_ctx *ctx, const tl_command *command, bool values)
{
    const char *all = "";
    tl_setting_range table = tl_setting_table();
    for (const tl_setting *setting = table.first; command->has_settings && setting < table.end; setting++) {
        int length = (int)strlen(setting->key);
        bool map = setting->key[length - 1] == '*';
        if (!values)
            all = tl_format(ctx, "%s %.*s%s", all, length - map, setting->key, map ? "" : "=");
        char *rest =
            tl_format(ctx, "%s",
                      setting->kind == TL_BOOL                                           ? "true false"
                      : setting->kind == TL_CHOICE || setting->kind == TL_BOOL_OR_CHOICE ? setting->initial
                                                                                         : "");
        for (const char *value; values && (value = strsep(&rest, " ")) && *value;)
            all = tl_format(ctx, "%s %s=%s", all, setting->key, value);
    }
    return all;
}

static const char *options(tl_ctx *ctx, const tl_command *command, bool only_with_values)
{
    const char *all = "";
    for (int i = 0; i < TL_ALL_OPTIONS; i++) {
        const tl_option *option = tl_option_at(command, i);
        if (option->name && (option->value || !only_with_values))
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
           options(ctx, command, false), settings(ctx, command, true), settings(ctx, command, false),
           command->name, actions(ctx, command), options(ctx, command, true));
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
    const char *conditions[] = {"^[^-=][^=]*\\$", "="};
    for (int values = 0; command->has_settings && values < 2; values++)
        printf("complete -c %s -n 'string match -qr -- \"%s\" (commandline -ct)' -a '(string split -n \" \" "
               "\"%s\" | "
               "string replace \"*\" -- (string match -rg -- \"^domains[.]([^.]+)[.]\" (commandline -ct); or "
               "echo NAME))'\n",
               command->name, conditions[values], settings(ctx, command, values));
}

void tl_print_completion(tl_ctx *ctx, const tl_command *command, const char *shell)
{
    if (!tl_among(shell, "bash zsh fish"))
        tl_fail_usage(ctx, "--completion is '%s'; give bash, zsh or fish", shell);
    else
        (tl_equal(shell, "bash")  ? print_bash
         : tl_equal(shell, "zsh") ? print_zsh
                                  : print_fish)(ctx, command);
}
