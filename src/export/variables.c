/* What Anemoi must know of each variable: where its values come from, and what they mean. */
#include "base/date.h"
#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "export/parts.h"

#include <ctype.h>

static const tl_field *field_in(const tl_exporter *e, int part, const tl_variable *variable)
{
    const tl_dataset *dataset = e->domain->layout.grid->parts[part].dataset;
    int index = dataset ? tl_variable_map_find_field(dataset, variable) : -1;
    return index < 0 ? NULL : &dataset->fields[index];
}

const tl_field *tl_export_field(const tl_exporter *e, const tl_variable *variable)
{
    const tl_field *regional = field_in(e, TL_REGION, variable);
    return regional ? regional : field_in(e, TL_GLOBE, variable);
}

bool tl_export_masked(const tl_exporter *e, const tl_variable *variable)
{
    bool masked = false;
    for (int p = 0; variable->role != TL_LOSS_TARGET && p < TL_PARTS; p++)
        masked |= e->domain->source.maps[p] &&
                  e->domain->source.maps[p][variable - e->config->variables.items].masked;
    return masked;
}

json_t *tl_export_names(tl_ctx *ctx, const tl_exporter *e, tl_role role)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < e->count; i++)
        if (e->variables[i]->role == role)
            json_array_append_new(names, json_string(e->variables[i]->name));
    return names;
}

json_t *tl_export_places(tl_ctx *ctx, const tl_exporter *e, tl_export_vector vector)
{
    json_t *places = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < e->count; i++)
        if (tl_export_vector_has(vector, e->variables[i]->role))
            json_object_set_new(places, e->variables[i]->name,
                                json_integer((json_int_t)json_object_size(places)));
    return places;
}

/* earthkit knows its forcings in small letters only. */
static tl_forcing *formula_of(const tl_variable *variable)
{
    for (const char *c = variable->name; *c; c++)
        if (isupper((unsigned char)*c))
            return NULL;
    return tl_forcing_named(variable->name);
}

/* What the data says of a forcing. */
typedef struct {
    double error; /* the most that it is off its formula at the last date */
    bool changes; /* from the first date to the last */
} finding;

static const float *read_date(tl_ctx *ctx, const tl_dataset *dataset, size_t date, char *room)
{
    float *fields = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    tl_dataset_read(ctx, dataset, date, fields, room);
    return fields;
}

/* Of a dataset that is not there, the checkpoint's record says which fields vary. */
static void recall_forcings(const tl_exporter *e, int p, finding *findings)
{
    for (size_t v = 0; v < e->count; v++) {
        const tl_field *field = field_in(e, p, e->variables[v]);
        findings[v].changes |= field && !field->typical.steady;
    }
}

static void examine_forcings(tl_ctx *ctx, const tl_exporter *e, int p, finding *findings)
{
    const tl_part *part = &e->domain->layout.grid->parts[p];
    const tl_dataset *dataset = part->dataset;
    if (!dataset->backend) {
        recall_forcings(e, p, findings);
        return;
    }

    size_t first = 0, end = dataset->n_dates;
    while (end > 0 && dataset->missing[end - 1])
        end--;
    while (first < end && dataset->missing[first])
        first++;
    if (!tl_ok(ctx) || end == 0 || e->config->variables.n_forcings == 0)
        return;

    tl_scope scope = tl_scope_open(ctx);
    char *room = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    const float *early = read_date(ctx, dataset, first, room), *late = read_date(ctx, dataset, end - 1, room);
    tl_moment moment = tl_moment_at(dataset->dates[end - 1]);

    for (size_t v = 0; tl_ok(ctx) && v < e->count; v++) {
        tl_forcing *formula = formula_of(e->variables[v]);
        const tl_field *field = e->variables[v]->role == TL_FORCING ? field_in(e, p, e->variables[v]) : NULL;
        for (const int32_t *i = part->index; field && i < part->index + part->count; i++) {
            size_t at = (size_t)(field - dataset->fields) * dataset->n_points + (size_t)*i;
            findings[v].changes |= fabsf(late[at] - early[at]) > 0;
            if (formula)
                findings[v].error = fmax(findings[v].error,
                                         fabs(late[at] - formula(&moment, TL_RADIANS(dataset->latitudes[*i]),
                                                                 TL_RADIANS(dataset->longitudes[*i]))));
        }
    }
    tl_scope_close(ctx, scope);
}

/* A copy of the dataset's own entry: the region's, as in Anemoi's cutout, or else the globe's. */
static json_t *stated_metadata(const tl_exporter *e, const tl_variable *variable)
{
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_field *field = field_in(e, p, variable);
        const json_t *entry =
            field ? json_object_get(tl_json_at(e->domain->layout.grid->parts[p].dataset->attributes,
                                               "variables_metadata"),
                                    field->name)
                  : NULL;
        if (json_object_size(entry) > 0)
            return json_deep_copy(entry);
    }
    return json_object();
}

/* How anemoi-inference gets a variable. */
typedef struct {
    bool computed; /* by a formula, and not from the input */
    bool constant; /* it is read once */
} provenance;

