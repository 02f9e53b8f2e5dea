#include "base/date.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, FIELDS };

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

/* What may follow a time: nothing, Z, UTC or an offset. */
static bool parse_zone(const char *text, int *offset)
{
    text += strspn(text, " ");
    if (*text != '+' && *text != '-')
        return !*text || strcasecmp(text, "z") == 0 || strcasecmp(text, "utc") == 0;
    int sign = *text++ == '-' ? -1 : 1, hours, minutes = 0;
    if (!digits(&text, 2, 2, &hours))
        return false;
    text += *text == ':';
    if (*text && !digits(&text, 2, 2, &minutes))
        return false;
    *offset = sign * (hours * 3600 + minutes * 60);
    return !*text && hours < 24 && minutes < 60;
}

bool tl_date_parse(const char *text, tl_period *period)
{
    static const char *const separators[FIELDS] = {"", "-/.", "-/.", "Tt ", ":", ":"};
    int field[FIELDS] = {0, 1, 1, 0, 0, 0}, n = 1, offset = 0;
    text += strspn(text, " ");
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

int64_t tl_duration_parse(const char *text)
{
    static const struct {
        const char *unit;
        int seconds;
    } units[] = {{"", 3600}, {"h", 3600}, {"m", 60}, {"min", 60}, {"s", 1}, {"d", 86400}};
    int number;
    if (!digits(&text, 1, 7, &number))
        return 0;
    for (size_t i = 0; i < TL_COUNT(units); i++)
        if (strcasecmp(text, units[i].unit) == 0)
            return (int64_t)number * units[i].seconds;
    int64_t total = number;
    for (int field = 0; field < 2; field++) {
        bool colon = *text++ == ':';
        if (!colon || !digits(&text, 2, 2, &number))
            return 0;
        total = total * 60 + number;
    }
    return *text ? 0 : total;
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
