#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

const char *tl_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

const char *tl_last_part(const char *dotted)
{
    const char *dot = strrchr(dotted, '.');
    return dot ? dot + 1 : dotted;
}

bool tl_among(const char *word, const char *list)
{
    size_t length = strlen(word);
    while (*list) {
        size_t n = strcspn(list, " ");
        if (n == length && memcmp(list, word, n) == 0)
            return true;
        list += n + (list[n] == ' ');
    }
    return false;
}

char *tl_trim(tl_ctx *ctx, const char *text)
{
    static const char white[] = " \t\r\n";
    char *copy = tl_format(ctx, "%s", text + strspn(text, white));
    size_t length = strlen(copy);
    while (length > 0 && strchr(white, copy[length - 1]))
        length--;
    copy[length] = '\0';
    return copy;
}

char *tl_lower(tl_ctx *ctx, const char *text)
{
    char *lower = tl_format(ctx, "%s", text);
    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return lower;
}

static bool needs_quotes(const char *text)
{
    for (const char *c = text; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-+=.,:/@%", *c))
            return true;
    return *text == '\0';
}

char *tl_printable(tl_ctx *ctx, const char *text)
{
    char *copy = tl_format(ctx, "%s", text);
    for (char *c = copy; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
    return copy;
}

const char *tl_shell_word(tl_ctx *ctx, const char *text)
{
    if (!needs_quotes(text))
        return text;

    char *escaped = TL_NEW(ctx, char, 4 * strlen(text) + 1), *to = escaped;
    for (const char *c = text; *c; c++) {
        if (*c == '\'')
            to = stpcpy(to, "'\\''");
        else
            *to++ = *c;
    }
    return tl_format(ctx, "'%s'", escaped);
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

int tl_edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 127 };
    size_t n = strnlen(a, LONGEST), m = strnlen(b, LONGEST);

    /* cost[i][j] is the distance between the first i letters of a and the first j of b. */
    unsigned char cost[LONGEST + 1][LONGEST + 1] = {0};
    for (size_t i = 0; i <= n; i++) {
        for (size_t j = 0; j <= m; j++) {
            int best = (int)(i + j);
            if (i > 0 && j > 0) {
                int inserted_or_deleted = TL_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                int replaced = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);
                best = TL_MIN(inserted_or_deleted, replaced);
            }
            bool swapped =
                i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]);
            if (swapped)
                best = TL_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[n][m];
}

const char *tl_environment(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool tl_has_ending(const char *path, const char *ending)
{
    return strchr(path, '.') && strcasecmp(tl_last_part(path), ending) == 0;
}
