#include "stations/heading.h"

#include "base/date.h"
#include "base/lists.h"
#include "producers/spellings.h"

#include <ctype.h>
#include <strings.h>

enum { LONGEST = 200 };

static const char *const role_names[TL_COLUMN_VARIABLE] = {
    [TL_COLUMN_STATION] = "station station_id stationid sid stid stn stn_id id wmo wmo_id wigos_id icao "
                          "station_number station_code station_name stationname site site_id site_name place "
                          "location name city",
    [TL_COLUMN_LATITUDE] = "latitude lat lats station_latitude",
    [TL_COLUMN_LONGITUDE] = "longitude lon lons long lng station_longitude",
    [TL_COLUMN_ELEVATION] = "elevation elev station_elevation station_height station_altitude altitude alt "
                            "height masl",
    [TL_COLUMN_TIME] = "time valid_time validtime valid_dttm validdate datetime date_time date_and_time "
                       "timestamp time_stamp obs_time observation_time valid unixtime",
    [TL_COLUMN_DATE] = "date yyyymmdd",
    [TL_COLUMN_YEAR] = "year",
    [TL_COLUMN_MONTH] = "month",
    [TL_COLUMN_DAY] = "day",
    [TL_COLUMN_HOUR] = "hour hh",
    [TL_COLUMN_MINUTE] = "minute",
    [TL_COLUMN_ZONE] = "time_zone timezone tz utc_offset"};

/* The ways in which units end a heading without brackets. */
static const char *const unit_words[][2] = {
    {"K", "k kelvin"},
    {"degC", "c degc deg_c celsius"},
    {"degF", "f degf deg_f fahrenheit"},
    {"Pa", "pa"},
    {"hPa", "hpa mb mbar"},
    {"kPa", "kpa"},
    {"m s-1", "ms m_s mps ms_1 m_s_1"},
    {"km h-1", "kmh km_h kph"},
    {"knot", "kt kts kn knot knots"},
    {"mile h-1", "mph"},
    {"mm", "mm"},
    {"m", "m metres meters masl m_asl m_a_s_l"},
    {"km", "km"},
    {"inch", "in inch inches"},
    {"foot", "ft feet"},
    {"%", "percent pct"},
    {"degree", "deg degree degrees"},
    {"0.125", "okta oktas octa octas"},
};

static bool is_time(tl_column_role role)
{
    return role >= TL_COLUMN_TIME && role < TL_COLUMN_ZONE;
}

tl_heading_rules tl_heading_rules_new(tl_ctx *ctx, const tl_variable *wanted, int n_wanted,
                                      const char *columns)
{
    tl_heading_rules rules = {
        .wanted = wanted, .n_wanted = n_wanted, .replacements = tl_json_own(ctx, json_object())};

    /* A comma ends an entry only after its equals sign, and outside brackets. */
    char *list = tl_format(ctx, "%s", columns ? columns : "");
    int depth = 0;
    bool has_sign = false;
    for (char *c = list; *c; c++) {
        depth += (*c == '(' || *c == '[') - (*c == ')' || *c == ']');
        has_sign |= *c == '=';
        if (*c == ',' && depth == 0 && has_sign) {
            *c = '\n';
            has_sign = false;
        }
    }

    tl_words entries = tl_split(ctx, list, "\n");
    for (size_t e = 0; e < entries.count; e++) {
        char *entry = entries.items[e], *sign = strrchr(entry, '=');
        if (!sign || !tl_is_utf8(entry)) {
            tl_fail_usage(ctx, "--columns has '%s'; give pairs of headings, as in 'FF=10si (knots)'", entry);
            break;
        }
        *sign = '\0';
        json_object_set_new(rules.replacements, tl_lower(ctx, tl_trim(ctx, entry)), json_string(sign + 1));
    }
    rules.unmatched = tl_json_own(ctx, json_copy(rules.replacements));
    return rules;
}

const char *tl_heading_option(tl_ctx *ctx, const tl_heading *heading, const char *replacement)
{
    return tl_format(ctx, "--columns %s",
                     tl_shell_word(ctx, tl_format(ctx, "%s=%s", heading->text, replacement)));
}

