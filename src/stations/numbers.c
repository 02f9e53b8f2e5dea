#include "stations/numbers.h"

#include "base/text.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { LONGEST = 64, EXACT_DIGITS = 15 };

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Reads the usual case, a few digits with at most one mark and a small exponent, exactly and several times as
 * fast as strtod. */
static bool parse_plain(const char *text, char mark, double *value)
{
    static const double tens[EXACT_DIGITS + 1] = {1,   1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    bool is_negative = *text == '-';
    const char *first = text + is_negative, *c = first;
    uint64_t whole = 0;
    for (; is_digit(*c); c++)
        whole = whole * 10 + (uint64_t)(*c - '0');

    const char *decimals = c;
    if (*c && *c == mark)
        for (decimals = ++c; is_digit(*c); c++)
            whole = whole * 10 + (uint64_t)(*c - '0');
    if (!is_digit(*first) || c - first > EXACT_DIGITS)
        return false;

    ptrdiff_t exponent = decimals - c;
    if ((*c == 'E' || *c == 'e') && (c[1] == '+' || c[1] == '-') && is_digit(c[2]) && is_digit(c[3])) {
        int size = (c[2] - '0') * 10 + c[3] - '0';
        exponent += c[1] == '-' ? -size : size;
        c += strlen("E+00");
    }
    if (*c || exponent < -EXACT_DIGITS || exponent > EXACT_DIGITS)
        return false;

    double digits = (double)(int64_t)whole,
           size = exponent > 0 ? digits * tens[exponent] : digits / tens[-exponent];
    *value = is_negative ? -size : size;
    return true;
}

static bool is_missing(const char *text)
{
    char lower[LONGEST] = "";
    for (size_t i = 0; text[i] && i + 1 < sizeof lower; i++)
        lower[i] = (char)tolower((unsigned char)text[i]);

    /* A spreadsheet's errors, such as #N/A, start with a number sign. */
    return !text[strspn(text, "-/.?*")] || *text == '#' ||
           tl_among(lower, "na n/a n.a. <na> nan -nan nat null none nil missing m inf -inf infinity "
                           "-infinity \\n – —");
}

/* Copies the text with a plain minus sign, and with an apostrophe for each kind of space. */
static bool to_ascii(const char *text, char copy[LONGEST])
{
    static const char *const swaps[][2] = {
        {"−", "-"}, {" ", "'"}, {"\xc2\xa0", "'"}, {"\xe2\x80\xaf", "'"}, {"\xa0", "'"}, {"’", "'"}};
    size_t length = 0;
    while (*text && length + 1 < LONGEST) {
        size_t s = 0;
        while (s < TL_COUNT(swaps) && !tl_after(text, swaps[s][0]))
            s++;
        bool is_swapped = s < TL_COUNT(swaps);
        copy[length++] = *(is_swapped ? swaps[s][1] : text);
        text += is_swapped ? strlen(swaps[s][0]) : 1;
    }
    copy[length] = '\0';
    return !*text;
}

/* Reads the text on the assumption that it has this decimal mark. */
static bool parse_with(const char *text, char mark, double *value)
{
    char bare[LONGEST];
    size_t length = 0;
    if (*text == '-' || *text == '+')
        bare[length++] = *text++;

    size_t digits = strspn(text, "0123456789");
    bool may_have_groups = digits >= 1 && digits <= 3 && *text != '0';
    memcpy(bare + length, text, digits);
    length += digits;
    text += digits;
    while (may_have_groups && *text && *text != mark && strchr(".,'", *text) &&
           strspn(text + 1, "0123456789") == 3) {
        memcpy(bare + length, text + 1, 3);
        length += 3;
        text += 4;
    }

    if (*text == mark) {
        bare[length++] = '.';
        text++;
    }
    if (text[strspn(text, "0123456789eE+-")])
        return false;
    memcpy(bare + length, text, strlen(text) + 1);

    char *end;
    *value = strtod(bare, &end);
    return end > bare && !*end && isfinite(*value);
}

static tl_cell_content parse_any(const char *text, char mark, double *value)
{
    char ascii[LONGEST];
    if (is_missing(text))
        return TL_CELL_EMPTY;
    if (!to_ascii(text, ascii))
        return TL_CELL_TEXT;
    if (mark)
        return parse_with(ascii, mark, value) ? TL_CELL_NUMBER : TL_CELL_TEXT;

    double by_comma;
    if (!parse_with(ascii, '.', value))
        return parse_with(ascii, ',', value) ? TL_CELL_NUMBER : TL_CELL_TEXT;
    return parse_with(ascii, ',', &by_comma) && by_comma != *value ? TL_CELL_AMBIGUOUS : TL_CELL_NUMBER;
}

tl_cell_content tl_number_parse(const char *text, char mark, double *value)
{
    if (parse_plain(text, mark, value))
        return TL_CELL_NUMBER;

    tl_cell_content content = *text ? parse_any(text, mark, value) : TL_CELL_EMPTY;
    if (content != TL_CELL_NUMBER)
        *value = NAN;
    return content;
}

char tl_number_mark(const char *text)
{
    double value;
    bool takes_point = tl_number_parse(text, '.', &value) == TL_CELL_NUMBER;
    bool takes_comma = tl_number_parse(text, ',', &value) == TL_CELL_NUMBER;
    if (takes_point == takes_comma)
        return 0;
    return takes_point ? '.' : ',';
}