/* Whether no dataset of the model lacks the variable. */
static bool is_everywhere(const tl_exporter *e, const tl_variable *v)
{
    for (int p = 0; p < TL_PARTS; p++)
        if (e->domain->layout.grid->parts[p].dataset && !field_in(e, p, v))
            return false;
    return true;
}

/* `entry` is the dataset's metadata of the variable. */
static provenance provenance_of(const tl_exporter *e, const tl_variable *v, finding found,
                                const json_t *entry)
{
    bool is_forcing = v->role == TL_FORCING;
    provenance result = {.computed = formula_of(v), .constant = is_forcing && !found.changes};
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_field *field = field_in(e, p, v);
        result.constant &= !field || field->forcing || tl_among(field->name, "lsm z sdor slor");
    }

    const char *name = tl_forcing_named(v->name) || !v->former_name ? v->name : v->former_name;
    if (tl_forcing_named(name)) {
        bool is_of_place = strcasestr(name, "latitude") || strcasestr(name, "longitude");
        result.constant = is_forcing && is_of_place && (result.computed || !found.changes);
    } else if (tl_among(name, "latitude longitude ecef_x ecef_y ecef_z julian_day local_time "
                              "toa_incident_solar_radiation")) {
        /* earthkit computes these too, and tlkit does not. */
        result.computed =
            is_forcing && !v->former_name && json_is_true(tl_json_at(entry, "computed_forcing"));
        result.constant &= json_is_true(tl_json_at(entry, "constant_in_time"));
    }
    return result;
}

/* The MARS keys that follow from the variable's name in the data. Returns a new reference. */
static json_t *mars_keys(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v)
{
    const tl_field *field = tl_export_field(e, v);
    bool has_former_name = field && v->former_name && tl_equal(field->name, v->former_name);
    tl_import_identity id = tl_import_identify(ctx, NULL, has_former_name ? v->former_name : v->name);
    if (id.level < 0)
        return json_pack("{ss ss}", "param", id.param, "levtype", "sfc");

    const char *stated = v->meaning.level_type;
    const char *levtype = stated && !tl_equal(stated, "sfc") ? stated : "pl";
    return json_pack("{ss ss si}", "param", id.param, "levtype", levtype, "levelist", id.level);
}

static void set_origin(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v, finding found, json_t *entry)
{
    provenance origin = provenance_of(e, v, found, entry);
    bool is_forcing = v->role == TL_FORCING;
    tl_check(ctx, origin.computed || is_everywhere(e, v) || !is_forcing || tl_export_masked(e, v),
             "anemoi-inference would not compute %s as tlkit does for a dataset that lacks it; add it to the "
             "datasets",
             v->name);
    tl_check(ctx, is_forcing || !origin.computed,
             "anemoi-inference insists on computing %s, which this model forecasts; give it another name "
             "under variables.rename",
             v->name);

    /* anemoi-inference computes it whatever the metadata says, and the model has learned from the data. */
    if (found.error > 1e-4)
        tl_note(ctx,
                "warning     anemoi-inference computes %s, and the data's differs from that by up to %.2g; "
                "under another name (variables.rename) it is read from the input",
                v->name, found.error);

    json_object_update_new(entry, json_pack("{sb sb}", "computed_forcing", origin.computed,
                                            "constant_in_time", origin.constant));
    if (!origin.computed && !tl_json_at(entry, "mars"))
        json_object_set_new(entry, "mars", mars_keys(ctx, e, v));
}

/* The model's units, in the dataset's spelling where they are the same. */
static void set_units(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v, json_t *entry)
{
    const tl_field *field = tl_export_field(e, v);
    const char *units =
        field && field->in_use && *field->meaning.units ? field->meaning.units : v->meaning.units;
    tl_conversion to;
    if (!*units)
        json_object_del(entry, "units");
    else if (!tl_units_convert(ctx, tl_json_string(entry, "units", ""), units, "", &to) || tl_converts(to) ||
             !tl_json_at(entry, "units"))
        json_object_set_new(entry, "units", json_string(units));

    for (int p = 0; p < TL_PARTS; p++) {
        field = field_in(e, p, v);
        if (field && field->converted && (e->training || v->role != TL_DIAGNOSTIC) &&
            tl_require(ctx, !e->training,
                       "%s does not have %s in the model's %s, and anemoi-training does not convert units; "
                       "give a dataset that has",
                       e->domain->layout.grid->parts[p].dataset->path, v->name, units))
            tl_note(ctx, "warning     anemoi-inference does not convert units, and needs %s in %s", v->name,
                    units);
    }
}

/* Anemoi derives variables as it makes a dataset, or by filters in its config, and not as it reads. */
static void check_derived(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v)
{
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_field *field = field_in(e, p, v);
        if (field && field->derivation && (e->training || v->role != TL_DIAGNOSTIC) &&
            tl_require(ctx, !e->training,
                       "%s lacks %s, which tlkit derives from %s and anemoi-training does not; give a "
                       "dataset that has it, as tl-dataset create --variables makes of files",
                       e->domain->layout.grid->parts[p].dataset->path, v->name, field->derivation))
            tl_note(ctx, "warning     anemoi-inference needs %s in its input, and does not derive it from %s",
                    v->name, field->derivation);
    }
}

