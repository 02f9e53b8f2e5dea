#include "dataset/derived/derived.h"

#include "dataset/derived/derivation.h"
#include "dataset/name_list.h"
#include "dataset/writer.h"

/* The backend's state. The values of the inner dataset come first in a date. */
typedef struct {
    tl_dataset inner;
    const tl_derivation **derivations;
    size_t count;
} extension;

static const extension *extension_of(const tl_dataset *dataset)
{
    return dataset->backend_state;
}

/* Reading */

/* Returns [field of the inner dataset, stretch]: what is wanted of it, and the sources of what else is. */
static const bool *with_sources(tl_ctx *ctx, const extension *e, const bool *wanted)
{
    size_t n_stretches = tl_stretches(e->inner.n_points), n_own = e->inner.n_fields * n_stretches;
    bool *needed = tl_duplicate(ctx, wanted, n_own, sizeof *wanted);
    for (size_t d = 0; d < e->count; d++) {
        const tl_derivation *derivation = e->derivations[d];
        for (size_t s = 0; s < derivation->n_sources; s++) {
            int field = derivation->sources[s].field;
            for (size_t i = 0; field >= 0 && i < n_stretches; i++)
                needed[(size_t)field * n_stretches + i] |= wanted[n_own + d * n_stretches + i];
        }
    }
    return needed;
}

/* values: [field, point], with the sources in their places. */
static void compute_stretch(const extension *e, size_t d, size_t stretch, float *values)
{
    const tl_derivation *derivation = e->derivations[d];
    size_t n_points = e->inner.n_points, first = stretch * TL_STRETCH;
    const float *sources[TL_MAX_SOURCES] = {0};
    for (size_t s = 0; s < derivation->n_sources; s++)
        if (derivation->sources[s].field >= 0)
            sources[s] = values + (size_t)derivation->sources[s].field * n_points + first;
    tl_derivation_compute(derivation, sources, TL_MIN((size_t)TL_STRETCH, n_points - first),
                          values + (e->inner.n_fields + d) * n_points + first);
}

static void read_values(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request, float *values,
                        char *scratch)
{
    const extension *e = extension_of(dataset);
    tl_scope scope = tl_scope_open(ctx);
    tl_dataset_request of_inner = request;
    of_inner.wanted = request.wanted ? with_sources(ctx, e, request.wanted) : NULL;
    e->inner.backend->read(ctx, &e->inner, of_inner, values, scratch);
    tl_scope_close(ctx, scope);

    size_t n_stretches = tl_stretches(dataset->n_points);
    for (size_t d = 0; tl_ok(ctx) && d < e->count; d++)
        for (size_t i = 0; i < n_stretches; i++)
            if (!request.wanted || request.wanted[(e->inner.n_fields + d) * n_stretches + i])
                compute_stretch(e, d, i, values);
}

static void fetch_ahead(tl_ctx *ctx, const tl_dataset *dataset, tl_dataset_request request)
{
    const extension *e = extension_of(dataset);
    request.wanted = request.wanted ? with_sources(ctx, e, request.wanted) : NULL;
    e->inner.backend->ahead(ctx, &e->inner, request);
}

static size_t scratch_bytes(const tl_dataset *dataset)
{
    return tl_dataset_scratch_bytes(&extension_of(dataset)->inner);
}

static void check(tl_ctx *ctx, const tl_dataset *dataset, size_t date)
{
    tl_dataset_check(ctx, &extension_of(dataset)->inner, date);
}

static void read_tendencies(tl_ctx *ctx, const tl_dataset *dataset, int64_t delta, tl_statistics *changes)
{
    const tl_dataset *inner = &extension_of(dataset)->inner;
    if (inner->backend->tendencies)
        inner->backend->tendencies(ctx, inner, delta, changes);
}

/* Adding */