bool tl_heading_has_period(const tl_heading *heading)
{
    return heading->parameter ? heading->parameter->has_period : heading->variable->meaning.period > 0;
}

/* The words of the text in lower case, joined by underscores: "wind_speed_m_s" of "Wind speed, m/s". */
static char *words_of(tl_ctx *ctx, const char *text)
{
    char *words = TL_NEW(ctx, char, 9 * strlen(text) + 1), *end = words;
    for (const char *c = text; *c; c++) {
        bool is_degree = tl_after(c, "°") || tl_after(c, "º");
        bool is_kept = !is_degree && (isalnum((unsigned char)*c) || *c == '+' || (unsigned char)*c >= 0x80);
        bool is_space = tl_after(c, "\xc2\xa0");
        if ((!is_kept || is_space) && end > words && end[-1] != '_')
            *end++ = '_';

        if (is_degree || *c == '%')
            end = stpcpy(end, is_degree ? "deg" : "percent");
        else if (is_kept && !is_space)
            *end++ = (char)tolower((unsigned char)*c);
        c += is_degree || is_space;
    }
    if (end > words && end[-1] == '_')
        end[-1] = '\0';
    return words;
}

static const char *units_of_words(const char *words)
{
    for (size_t u = 0; u < TL_COUNT(unit_words); u++)
        if (tl_among(words, unit_words[u][1]))
            return unit_words[u][0];
    return NULL;
}

/* The seconds of "6h" or "10 min", or 0. Both a bare number and "10 m" are more likely a height. */
static int64_t period_of(const char *text)
{
    size_t length = strlen(text);
    bool has_unit = length > 0 && !isdigit((unsigned char)text[length - 1]) && text[length - 1] != 'm';
    return has_unit ? tl_duration_parse(text) : 0;
}

static const tl_variable *find_wanted(const tl_heading_rules *rules, const char *name)
{
    for (const tl_variable *v = rules->wanted; v < rules->wanted + rules->n_wanted; v++)
        if (strcasecmp(v->name, name) == 0)
            return v;
    return NULL;
}

/* ECMWF's name for what a station reports under this one, or NULL. */
static const char *variable_named(tl_ctx *ctx, const tl_heading_rules *rules, const char *name)
{
    const tl_station_parameter *parameter = tl_station_parameter_of_alias(name);
    if (parameter || find_wanted(rules, name))
        return parameter ? parameter->name : name;

    tl_level level = {.kind = TL_SINGLE_LEVEL};
    const char *known = tl_spellings_parameter(ctx, tl_producer_tables_load(ctx), name, "", &level), *detail;
    if (!known)
        return NULL;
    if (level.kind != TL_SINGLE_LEVEL)
        return tl_short_name(ctx, known, level, &detail);
    parameter = tl_station_parameter_of_alias(known);
    return parameter ? parameter->name : known;
}

/* Sets the role that the name stands for, and returns whether it knows the name. */
static bool take_name(tl_ctx *ctx, const tl_heading_rules *rules, const char *name, tl_heading *heading)
{
    for (tl_column_role role = 0; role < TL_COLUMN_VARIABLE; role++) {
        if (!tl_among(name, role_names[role]))
            continue;
        heading->role = role;
        const char *list = tl_format(ctx, " %s ", role_names[role]);
        heading->rank = (int)(strstr(list, tl_format(ctx, " %s ", name)) - list);
        return true;
    }

    if (tl_among(name, "pressure air_pressure pres p ps")) {
        heading->variable = find_wanted(rules, "msl") ? find_wanted(rules, "msl") : find_wanted(rules, "sp");
        heading->fault =
            tl_format(ctx, "may be at sea level or at the station; say which, with %s or sp in place of msl",
                      tl_heading_option(ctx, heading, "msl"));
    } else {
        const char *variable = variable_named(ctx, rules, name);
        if (!variable)
            return false;
        heading->variable = find_wanted(rules, variable);
        heading->parameter = tl_station_parameter_named(variable);
        heading->has_short_name = tl_equal(name, variable) || tl_among(name, "u10 v10 si10 fg10");
    }
    heading->role = heading->variable ? TL_COLUMN_VARIABLE : TL_COLUMN_UNUSED;
    return true;
}