static void set_period(tl_ctx *ctx, const tl_exporter *e, const tl_variable *v, json_t *entry)
{
    if (!tl_meaning_has_period(v->name, v->meaning) &&
        !(v->former_name && tl_meaning_has_period(v->former_name, v->meaning)))
        return;

    /* anemoi-inference refuses a dataset that does not describe an input as the model does. */
    if (v->role != TL_DIAGNOSTIC && v->meaning.period <= 0 && !v->process_is_stated)
        return;

    int64_t period = v->meaning.period > 0 ? v->meaning.period : e->config->timestep;
    tl_process process = v->meaning.process;
    if (process != TL_OTHER_PROCESS)
        json_object_set_new(entry, "process", json_string(tl_process_names[process]));
    json_object_del(entry, "period_unknown");
    if (tl_meaning_of(entry).period != period)
        json_object_set_new(entry, "period", json_pack("[ss]", "0h", tl_duration_for_anemoi(ctx, period)));
}

/* anemoi-training reads each value as it is stored, and the diagnostics too, which a forecast's feeds leave
 * out. */
static void check_for_training(tl_ctx *ctx, const tl_exporter *e, int p)
{
    const tl_dataset *dataset = e->domain->layout.grid->parts[p].dataset;
    const tl_variables *all = &e->config->variables;
    for (const tl_variable *v = all->items; v < all->items + all->count; v++)
        tl_check(ctx, field_in(e, p, v),
                 "%s lacks %s, which anemoi-training neither computes nor masks; add it to the dataset, or "
                 "list it under variables.drop",
                 dataset->path, v->name);
    for (const tl_variable *v = e->loss.targets.items; v < e->loss.targets.items + e->loss.targets.count; v++)
        tl_check(ctx, field_in(e, p, v),
                 "%s lacks the loss's target %s, which anemoi-training does not mask; add it to the dataset, "
                 "with NaN where it is unknown",
                 dataset->path, v->name);

    int count = all->count - all->n_inputs;
    const tl_variable_map *diagnostics = tl_variable_maps_new(
        ctx, dataset, &(tl_variables){all->items + all->n_inputs, count, .n_outputs = count},
        (tl_variable_map_rules){e->config->timestep, e->recipe->data.accumulated_over,
                                .global = p == TL_GLOBE});
    for (int v = 0; tl_ok(ctx) && v < all->count; v++) {
        const tl_variable_map *map =
            v < all->n_inputs ? &e->domain->source.maps[p][v] : &diagnostics[v - all->n_inputs];
        tl_check(ctx, map->terms == 1,
                 "%s has %s over shorter periods than the model, and anemoi-training does not add them up; "
                 "give a dataset with the model's",
                 dataset->path, all->items[v].name);
    }
}

void tl_export_variables(tl_ctx *ctx, tl_exporter *e)
{
    const tl_variables *all = &e->config->variables;
    int n_targets = e->training ? e->loss.targets.count : 0;
    e->count = (size_t)all->count + (size_t)n_targets;
    e->variables = TL_NEW(ctx, const tl_variable *, e->count);
    const int64_t *places = tl_weight_order(ctx, all->items, all->count, 1);
    for (int i = 0; i < all->count; i++)
        e->variables[places[i]] = &all->items[i];
    for (int i = 0; i < n_targets; i++) {
        tl_variable *target = TL_NEW(ctx, tl_variable, 1);
        *target = e->loss.targets.items[i];
        target->role = TL_LOSS_TARGET;
        e->variables[all->count + i] = target;
    }

    finding *findings = TL_NEW(ctx, finding, e->count);
    for (int p = e->domain->layout.grid->parts[TL_REGION].dataset ? TL_REGION : TL_GLOBE; p < TL_PARTS; p++) {
        if (e->training)
            check_for_training(ctx, e, p);
        examine_forcings(ctx, e, p, findings);
    }

    e->variables_metadata = tl_json_own(ctx, json_object());
    for (size_t i = 0; tl_ok(ctx) && i < e->count; i++) {
        const tl_variable *v = e->variables[i];
        json_t *entry = stated_metadata(e, v);
        json_object_set_new(e->variables_metadata, v->name, entry);
        tl_check(ctx, !strstr(v->name, "${"),
                 "Anemoi would read the name %s as a reference; give it another under variables.rename",
                 v->name);
        set_origin(ctx, e, v, findings[i], entry);
        check_derived(ctx, e, v);
        set_units(ctx, e, v, entry);
        set_period(ctx, e, v, entry);
        if (!tl_export_masked(e, v))
            continue;

        if (tl_require(ctx, v->role != TL_DIAGNOSTIC,
                       "the output %s is masked where the data lacks it, which Anemoi cannot do; list it "
                       "under variables.drop",
                       v->name))
            tl_note(ctx, "masked      %s must be NaN in anemoi-inference's input where the data lacks it",
                    v->name);
    }
}
