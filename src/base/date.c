#include "base/date.h"

#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, FIELDS };

enum { LONGEST = 64 };

/* Without the white space around it, and with single spaces inside. Empty if it is too long. */
static const char *trimmed(const char *text, char copy[LONGEST])
{
    size_t n = 0;
    for (; *text && n + 1 < LONGEST; text++)
        if (!isspace((unsigned char)*text))
            copy[n++] = *text;
        else if (n > 0 && text[1] && !isspace((unsigned char)text[1]))
            copy[n++] = ' ';
    copy[*text ? 0 : n] = '\0';
    return copy;
}

static bool digits(const char **text, int fewest, int most, int *value)
{
    int n = 0;
    for (*value = 0; n < most && isdigit((unsigned char)**text); n++)
        *value = *value * 10 + *(*text)++ - '0';
    return n >= fewest;
}

static int64_t seconds_of(const int *field)
{
    struct tm parts = {.tm_year = field[YEAR] - 1900,
                       .tm_mon = field[MONTH] - 1,
                       .tm_mday = field[DAY],
                       .tm_hour = field[HOUR],
                       .tm_min = field[MINUTE],
                       .tm_sec = field[SECOND]};
    return timegm(&parts);
}

/* What may follow a time: nothing, Z, UTC, GMT or an offset. */
static bool parse_zone(const char *text, int *offset)
{
    text += strspn(text, " ");
    if (*text != '+' && *text != '-')
        return !*text || strcasecmp(text, "z") == 0 || strcasecmp(text, "utc") == 0 ||
               strcasecmp(text, "gmt") == 0;
    int sign = *text++ == '-' ? -1 : 1, hours, minutes = 0;
    if (!digits(&text, 2, 2, &hours))
        return false;
    text += *text == ':';
    if (*text && !digits(&text, 2, 2, &minutes))
        return false;
    *offset = sign * (hours * 3600 + minutes * 60);
    return !*text && hours < 24 && minutes < 60;
}

/* Rewrites a day whose month has its English name with the year first. */
static const char *year_first(const char *text, char copy[2 * LONGEST])
{
    static const char *const formats[] = {"%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y"};
    for (size_t f = 0; f < TL_COUNT(formats); f++) {
        struct tm day = {0};
        const char *rest = strptime(text, formats[f], &day);
        if (rest && !isdigit((unsigned char)*rest)) {
            snprintf(copy, 2 * (size_t)LONGEST, "%d-%d-%d%s", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday,
                     rest);
            return copy;
        }
    }
    return text;
}

bool tl_date_parse(const char *typed, tl_period *period)
{
    static const char *const separators[FIELDS] = {"", "-/.", "-/.", "Tt _", ":", ":"};
    int field[FIELDS] = {0, 1, 1, 0, 0, 0}, n = 1, offset = 0;
    char copies[2][2 * LONGEST] = {""};
    const char *text = year_first(trimmed(typed, copies[0]), copies[1]);
    if (!digits(&text, 4, 4, &field[YEAR]))
        return false;
    bool compact = isdigit((unsigned char)*text);
    for (; n < FIELDS; n++) {
        bool separated = *text && strchr(separators[n], *text) && isdigit((unsigned char)text[1]);
        if (!separated && !isdigit((unsigned char)*text))
            break;
        text += separated;
        if (!digits(&text, separated ? 1 : 2, 2, &field[n]))
            return false;
    }
    if (n == FIELDS && *text == '.')
        text += 1 + strspn(text + 1, "0");
    /* Six digits could be a month or a two-digit year. */
    if ((compact && n <= DAY) || !parse_zone(text, &offset) || (n <= HOUR && offset != 0))
        return false;

    time_t first = seconds_of(field);
    struct tm back;
    if (!gmtime_r(&first, &back) || back.tm_mon + 1 != field[MONTH] || back.tm_mday != field[DAY] ||
        back.tm_hour != field[HOUR] || back.tm_min != field[MINUTE] || back.tm_sec != field[SECOND])
        return false;
    period->first = period->last = first - offset;
    if (n <= HOUR) {
        field[n - 1]++;
        period->last = seconds_of(field) - 1;
    }
    return true;
}

/* Takes a word off the text. 0 if it is no unit. */
static int unit_seconds(const char **text)
{
    static const struct {
        const char *names;
        int seconds;
    } units[] = {{"d day days", 86400},
                 {"h hr hrs hour hours", 3600},
                 {"m min mins minute minutes", 60},
                 {"s sec secs second seconds", 1}};
    char word[8] = "";
    /* The T of P1DT6H starts what follows. */
    for (size_t n = 0; n + 1 < sizeof word && isalpha((unsigned char)**text) &&
                       !(n == 1 && tolower((unsigned char)**text) == 't');
         n++)
        word[n] = (char)tolower((unsigned char)*(*text)++);
    for (size_t u = 0; *word && u < TL_COUNT(units); u++)
        if (tl_among(word, units[u].names))
            return units[u].seconds;
    return 0;
}

/* What follows the hours of a clock. Two fields alone could also be minutes and seconds, as in Slurm. */
static double clock_seconds(const char *text, bool after_days)
{
    int fields[2] = {0}, n = 0;
    for (; n < 2 && *text == ':'; n++)
        if (text++, !digits(&text, 2, 2, &fields[n]))
            return NAN;
    return !*text && (n == 2 || after_days) ? fields[0] * 60.0 + fields[1] : NAN;
}

int64_t tl_duration_parse(const char *typed)
{
    char copy[LONGEST] = "";
    const char *text = trimmed(typed, copy);
    bool iso = *text == 'P', months = iso;
    double total = 0;
    text += iso;
    for (int above = INT_MAX, whole, digit; *text; text += strspn(text, ", ")) {
        months &= *text != 'T';
        text += iso && *text == 'T';
        if (!digits(&text, 1, 7, &whole))
            return 0;
        if (above > 3600 && (*text == ':' || (!*text && !iso))) {
            total += whole * 3600.0 + (*text ? clock_seconds(text, above == 86400) : 0);
            break;
        }
        double number = whole, place = 1;
        if (*text == '.')
            for (text++; digits(&text, 1, 1, &digit);)
                number += digit * (place /= 10);
        text += strspn(text, " ");
        bool dash = *text == '-' && isdigit((unsigned char)text[1]);
        int unit = dash ? 86400 : *text || iso ? unit_seconds(&text) : 3600;
        text += dash;
        if (unit == 0 || unit >= above || (months && unit == 60))
            return 0;
        total += number * (above = unit);
    }
    return fabs(total - round(total)) < 1e-3 ? llround(total) : 0;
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
    tl_label label;
    int whole = (int)lround(fmin(fmax(seconds, 0), 2e9));
    bool hours = whole >= 3600;
    int large = hours ? whole / 3600 : whole / 60, small = hours ? whole / 60 % 60 : whole % 60;
    if (large == 0)
        snprintf(label.text, sizeof label.text, "%ds", small);
    else if (small == 0)
        snprintf(label.text, sizeof label.text, "%d%c", large, hours ? 'h' : 'm');
    else
        snprintf(label.text, sizeof label.text, hours ? "%dh%02dm" : "%dm%02ds", large, small);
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
