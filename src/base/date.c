#include "base/date.h"

#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, FIELDS };

enum { MINUTE_SECONDS = 60, HOUR_SECONDS = 3600, DAY_SECONDS = 86400 };
enum { LONGEST = 64, LONGEST_REWRITTEN = 2 * LONGEST };

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

static bool is_space(char c)
{
    return isspace((unsigned char)c);
}

/* Copies the text without the white space around it, and with single spaces inside. The copy is empty if the
 * text is too long. */
static const char *trimmed(const char *text, char copy[LONGEST])
{
    size_t n = 0;
    for (; *text && n + 1 < LONGEST; text++) {
        if (!is_space(*text))
            copy[n++] = *text;
        else if (n > 0 && text[1] && !is_space(text[1]))
            copy[n++] = ' ';
    }
    copy[*text ? 0 : n] = '\0';
    return copy;
}

/* Moves past the character, if the text starts with it. */
static bool skip(const char **text, char character)
{
    if (**text != character)
        return false;
    (*text)++;
    return true;
}

/* Reads up to `most` digits and moves past them. Returns whether there were at least `fewest`. */
static bool take_digits(const char **text, int fewest, int most, int *value)
{
    int n = 0;
    *value = 0;
    for (; n < most && is_digit((*text)[n]); n++)
        *value = *value * 10 + (*text)[n] - '0';
    *text += n;
    return n >= fewest;
}

static int64_t seconds_of(const int field[FIELDS])
{
    struct tm parts = {.tm_year = field[YEAR] - 1900,
                       .tm_mon = field[MONTH] - 1,
                       .tm_mday = field[DAY],
                       .tm_hour = field[HOUR],
                       .tm_min = field[MINUTE],
                       .tm_sec = field[SECOND]};
    return timegm(&parts);
}

/* timegm turns 30 February into a day of March, so only a real date comes back as it went in. */
static bool is_real_date(const int field[FIELDS])
{
    time_t seconds = seconds_of(field);
    struct tm back;
    return gmtime_r(&seconds, &back) && back.tm_mon + 1 == field[MONTH] && back.tm_mday == field[DAY] &&
           back.tm_hour == field[HOUR] && back.tm_min == field[MINUTE] && back.tm_sec == field[SECOND];
}

/* Reads what may follow a time: nothing, Z, UTC, GMT or an offset. `offset` is in seconds east of UTC. */
static bool parse_zone(const char *text, int *offset)
{
    text += strspn(text, " ");
    bool west = skip(&text, '-');
    if (!west && !skip(&text, '+'))
        return !*text || strcasecmp(text, "z") == 0 || strcasecmp(text, "utc") == 0 ||
               strcasecmp(text, "gmt") == 0;

    int hours, minutes = 0;
    if (!take_digits(&text, 2, 2, &hours))
        return false;
    skip(&text, ':');
    if (*text && !take_digits(&text, 2, 2, &minutes))
        return false;

    *offset = (west ? -1 : 1) * (hours * HOUR_SECONDS + minutes * MINUTE_SECONDS);
    return !*text && hours < 24 && minutes < 60;
}

/* Rewrites a date such as "1 Mar 2024" as "2024-3-1". Any other text is returned as it is. */
static const char *year_first(const char *text, char copy[LONGEST_REWRITTEN])
{
    static const char *const formats[] = {"%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"};
    for (size_t f = 0; f < TL_COUNT(formats); f++) {
        struct tm day = {0};
        const char *rest = strptime(text, formats[f], &day);
        if (rest && !is_digit(*rest)) {
            snprintf(copy, LONGEST_REWRITTEN, "%d-%d-%d%s", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday,
                     rest);
            return copy;
        }
    }
    return text;
}

/* Reads the fields from the year on, and moves past them. Returns how many there were, or 0 for a bad text.
 */
static int take_fields(const char **text, int field[FIELDS])
{
    static const char *const separators[FIELDS] = {
        [MONTH] = "-/.", [DAY] = "-/.", [HOUR] = "Tt _", [MINUTE] = ":", [SECOND] = ":"};
    if (!take_digits(text, 4, 4, &field[YEAR]))
        return 0;
    bool compact = is_digit(**text);

    int count = 1;
    for (; count < FIELDS; count++) {
        bool separated = **text && strchr(separators[count], **text) && is_digit((*text)[1]);
        if (separated)
            (*text)++;
        else if (!is_digit(**text))
            break;
        if (!take_digits(text, separated ? 1 : 2, 2, &field[count]))
            return 0;
    }

    /* A fraction of a second must be zero. */
    if (count == FIELDS && skip(text, '.'))
        *text += strspn(*text, "0");
    /* Six digits could be a year and a month, or a day whose year has two digits. */
    bool ambiguous = compact && count <= DAY;
    return ambiguous ? 0 : count;
}

bool tl_date_parse(const char *typed, tl_period *period)
{
    char bare[LONGEST] = "", rewritten[LONGEST_REWRITTEN] = "";
    const char *text = year_first(trimmed(typed, bare), rewritten);

    int field[FIELDS] = {[MONTH] = 1, [DAY] = 1}, offset = 0;
    int count = take_fields(&text, field);
    bool has_time = count > HOUR;
    if (count == 0 || !parse_zone(text, &offset) || (!has_time && offset != 0) || !is_real_date(field))
        return false;

    period->first = period->last = seconds_of(field) - offset;
    if (!has_time) {
        field[count - 1]++; /* to the next year, month or day */
        period->last = seconds_of(field) - 1;
    }
    return true;
}

