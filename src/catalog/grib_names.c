#include "catalog/grib_names.h"

#include "catalog/grib_keys.h"
#include "formats/marks.h"
#include "producers/habits.h"

#include <math.h>
#include <stdlib.h>

/* They bound the memory of the remembered headers to 32 MiB. */
enum { MOST_KNOWN = 1 << 13, LONGEST_HEADER = 1 << 12 };

/* The sections that say what a field is, without the message's length and the dates. */
typedef struct {
    char bytes[LONGEST_HEADER];
    size_t size;
} header;

/* Zeroes so many bytes from the key on, if the message has that key within the header. */
static void blank(header *head, const codes_handle *h, const char *key, size_t count)
{
    size_t offset = 0;
    if (codes_get_offset(h, key, &offset) == 0 && offset > 0 && offset + count <= head->size)
        memset(head->bytes + offset, 0, count);
}

/* Returns false if the header is too long, or ecCodes does not say where it ends. */
static bool read_header(const codes_handle *h, header *head)
{
    enum { INDICATOR_OF_GRIB1 = 8 };
    bool first_edition = key_long(h, "edition", 2) == 1;
    long end = first_edition ? INDICATOR_OF_GRIB1 + key_long(h, "section1Length", LONGEST_HEADER)
                             : key_long(h, "offsetSection5", 0);
    const void *message = NULL;
    size_t size = 0;
    if (codes_get_message(h, &message, &size) != 0 || end <= 0 || (size_t)end > TL_MIN(size, LONGEST_HEADER))
        return false;
    head->size = (size_t)end;
    memcpy(head->bytes, message, head->size);

    /* A date runs from the year to the minute in GRIB 1, and to the second in GRIB 2. */
    if (first_edition) {
        blank(head, h, "totalLength", 3);
        blank(head, h, "yearOfCentury", 5);
    } else {
        blank(head, h, "totalLength", 8);
        blank(head, h, "year", 7);
        blank(head, h, "yearOfEndOfOverallTimeInterval", 7);
    }
    return true;
}

/* What the name of an ensemble's probability or percentile has after that of its parameter; else "". */
static const char *statistic_of(tl_ctx *ctx, const codes_handle *h)
{
    enum { BELOW_LOWER = 0, ABOVE_UPPER = 1, ABOVE_LOWER = 3, BELOW_UPPER = 4, ECMWF_PROBABILITIES = 131 };
    long percentile = key_long(h, "percentileValue", -1), kind = key_long(h, "probabilityType", -1);
    if (percentile >= 0)
        return tl_format(ctx, "_percentile%ld", percentile);
    if (kind < 0 || key_long(h, "paramId", 0) / 1000 == ECMWF_PROBABILITIES)
        return "";

    double lower = key_double(h, "lowerLimit", NAN), upper = key_double(h, "upperLimit", NAN);
    if (kind == ABOVE_LOWER || kind == ABOVE_UPPER)
        return tl_format(ctx, "_above%g", kind == ABOVE_LOWER ? lower : upper);
    if (kind == BELOW_LOWER || kind == BELOW_UPPER)
        return tl_format(ctx, "_below%g", kind == BELOW_LOWER ? lower : upper);
    return tl_format(ctx, "_from%gto%g", lower, upper);
}

/* The name of a level of another kind than pressure, height and model levels, such as "depthBelowLand0.1". */
static const char *level_label(tl_ctx *ctx, const codes_handle *h, const char *type)
{
    bool first_edition = key_long(h, "edition", 2) == 1;
    if (!*type)
        type =
            tl_format(ctx, "level%ld",
                      key_long(h, first_edition ? "indicatorOfTypeOfLevel" : "typeOfFirstFixedSurface", 0));

    /* Depths of a few centimetres would round to the same level. */
    double exact = NAN;
    if (!first_edition)
        exact = key_double(h, "scaledValueOfFirstFixedSurface", NAN) /
                pow(10, key_double(h, "scaleFactorOfFirstFixedSurface", 0));
    if (exact != floor(exact) && exact > 0 && exact < 10)
        return tl_format(ctx, "%s%g", type, exact);

    double level = key_double(h, "level", 0), top = key_double(h, "topLevel", level),
           bottom = key_double(h, "bottomLevel", level);
    if (top != bottom)
        return tl_format(ctx, "%s%g-%g", type, top, bottom);
    return level != 0 ? tl_format(ctx, "%s%g", type, level) : type;
}