/* Takes what a heading says of a time. Returns false if it says something else. */
static bool take_time_remark(tl_ctx *ctx, const char *remark, tl_heading *heading)
{
    const char *words = words_of(ctx, remark);
    tl_table_time clock;
    if (tl_times_parse_zone(remark, &heading->stated.offset)) {
        heading->stated.has_zone = true;
    } else if (strchr(remark, ':') && tl_times_parse_clock(remark, &clock)) {
        heading->stated.has_clock = true;
        heading->stated.seconds = clock.seconds;
    } else if (tl_equal(words, "day_first") || tl_after(words, "dd_mm")) {
        heading->order = TL_DAY_FIRST;
    } else if (tl_equal(words, "month_first") || tl_after(words, "mm_dd")) {
        heading->order = TL_MONTH_FIRST;
    } else {
        return tl_after(words, "yyyy") || tl_after(words, "hh") || tl_after(words, "iso") || !*words;
    }
    return true;
}

/* Whether the words in a variable's brackets make it another: a statistic, a flag, or one at another height.
 */
static bool names_something_else(const char *words)
{
    size_t digits = strspn(words, "0123456789");
    bool is_height = digits > 0 && tl_among(words + digits, "m _m cm _cm");
    return tl_among(words, "max min mean avg maximum minimum average flag quality qc") ||
           (is_height && !tl_among(words, "2m 2_m 10m 10_m"));
}

/* Takes one entry of the brackets, such as "°C", "6h", "mm/6h" or "UTC". */
static void take_remark(tl_ctx *ctx, const char *remark, tl_heading *heading)
{
    if (is_time(heading->role)) {
        if (!take_time_remark(ctx, remark, heading))
            heading->fault =
                tl_format(ctx, "says '%s', which is no fixed offset from UTC; give one, as with %s", remark,
                          tl_heading_option(ctx, heading, "time (UTC+1)"));
        return;
    }

    bool has_period = heading->parameter ? heading->parameter->has_period
                                         : heading->variable && tl_heading_has_period(heading);
    const char *slash = strrchr(remark, '/');
    int64_t divisor = slash ? period_of(tl_equal(slash, "/h") ? "1h" : slash + 1) : 0;
    if (has_period && period_of(remark) > 0) {
        heading->period = period_of(remark);
        return;
    }
    if (has_period && divisor > 0 && heading->variable && tl_is_water(heading->variable->name)) {
        heading->period = divisor;
        remark = tl_format(ctx, "%.*s", (int)(slash - remark), remark);
    }

    const char *words = words_of(ctx, remark), *units = units_of_words(words);
    if (heading->role == TL_COLUMN_VARIABLE && names_something_else(words))
        heading->role = TL_COLUMN_UNUSED;
    else if (!tl_among(words, "2m 2_m 10m 10_m asl a_s_l"))
        heading->units = units ? units : remark;
}

/* Takes words that follow a name without brackets. Returns false unless they are units, a period or both. */
static bool take_ending(tl_ctx *ctx, const char *words, tl_heading *heading)
{
    if (is_time(heading->role)) {
        /* The words have lost the sign of a western zone. */
        take_remark(ctx, tl_after(words, "utc_") ? tl_format(ctx, "utc-%s", words + 4) : words, heading);
        return !heading->fault || tl_after(words, "loc") || strlen(words) <= 4;
    }
    if (heading->role != TL_COLUMN_VARIABLE && heading->role != TL_COLUMN_ELEVATION)
        return tl_among(words, "deg degrees dd degn dege deg_n deg_e n e north east wgs84");

    if (units_of_words(words)) {
        heading->units = units_of_words(words);
        return true;
    }
    if (heading->role != TL_COLUMN_VARIABLE || !tl_heading_has_period(heading))
        return false;

    tl_words parts = tl_split(ctx, words, "_");
    for (size_t p = 0; p < parts.count; p++) {
        if (period_of(parts.items[p]) > 0)
            heading->period = period_of(parts.items[p]);
        else if (units_of_words(parts.items[p]))
            heading->units = units_of_words(parts.items[p]);
        else
            return false;
    }
    return true;
}

