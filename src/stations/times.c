#include "stations/times.h"

#include "base/date.h"
#include "base/text.h"
#include "stations/numbers.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#define DIGITS "0123456789"
enum { MINUTE = 60, HOUR = 3600, DAY = 86400, LONGEST = 64 };

/* Moves past a number of up to `most` digits, and returns it; or -1 if there is none. */
static int take_number(const char **text, int most)
{
    int number = -1;
    for (int n = 0; n < most && isdigit((unsigned char)**text); n++)
        number = TL_MAX(number, 0) * 10 + *(*text)++ - '0';
    return number;
}

/* Moves past any spaces and the word, in any letter case, if the text goes on with it. */
static bool take_word(const char **text, const char *word)
{
    const char *start = *text + strspn(*text, " ");
    if (strncasecmp(start, word, strlen(word)) != 0)
        return false;
    *text = start + strlen(word);
    return true;
}

bool tl_times_parse_zone(const char *text, int *offset)
{
    *offset = 0;
    bool is_named = take_word(&text, "utc") || take_word(&text, "gmt") || take_word(&text, "z");
    bool is_west = take_word(&text, "-");
    if (!is_west && !take_word(&text, "+"))
        return is_named && !*text;

    int hours = take_number(&text, 2);
    take_word(&text, ":");
    int minutes = *text ? take_number(&text, 2) : 0;
    *offset = (is_west ? -1 : 1) * (hours * HOUR + minutes * MINUTE);
    return !*text && hours >= 0 && hours <= 14 && minutes >= 0 && minutes < 60;
}

bool tl_times_parse_clock(const char *text, tl_table_time *stamp)
{
    size_t digits = strspn(text, DIGITS);
    int fields[3] = {take_number(&text, digits % 2 == 1 ? 1 : 2), 0, 0};
    int count = 1;
    while (count < 3 && (isdigit((unsigned char)*text) || take_word(&text, ":")))
        fields[count++] = take_number(&text, 2);
    /* A fraction of a second is dropped, but one of an hour or a minute must be zero. */
    if (take_word(&text, "."))
        text += strspn(text, count == 3 ? DIGITS : "0");

    bool is_morning = take_word(&text, "am"), is_afternoon = !is_morning && take_word(&text, "pm");
    if (is_morning || is_afternoon) {
        if (fields[0] < 0 || fields[0] > 12)
            return false;
        fields[0] = fields[0] % 12 + (is_afternoon ? 12 : 0);
    }

    *stamp = (tl_table_time){
        .seconds = fields[0] * HOUR + fields[1] * MINUTE + fields[2], .has_clock = true, .has_zone = *text};
    bool is_clock = fields[0] >= 0 && fields[1] >= 0 && fields[1] < 60 && fields[2] >= 0 && fields[2] < 60;
    return is_clock && stamp->seconds <= DAY && (!*text || tl_times_parse_zone(text, &stamp->offset));
}

/* The three numbers of a date whose year comes last. */
typedef struct {
    int first, second, year;
    char separator;
} year_last;

static bool take_year_last(const char **text, year_last *date)
{
    const char *c = *text;
    date->first = take_number(&c, 2);
    date->separator = *c;
    if (date->first < 0 || !*c || !strchr("/.-", *c))
        return false;
    c++;
    date->second = take_number(&c, 2);
    if (date->second < 0 || *c != date->separator)
        return false;
    c++;

    size_t digits = strspn(c, DIGITS);
    if (digits != 2 && digits != 4)
        return false;
    date->year = take_number(&c, 4);
    if (digits == 2)
        date->year += date->year < 69 ? 2000 : 1900;
    *text = c;
    return true;
}

bool tl_times_find_order(const char *text, tl_date_order *order)
{
    year_last date;
    if (!take_year_last(&text, &date))
        return false;
    if (date.first > 12 || date.separator == '.')
        *order = TL_DAY_FIRST;
    else if (date.second > 12)
        *order = TL_MONTH_FIRST;
    return true;
}

/* Days since 1899-12-30, or seconds or milliseconds since 1970. */
static bool parse_count(const char *text, tl_table_time *stamp)
{
    const double serial_of_1970 = 25569;
    double number;
    tl_number_parse(text, strchr(text, ',') ? ',' : '.', &number);

    /* Spreadsheets round the fraction of a day, so it is good only to the minute. */
    if (number >= 10000 && number < 80000)
        *stamp = (tl_table_time){.seconds = llround((number - serial_of_1970) * DAY / MINUTE) * MINUTE,
                                 .has_clock = number != floor(number)};
    else if (number >= 1e8 && number < 1.9e9)
        *stamp = (tl_table_time){.seconds = llround(number), .has_clock = true, .has_zone = true};
    else if (number >= 1e12 && number < 1.9e12)
        *stamp = (tl_table_time){.seconds = llround(number / 1000), .has_clock = true, .has_zone = true};
    else
        return false;
    return true;
}

/* Copies the date at the start of the text, with its year first, and returns what follows it. */
static const char *split_date(const char *text, tl_date_order order, char date[LONGEST])
{
    year_last parts;
    if (take_year_last(&text, &parts)) {
        bool day_first = order != TL_MONTH_FIRST;
        if (order != TL_ORDER_UNKNOWN || parts.first == parts.second)
            snprintf(date, LONGEST, "%d-%d-%d", parts.year, day_first ? parts.second : parts.first,
                     day_first ? parts.first : parts.second);
        return text;
    }

    const char *end = strchr(text, ':');
    if (strspn(text, DIGITS) >= strlen("YYYYMMDD"))
        end = text + strlen("YYYYMMDD");
    else if (strspn(text, DIGITS) == strlen("YYYY"))
        end = text + strspn(text, DIGITS "-/.");
    else if (!end)
        end = text + strlen(text);
    else
        while (end > text && (end[-1] == ',' || isdigit((unsigned char)end[-1])))
            end--;
    snprintf(date, LONGEST, "%.*s", (int)(end - text), text);
    return end;
}

bool tl_times_parse_date(const char *text, tl_date_order order, tl_table_time *stamp)
{
    *stamp = (tl_table_time){0};
    if (parse_count(text, stamp))
        return true;

    char date[LONGEST] = "";
    const char *clock = split_date(text, order, date);
    clock += strspn(clock, " ,Tt_");
    tl_period day;
    if (!tl_date_parse(date, &day) || day.last - day.first != DAY - 1)
        return false;
    if (*clock && !tl_times_parse_clock(clock, stamp))
        return false;
    stamp->seconds += day.first;
    return true;
}