/* Reads the name of a unit and moves past it. Returns its seconds, or 0 if the word is no unit. */
static int take_unit_name(const char **text)
{
    static const struct {
        const char *names;
        int seconds;
    } units[] = {{"d day days", DAY_SECONDS},
                 {"h hr hrs hour hours", HOUR_SECONDS},
                 {"m min mins minute minutes", MINUTE_SECONDS},
                 {"s sec secs second seconds", 1}};

    char word[8] = "";
    for (size_t n = 0; n + 1 < sizeof word && isalpha((unsigned char)**text); n++) {
        char letter = (char)tolower((unsigned char)**text);
        if (n == 1 && letter == 't') /* the T of P1DT6H, which belongs to what follows */
            break;
        word[n] = letter;
        (*text)++;
    }

    for (size_t u = 0; *word && u < TL_COUNT(units); u++)
        if (tl_among(word, units[u].names))
            return units[u].seconds;
    return 0;
}

/* Reads what follows a number in a duration. Returns the seconds of its unit, or 0 if it has none. */
static int take_unit(const char **text, bool iso)
{
    *text += strspn(*text, " ");
    if (**text == '-' && is_digit((*text)[1])) { /* Slurm's days-hours */
        (*text)++;
        return DAY_SECONDS;
    }
    if (!**text && !iso)
        return HOUR_SECONDS;
    return take_unit_name(text);
}

/* Returns the whole number plus the decimals that follow it in the text, if any do. */
static double take_decimals(const char **text, int whole)
{
    double number = whole, place = 1;
    if (!skip(text, '.'))
        return number;

    int digit;
    while (take_digits(text, 1, 1, &digit)) {
        place /= 10;
        number += digit * place;
    }
    return number;
}

/* Returns the seconds of the ":MM:SS" after the hours of a clock, or NaN. The seconds may be left out only
 * after days, since Slurm takes two fields alone for minutes and seconds. */
static double clock_seconds(const char *text, bool after_days)
{
    int fields[2] = {0}, n = 0;
    for (; n < 2 && skip(&text, ':'); n++)
        if (!take_digits(&text, 2, 2, &fields[n]))
            return NAN;
    return !*text && (n == 2 || after_days) ? fields[0] * 60.0 + fields[1] : NAN;
}

/* A duration is a list of numbers with ever smaller units. */
int64_t tl_duration_parse(const char *typed)
{
    char copy[LONGEST] = "";
    const char *text = trimmed(typed, copy);
    bool iso = skip(&text, 'P');
    bool m_is_months = iso; /* in ISO 8601, until the T */
    int last_unit = INT_MAX;
    double total = 0;

    for (; *text; text += strspn(text, ", ")) {
        if (iso && skip(&text, 'T'))
            m_is_months = false;
        int whole;
        if (!take_digits(&text, 1, 7, &whole))
            return 0;

        bool is_clock = *text == ':', is_bare_hours = !*text && !iso;
        if (last_unit > HOUR_SECONDS && (is_clock || is_bare_hours)) {
            double rest = is_clock ? clock_seconds(text, last_unit == DAY_SECONDS) : 0;
            total += (double)whole * HOUR_SECONDS + rest;
            break;
        }

        double number = take_decimals(&text, whole);
        int unit = take_unit(&text, iso);
        if (unit == 0 || unit >= last_unit || (m_is_months && unit == MINUTE_SECONDS))
            return 0;
        total += number * unit;
        last_unit = unit;
    }

    bool is_whole_seconds = fabs(total - round(total)) < 1e-3;
    return is_whole_seconds ? llround(total) : 0;
}

tl_label tl_date_label(int64_t time)
{
    tl_label label = {"?"};
    time_t seconds = time;
    struct tm parts;
    if (gmtime_r(&seconds, &parts))
        strftime(label.text, sizeof label.text, "%Y-%m-%dT%H:%M:%S", &parts);
    return label;
}

tl_label tl_duration_label(double seconds)
{
    int whole = (int)lround(fmin(fmax(seconds, 0), 2e9));
    int hours = whole / HOUR_SECONDS, minutes = whole / MINUTE_SECONDS % 60, rest = whole % MINUTE_SECONDS;

    tl_label label;
    if (hours > 0 && minutes > 0)
        snprintf(label.text, sizeof label.text, "%dh%02dm", hours, minutes);
    else if (hours > 0)
        snprintf(label.text, sizeof label.text, "%dh", hours);
    else if (minutes > 0 && rest > 0)
        snprintf(label.text, sizeof label.text, "%dm%02ds", minutes, rest);
    else if (minutes > 0)
        snprintf(label.text, sizeof label.text, "%dm", minutes);
    else
        snprintf(label.text, sizeof label.text, "%ds", rest);
    return label;
}

int64_t tl_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

double tl_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

const char *tl_duration_for_anemoi(tl_ctx *ctx, int64_t seconds)
{
    if (seconds % 3600 == 0)
        return tl_format(ctx, "%lldh", (long long)(seconds / 3600));
    if (seconds % 60 == 0)
        return tl_format(ctx, "%lldm", (long long)(seconds / 60));
    return tl_format(ctx, "%llds", (long long)seconds);
}