/* The dataset's attributes, with the names and the metadata of the new fields. */
static const json_t *attributes_of(tl_ctx *ctx, const tl_dataset *dataset, size_t first_derived)
{
    json_t *attributes = tl_json_own(ctx, json_object()), *names = json_array(), *metadata = json_object();
    json_object_update(attributes, (json_t *)dataset->attributes);
    json_object_update(metadata, tl_json_at(attributes, "variables_metadata"));
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_field *field = &dataset->fields[f];
        json_array_append_new(names, json_string(field->name));
        if (f < first_derived)
            continue;

        tl_mars_keys mars = tl_writer_mars_keys(ctx, field->name);
        if (field->meaning.level_type && mars.level >= 0)
            mars.level_type = field->meaning.level_type;
        json_t *entry = tl_writer_field_metadata(ctx, field, mars);
        json_object_set_new(entry, "derived_from", json_string(field->derivation));
        json_object_set_new(metadata, field->name, entry);
    }
    json_object_set_new(attributes, "variables", names);
    json_object_set_new(attributes, "variables_metadata", metadata);
    return attributes;
}

static bool are_alike(const tl_derivation *a, const tl_derivation *b)
{
    int level, other_level;
    tl_split_level(a->field.name, &level);
    tl_split_level(b->field.name, &other_level);
    return a->formula && b->formula && a->formula->compute == b->formula->compute &&
           a->saturation == b->saturation && level >= 0 && other_level >= 0;
}

/* The levels of a parameter share one line. */
static void note_derivations(tl_ctx *ctx, const extension *e)
{
    bool *noted = TL_NEW(ctx, bool, e->count);
    for (size_t d = 0; d < e->count; d++) {
        if (noted[d])
            continue;
        char others[400] = "";
        for (size_t other = d + 1; other < e->count; other++) {
            if (are_alike(e->derivations[d], e->derivations[other])) {
                tl_name_list_add(others, sizeof others, e->derivations[other]->field.name);
                noted[other] = true;
            }
        }
        const tl_field *field = &e->derivations[d]->field;
        tl_note(ctx, "derived     %s from %s%s%s, for %s", field->name, field->derivation,
                *others ? ", and likewise " : "", others, e->inner.path);
    }
}

static bool is_derived(const extension *e, const char *name)
{
    for (size_t d = 0; d < e->count; d++)
        if (tl_equal(e->derivations[d]->field.name, name))
            return true;
    return false;
}

void tl_derived_add(tl_ctx *ctx, const tl_dataset *dataset, const json_t *names)
{
    if (!tl_ok(ctx) || json_array_size(names) == 0 || dataset->described || !dataset->backend)
        return;
    extension *e = TL_NEW(ctx, extension, 1);
    *e = (extension){.inner = *dataset,
                     .derivations = TL_NEW(ctx, const tl_derivation *, json_array_size(names))};
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const tl_derivation *found = is_derived(e, name) ? NULL : tl_derivation_find(ctx, dataset, name);
        if (found)
            e->derivations[e->count++] = found;
    }

    size_t n_own = dataset->n_fields, n_fields = n_own + e->count;
    if (e->count == 0 ||
        !tl_require(ctx, n_fields <= TL_MAX_VARIABLES,
                    "%s would have over %d variables with the derived ones", dataset->path, TL_MAX_VARIABLES))
        return;

    tl_dataset_backend *backend = TL_NEW(ctx, tl_dataset_backend, 1);
    *backend = (tl_dataset_backend){.read = read_values,
                                    .scratch_bytes = scratch_bytes,
                                    .ahead = dataset->backend->ahead ? fetch_ahead : NULL,
                                    .check = check,
                                    .tendencies = read_tendencies,
                                    .serial = dataset->backend->serial};
    tl_field *fields = TL_NEW(ctx, tl_field, n_fields);
    for (size_t f = 0; f < n_fields; f++)
        fields[f] = f < n_own ? dataset->fields[f] : e->derivations[f - n_own]->field;

    tl_dataset *extended = (tl_dataset *)dataset;
    extended->fields = fields;
    extended->n_fields = n_fields;
    extended->backend = backend;
    extended->backend_state = e;
    extended->attributes = attributes_of(ctx, dataset, n_own);
    note_derivations(ctx, e);
}