/* The longest name that starts the words, with the rest as its ending. */
static tl_heading read_words(tl_ctx *ctx, const tl_heading_rules *rules, const char *words, tl_heading blank)
{
    size_t length = strlen(words);
    for (size_t cut = length; cut > 0; cut--) {
        bool starts_number = isdigit((unsigned char)words[cut]) && isalpha((unsigned char)words[cut - 1]);
        if (cut < length && words[cut] != '_' && !starts_number)
            continue;

        tl_heading heading = blank;
        if (!take_name(ctx, rules, tl_format(ctx, "%.*s", (int)cut, words), &heading))
            continue;
        bool is_whole = cut == length || take_ending(ctx, words + cut + !starts_number, &heading);
        return is_whole ? heading : blank;
    }
    return blank;
}

/* A copy in which the full-width forms of East Asian keyboards, U+FF01 to U+FF5E, are plain ASCII. */
static const char *narrowed(tl_ctx *ctx, const char *text)
{
    char *copy = TL_NEW(ctx, char, strlen(text) + 1), *end = copy;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        int offset = c[0] == 0xef && (c[1] & 0xfe) == 0xbc && c[2] ? (c[1] & 1) << 6 | (c[2] & 0x3f) : 0;
        bool is_wide = offset >= 1 && offset <= '~' - ' ';
        *end++ = (char)(is_wide ? ' ' + offset : *c);
        c += is_wide ? 2 : 0;
    }
    return copy;
}

tl_heading tl_heading_read(tl_ctx *ctx, const tl_heading_rules *rules, const char *text, const char *meaning)
{
    tl_heading heading = {.text = text, .role = TL_COLUMN_UNUSED, .units = ""};
    const char *key = tl_lower(ctx, text);
    const char *replacement = json_string_value(json_object_get(rules->replacements, key));
    json_object_del(rules->unmatched, key);
    if (replacement)
        meaning = replacement;
    if (strlen(meaning) > LONGEST)
        return heading;

    meaning = narrowed(ctx, meaning);
    size_t before_brackets = strcspn(meaning, "([");
    heading =
        read_words(ctx, rules, words_of(ctx, tl_format(ctx, "%.*s", (int)before_brackets, meaning)), heading);
    tl_words remarks = tl_split(ctx, meaning + before_brackets, "()[],;");
    for (size_t r = 0; r < remarks.count; r++)
        take_remark(ctx, remarks.items[r], &heading);

    /* What the user names comes first, and then a time whose zone is known. */
    enum { STEP = 1000 };
    heading.rank += (replacement ? 0 : 2 * STEP) + (heading.stated.has_zone ? 0 : STEP);
    return heading;
}

void tl_heading_choose(tl_ctx *ctx, const tl_heading *headings, int count, int of_role[TL_COLUMN_VARIABLE])
{
    for (tl_column_role role = 0; role < TL_COLUMN_VARIABLE; role++) {
        int best = -1;
        bool is_tied = false;
        for (int h = 0; h < count; h++) {
            if (headings[h].role != role || (best >= 0 && headings[h].rank > headings[best].rank))
                continue;
            is_tied = best >= 0 && headings[h].rank == headings[best].rank;
            best = h;
        }

        of_role[role] = best;
        if (best < 0)
            continue;
        const tl_heading *chosen = &headings[best];
        tl_check(ctx, !is_tied, "two columns are headed like '%s'; rename one", chosen->text);
        tl_check(ctx, !chosen->fault, "the column '%s' %s", chosen->text, chosen->fault);
    }
}

double tl_heading_metres(tl_ctx *ctx, const tl_heading *heading)
{
    tl_conversion to_metres = TL_SAME_UNITS;
    tl_check(ctx, !*heading->units || tl_units_convert(ctx, heading->units, "m", "", &to_metres),
             "the column '%s' is in '%s', which are no units of height; state them as with %s", heading->text,
             heading->units, tl_heading_option(ctx, heading, "elevation (m)"));
    return to_metres.scale;
}
