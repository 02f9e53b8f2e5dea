#include "track/keys.h"

#include "base/text.h"

#include <zlib.h>

enum { MAX_KEY_BYTES = 250, SUFFIX_BYTES = sizeof "-00000000" - 1 };

/* MLflow accepts whatever its Python takes for a letter or a digit. These are such in every version. */
static const struct {
    unsigned first, last;
} letters[] = {
    {'0', '9'},       {'A', 'Z'},       {'a', 'z'},                         /* ASCII */
    {0xc0, 0xd6},     {0xd8, 0xf6},     {0xf8, 0x24f},    {0x1e00, 0x1eff}, /* Latin */
    {0x388, 0x38a},   {0x38e, 0x3a1},   {0x3a3, 0x3f5},                     /* Greek */
    {0x400, 0x481},   {0x48a, 0x52f},                                       /* Cyrillic */
    {0x5d0, 0x5ea},   {0x620, 0x64a},                                       /* Hebrew, Arabic */
    {0x3041, 0x3096}, {0x30a1, 0x30fa}, {0x30fc, 0x30fe},                   /* kana */
    {0x4e00, 0x9fa5}, {0xac00, 0xd7a3},                                     /* Han, Hangul */
};

/* The bytes of the UTF-8 character that starts the text. */
static size_t character_length(const char *text)
{
    size_t length = 1;
    while ((text[0] & 0x80) && (text[length] & 0xc0) == 0x80)
        length++;
    return length;
}

static bool is_letter(const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    unsigned code = 0;
    if (length == 1 && bytes[0] < 0x80)
        code = bytes[0];
    else if (length == 2 && bytes[0] > 0xc1 && bytes[0] < 0xe0)
        code = (bytes[0] & 0x1fU) << 6 | (bytes[1] & 0x3fU);
    else if (length == 3 && bytes[0] > 0xe0 && bytes[0] < 0xf0)
        code = (bytes[0] & 0x0fU) << 12 | (bytes[1] & 0x3fU) << 6 | (bytes[2] & 0x3fU);

    for (size_t i = 0; i < TL_COUNT(letters); i++)
        if (code >= letters[i].first && code <= letters[i].last)
            return true;
    return false;
}

/* MLflow may use a key as a path, so no part between slashes may be empty or lead elsewhere. */
static bool is_accepted(const char *name, const char *at, size_t length)
{
    bool starts_part = at == name || at[-1] == '/';
    if (*at == '/')
        return !starts_part && at[1] != '\0';
    if (*at == '.')
        return !starts_part || !strchr("./", at[1]);
    return strchr("_-: ", *at) || is_letter(at, length);
}

const char *tl_mlflow_key(tl_ctx *ctx, const char *name)
{
    char *key = TL_NEW(ctx, char, strlen(name) + 1), *end = key;
    for (const char *at = name; *at; at += character_length(at)) {
        size_t length = character_length(at);
        if (is_accepted(name, at, length))
            end = mempcpy(end, at, length);
        else
            *end++ = '_';
    }
    if (*key && tl_equal(key, name) && strlen(key) <= MAX_KEY_BYTES)
        return key;

    size_t kept = strnlen(key, MAX_KEY_BYTES - SUFFIX_BYTES);
    while ((key[kept] & 0xc0) == 0x80) /* not within a character */
        kept--;
    return tl_format(ctx, "%.*s-%08lx", (int)kept, key, crc32_z(0, (const Bytef *)name, strlen(name)));
}
