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
    char *copy = tl_format(ctx, "%s", text + strspn(text, " \t\r\n"));
    for (size_t n = strlen(copy); n > 0 && strchr(" \t\r\n", copy[n - 1]);)
        copy[--n] = '\0';
    return copy;
}

char *tl_lower(tl_ctx *ctx, const char *text)
{
    char *lower = tl_format(ctx, "%s", text);
    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return lower;
}

const char *tl_shell_word(tl_ctx *ctx, const char *text)
{
    bool plain = *text != '\0';
    char *quoted = TL_NEW(ctx, char, 4 * strlen(text) + 1), *to = quoted;
    for (const char *c = text; *c; c++) {
        plain = plain && (isalnum((unsigned char)*c) || strchr("_-+=.,:/@%", *c));
        to = *c == '\'' ? stpcpy(to, "'\\''") : mempcpy(to, c, 1);
    }
    return plain ? text : tl_format(ctx, "'%s'", quoted);
}

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

int tl_edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 127 };
    size_t n = strnlen(a, LONGEST), m = strnlen(b, LONGEST);
    unsigned char cost[LONGEST + 1][LONGEST + 1] = {0};
    for (size_t i = 0; i <= n; i++) {
        for (size_t j = 0; j <= m; j++) {
            int best = (int)(i + j);
            if (i > 0 && j > 0)
                best = TL_MIN(TL_MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
                              cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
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