static tl_level read_level(tl_ctx *ctx, const codes_handle *h)
{
    const char *type = key_text(ctx, h, "typeOfLevel");
    double level = key_double(h, "level", 0);
    if (tl_equal(type, "isobaricInhPa"))
        return (tl_level){.kind = TL_PRESSURE_LEVEL, .value = level};
    if (tl_equal(type, "isobaricInPa"))
        return (tl_level){.kind = TL_PRESSURE_LEVEL, .value = level / 100};
    if (tl_equal(type, "hybrid") && level > 0)
        return (tl_level){.kind = TL_MODEL_LEVEL, .value = level};
    if (tl_equal(type, "heightAboveGround") && level > 0)
        return (tl_level){.kind = TL_HEIGHT_LEVEL, .value = level};
    if (tl_among(type, "surface meanSea heightAboveGround"))
        return (tl_level){.kind = TL_SINGLE_LEVEL, .label = tl_equal(type, "meanSea") ? "sea" : "surface"};
    return (tl_level){.kind = TL_OTHER_LEVEL, .label = level_label(ctx, h, type)};
}

/* A vector's components are known by their numbers, since each centre has names of its own, and ecCodes has
 * none for some. */
static void find_component(tl_ctx *ctx, const codes_handle *h, tl_field_identity *identity)
{
    /* Along x and along y: wind, its shear, currents, drift of ice, flux of momentum, gusts, and others. */
    static const char *const vectors[][2] = {
        {"33", "34"},         {"45", "46"},           {"49", "50"},         {"95", "96"},
        {"124", "125"},       {"0.2.2", "0.2.3"},     {"0.2.15", "0.2.16"}, {"0.2.17", "0.2.18"},
        {"0.2.23", "0.2.24"}, {"0.2.27", "0.2.28"},   {"0.2.41", "0.2.42"}, {"0.2.52", "0.2.53"},
        {"0.2.56", "0.2.57"}, {"10.0.21", "10.0.22"}, {"10.1.2", "10.1.3"}, {"10.2.4", "10.2.5"}};
    const char *code =
        wmo_parameter(h) >= 0 ? tl_format(ctx, "%ld", wmo_parameter(h)) : parameter_code(ctx, h);
    for (size_t i = 0; i < TL_COUNT(vectors); i++) {
        if (tl_equal(code, vectors[i][0]) || tl_equal(code, vectors[i][1])) {
            identity->vector = vectors[i][0];
            identity->along_y = tl_equal(code, vectors[i][1]);
        }
    }
}

/* Whether the field is the parameter itself, and not a probability or a spread of it, or of one tile. */
static bool is_plain(const codes_handle *h)
{
    enum { FORECAST = 0, MEMBER = 1, FORECAST_OVER_PERIOD = 8, MEMBER_OVER_PERIOD = 11 };
    long kind =
        key_long(h, "edition", 2) == 1 ? FORECAST : key_long(h, "productDefinitionTemplateNumber", -1);
    return kind == FORECAST || kind == MEMBER || kind == FORECAST_OVER_PERIOD || kind == MEMBER_OVER_PERIOD;
}

/* What ecCodes calls a parameter. Each is "" if it is unknown. */
typedef struct {
    const char *short_name, *cf_name, *units;
} definition;

/* Where ecCodes has no name for an instant of GRIB 2, WMO's table may still have its units. */
static definition definition_of(tl_ctx *ctx, const codes_handle *h)
{
    definition found = {.short_name = key_text(ctx, h, "shortName"),
                        .cf_name = key_text(ctx, h, "cfVarName"),
                        .units = key_text(ctx, h, "units")};
    const char *statistic = statistic_of(ctx, h);
    if (*statistic && *found.short_name) {
        found.short_name = found.cf_name = tl_format(ctx, "%s%s", found.short_name, statistic);
        found.units = key_long(h, "probabilityType", -1) >= 0 ? "%" : found.units;
    }
    if (*found.short_name || *found.units || key_long(h, "edition", 2) == 1 || !is_plain(h) ||
        !tl_equal(key_text(ctx, h, "stepType"), "instant"))
        return found;

    /* ecCodes gives the code's number for one that is not in the table. */
    const char *units = key_text(ctx, h, "parameterUnits");
    if (units[strspn(units, "0123456789")] && *tl_units_standard(ctx, units))
        found.units = units;
    return found;
}

/* What ecCodes would call the parameter if the message were that centre's. */
static definition definition_by_centre(tl_ctx *ctx, const codes_handle *h, int centre)
{
    codes_handle *copy = codes_handle_clone_headers_only(h);
    bool is_set = copy && codes_set_long(copy, "centre", centre) == 0;
    definition found = definition_of(ctx, is_set ? copy : h);
    codes_handle_delete(copy);
    return found;
}

/* The same without the CF name. Making a message another centre's takes a millisecond or two, so the catalog
 * remembers the result for all steps and all numbered levels of a parameter in GRIB 1. */
static definition borrowed_definition(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h, int centre,
                                      tl_level level)
{
    if (key_long(h, "edition", 2) != 1)
        return definition_by_centre(ctx, h, centre);

    /* No name of a series starts with a slash. */
    const char *key =
        tl_format(ctx, "/definition %d %s %ld %ld %g", centre, parameter_code(ctx, h),
                  key_long(h, "timeRangeIndicator", 0), key_long(h, "indicatorOfTypeOfLevel", 0),
                  level.kind == TL_HEIGHT_LEVEL ? level.value : 0);
    if (!json_object_get(catalog->keys, key)) {
        definition found = definition_by_centre(ctx, h, centre);
        json_object_set_new(catalog->keys, key,
                            json_pack("{ss ss}", "name", found.short_name, "units", found.units));
    }
    const json_t *known = json_object_get(catalog->keys, key);
    return (definition){.short_name = tl_json_string(known, "name", ""),
                        .units = tl_json_string(known, "units", "")};
}

/* A pressure at the ground or at sea level has one code, whatever ECMWF calls it. */
static const char *parameter_named(const char *name, tl_level level)
{
    if (tl_equal(name, "pres") && level.kind == TL_SINGLE_LEVEL)
        return tl_equal(level.label, "sea") ? "msl" : "sp";
    if (tl_equal(name, "prmsl"))
        return "msl";
    return tl_equal(name, "acpcp") ? "cp" : name;
}

/* A pattern of digits is compared with a key's number, and any other with its text. */
static bool holds(tl_ctx *ctx, const void *handle, const char *key, const char *pattern)
{
    const codes_handle *h = handle;
    bool is_number = *pattern && !pattern[strspn(pattern, "0123456789")];
    if (tl_equal(key, "code") && is_number)
        return wmo_parameter(h) == strtol(pattern, NULL, 10);
    if (tl_equal(key, "code"))
        return tl_habits_fit(pattern, parameter_code(ctx, h)) && is_plain(h);
    if (is_number)
        return key_long(h, key, -1) == strtol(pattern, NULL, 10);
    return tl_habits_fit(pattern, key_text(ctx, h, key));
}

static tl_habit habit_of(tl_ctx *ctx, tl_producer_tables tables, const codes_handle *h,
                         const tl_field_identity *identity)
{
    return tl_habits_of(ctx, tables,
                        (tl_habit_subject){.parameter = identity->parameter,
                                           .units = identity->units,
                                           .level = identity->level,
                                           .holds = holds,
                                           .source = h});
}

static tl_grib_meaning meaning_of(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    /* tlkit's own messages get their parameters by ECMWF's names, whichever centre they name. */
    enum { ECMWF = 98 };
    bool is_own = key_long(h, "subCentre", 0) == TL_MARK_SUBCENTRE;
    definition own = is_own ? definition_by_centre(ctx, h, ECMWF) : definition_of(ctx, h);
    const char *name = *own.short_name ? own.short_name : tl_format(ctx, "param%s", parameter_code(ctx, h));
    tl_field_identity identity = {
        .units = own.units, .originals = {name, own.cf_name}, .level = read_level(ctx, h)};
    identity.parameter = parameter_named(name, identity.level);
    find_component(ctx, h, &identity);

    /* The rules are tried again on the names of another centre. */
    tl_habit habit = habit_of(ctx, catalog->tables, h, &identity);
    bool borrows = habit.centre && habit.centre != key_long(h, "centre", 0);
    definition other = borrows ? borrowed_definition(ctx, catalog, h, habit.centre, identity.level)
                               : (definition){.short_name = ""};
    if (*other.short_name) {
        tl_habit borrowed = {.parameter = parameter_named(other.short_name, identity.level),
                             .units = other.units};
        tl_series_apply_habit(ctx, &identity, &borrowed);
        habit = habit_of(ctx, catalog->tables, h, &identity);
    }
    tl_series_apply_habit(ctx, &identity, &habit);
    return (tl_grib_meaning){.identity = identity, .habit = habit};
}

tl_grib_meaning tl_grib_names_read(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    header head;
    bool has_header = read_header(h, &head);
    const json_t *found = has_header ? json_object_getn(catalog->grib_names, head.bytes, head.size) : NULL;
    if (found)
        return catalog->grib_meanings[json_integer_value(found)];
    size_t count = json_object_size(catalog->grib_names);
    if (!has_header || count >= MOST_KNOWN)
        return meaning_of(ctx, catalog, h);

    tl_ctx *own = &catalog->own;
    catalog->grib_meanings = tl_make_room(own, catalog->grib_meanings, &catalog->capacity.grib_meanings,
                                          count, sizeof *catalog->grib_meanings);
    catalog->grib_meanings[count] = meaning_of(own, catalog, h);
    tl_check(ctx, tl_ok(own), "%s", own->message);
    json_object_setn_new_nocheck(catalog->grib_names, head.bytes, head.size, json_integer((json_int_t)count));
    return catalog->grib_meanings[count];
}
