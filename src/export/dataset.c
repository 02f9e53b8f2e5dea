/* The points of a run as anemoi-datasets opens them, and as anemoi-inference cuts its inputs to them. */
#include "base/text.h"
#include "dataset/definition_cutout.h"
#include "dataset/definition_dates.h"
#include "dataset/definition_operations.h"
#include "export/parts.h"
#include "job/record.h"

#include <openssl/evp.h>

static const tl_part *part_of(const tl_exporter *e, int p)
{
    return &e->domain->layout.grid->parts[p];
}

int64_t tl_export_defined_frequency(tl_ctx *ctx, const tl_exporter *e)
{
    int64_t regional = tl_definition_frequency(ctx, tl_job_definition(ctx, e->job, e->domain, TL_REGION));
    int64_t global = tl_definition_frequency(ctx, tl_job_definition(ctx, e->job, e->domain, TL_GLOBE));
    return TL_MAX(regional, global);
}

/* The operations that give the model's variables and points. A cutout needs the same variables in both parts.
 */
static json_t *operations_of(tl_ctx *ctx, const tl_exporter *e, int p)
{
    const tl_dataset *dataset = part_of(e, p)->dataset, *other = part_of(e, TL_PARTS - 1 - p)->dataset;
    json_t *select = json_array(), *rename = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = e->variables[i];
        int field = tl_variable_map_find_field(dataset, v);
        if (field < 0 || (other && tl_variable_map_find_field(other, v) < 0))
            continue;
        json_array_append_new(select, json_string(dataset->fields[field].name));
        if (!tl_equal(dataset->fields[field].name, v->name))
            json_object_set_new(rename, dataset->fields[field].name, json_string(v->name));
    }

    int thinning = p == TL_REGION ? e->domain->recipe->thinning : 1;
    return tl_json_own(ctx, json_pack("{so sO* so*}", "select", select, "rename",
                                      json_object_size(rename) > 0 ? rename : NULL, "thinning",
                                      thinning > 1 ? json_integer(thinning) : NULL));
}

static bool anemoi_opens(const tl_exporter *e, int p)
{
    return json_is_true(tl_json_at(e->record->parts[p], "anemoi"));
}

/* Appends the arguments of open_dataset for the globe, or for each region. They have all dates, since the
 * config's splits choose among those. */
static void add_members(tl_ctx *ctx, const tl_exporter *e, int p, json_t *members)
{
    const json_t *definition = tl_job_definition(ctx, e->job, e->domain, p);
    const char *path = part_of(e, p)->dataset->path;
    tl_check(ctx, !e->training || (definition && part_of(e, p)->dataset->n_dates > 0),
             "%s has no record of its datasets, whose dates and points anemoi-training needs; give the "
             "folders that "
             "hold them as data.search=[FOLDER,...], or their paths",
             e->job->base->path);
    tl_check(ctx, !e->training || anemoi_opens(e, p),
             "anemoi-training cannot read %s; make an Anemoi dataset of it with 'tl-dataset create'", path);
    if (!definition)
        definition = tl_json_own(ctx, json_string("unknown"));
    tl_check(ctx, !e->training || !strstr(tl_definition_text(ctx, definition), "${"),
             "Anemoi would read the '${' in %s as a reference; use another path", path);

    json_t *whole = tl_definition_widen(ctx, definition, TL_WITHOUT_PERIOD | TL_WITHOUT_FREQUENCY);
    const json_t *own = p == TL_REGION ? tl_cutout_members_of(ctx, whole).members : NULL;
    if (!own)
        own = tl_json_own(ctx, json_pack("[O]", whole));
    /* A rim is what the cutout leaves of the dataset once the region is trimmed. */
    int rim = p == TL_REGION ? e->domain->recipe->rim : 0;
    const json_t *trimming = rim > 0 ? tl_template(ctx, "{'trim_edge': %d}", rim) : NULL;
    for (size_t m = 0; m < json_array_size(own); m++) {
        const json_t *member = tl_definition_under(ctx, json_array_get(own, m), operations_of(ctx, e, p));
        json_array_append(members, tl_definition_under(ctx, member, trimming));
    }
}

/* Finds the graph's points in the grids of the record, where the regional ones come first. */
static void match_grids(tl_ctx *ctx, tl_exporter *e)
{
    const tl_cutout *all = e->domain->layout.grid;
    size_t found = 0, count = e->record->n_grids;
    for (size_t g = 0; g < count; g++) {
        size_t end = g + 1 < count ? e->domain->layout.graph->n_regional : all->count;
        bool *kept = TL_NEW(ctx, bool, e->record->grids[g].count);
        found += tl_record_match(
            &e->record->grids[g],
            (tl_point_list){all->latitudes + found, all->longitudes + found, end - found}, kept);
        e->kept[g] = kept;
    }
    if (found < all->count)
        memset((void *)e->kept, 0, sizeof e->kept);
}

/* A dataset that has the grid's points, and nothing else. */
static const tl_dataset *points_of(tl_ctx *ctx, const tl_source_grid *grid)
{
    tl_dataset *dataset = TL_NEW(ctx, tl_dataset, 1);
    *dataset = (tl_dataset){.path = "the region",
                            .n_points = grid->count,
                            .latitudes = (double *)grid->latitudes,
                            .longitudes = TL_NEW(ctx, double, grid->count),
                            .stored_longitudes = grid->longitudes,
                            .float32_coordinates = grid->float32,
                            .places = TL_NEW(ctx, tl_vec, grid->count)};
    for (size_t i = 0; i < grid->count; i++) {
        dataset->longitudes[i] = fmod(grid->longitudes[i] + 720, 360);
        dataset->places[i] = tl_unit(TL_RADIANS(grid->latitudes[i]), TL_RADIANS(grid->longitudes[i]));
    }
    return dataset;
}

/* Anemoi's cutout does not know the cells of the region's grid, and a base's graph may have other points
 * still. Nested regions are not compared. */
static bool anemoi_cuts_alike(tl_ctx *ctx, const tl_exporter *e, double min_distance_km)
{
    if (e->record->n_grids != 2)
        return false;
    tl_scope scope = tl_scope_open(ctx);
    const tl_source_grid *globe = &e->record->grids[1];
    tl_part scattered = tl_cutout_thin(ctx, points_of(ctx, &e->record->grids[0]), 1);
    tl_cutout_rule rule = TL_USUAL_CUTOUT;
    rule.min_distance_km = min_distance_km;
    rule.as_anemoi = true;
    const bool *keep = tl_cutout_mask_by(ctx, points_of(ctx, globe), &scattered, &rule);
    bool alike = keep && memcmp(keep, e->kept[1], globe->count) == 0;
    tl_scope_close(ctx, scope);
    return alike;
}

/* Anemoi compares the units that the members state, which a rescale does not change. */
static json_t *compatibility_of(tl_ctx *ctx, const json_t *members)
{
    json_t *stated = tl_definition_find(ctx, members, "check_variables_compatibility");
    if (stated || !tl_definition_find(ctx, members, "rescale"))
        return stated;
    return tl_template(ctx, "{'check_variables_compatibility': {'ignore_units': true}}");
}

void tl_export_dataset(tl_ctx *ctx, tl_exporter *e)
{
    if (!tl_ok(ctx))
        return;
    match_grids(ctx, e);
    json_t *members = tl_json_own(ctx, json_array());
    for (int p = part_of(e, TL_REGION)->dataset ? TL_REGION : TL_GLOBE; p < TL_PARTS; p++)
        add_members(ctx, e, p, members);
    e->dataset = json_array_get(members, 0);
    if (!tl_ok(ctx) || !part_of(e, TL_REGION)->dataset)
        return;

    if (!e->kept[0])
        tl_note(
            ctx,
            "warning     the export lacks the cutout's masks, which anemoi-inference's input 'cutout' needs, "
            "since %s has no record of its datasets; give them with data.search",
            e->job->base->path);

    /* Rounded, so that it is the same number in every file. It is NaN where Anemoi chose it. */
    double distance = round(e->domain->recipe->min_distance_km * 1e6) / 1e6;
    bool can_open = e->kept[0] && anemoi_opens(e, TL_REGION) && anemoi_opens(e, TL_GLOBE);
    if (can_open && (e->training || !anemoi_cuts_alike(ctx, e, distance)))
        e->cutout_file = tl_format(ctx, "%s-cutout.npz", e->stem);
    e->dataset = tl_json_own(ctx, json_pack("{sO ss so* ss*}", "cutout", members, "adjust", "all",
                                            "min_distance_km", json_real(distance), "cache", e->cutout_file));
    json_object_update(e->dataset, compatibility_of(ctx, members));
}

/* The arrays of an inference checkpoint, and for its metadata where they are. */
typedef struct {
    tl_torch_writer *archive;
    json_t *paths;
} array_list;

static void add_array(tl_ctx *ctx, array_list list, const char *name, const char *type, size_t count,
                      tl_content content)
{
    const char *path = tl_format(ctx, TL_TORCH_FOLDER "/anemoi-metadata/" TL_DATA "/%s.numpy", name);
    tl_torch_writer_add(ctx, list.archive, path, content);
    json_object_set_new(list.paths, name,
                        json_pack("{ss s[I] ss}", "path", path, "shape", (json_int_t)count, "dtype", type));
}

static void add_numbers(tl_ctx *ctx, array_list list, const char *name, const double *values, size_t count)
{
    add_array(ctx, list, name, "float64", count,
              (tl_content){.size = count * sizeof *values, .payload = values});
}

static void add_mask(tl_ctx *ctx, array_list list, const char *name, const bool *values, size_t count)
{
    add_array(ctx, list, name, "bool", count, (tl_content){.size = count, .payload = values});
}

/* The graph's coordinates as they are stored, since anemoi-inference compares them with its input's. */
static void add_coordinates(tl_ctx *ctx, const tl_exporter *e, array_list list)
{
    const tl_cutout *all = e->domain->layout.grid;
    double *latitudes =
        memcpy(TL_NEW(ctx, double, all->count), all->latitudes, all->count * sizeof(double));
    double *longitudes =
        memcpy(TL_NEW(ctx, double, all->count), all->longitudes, all->count * sizeof(double));
    size_t point = 0;
    for (size_t g = 0; g < e->record->n_grids && e->kept[g]; g++) {
        const tl_source_grid *grid = &e->record->grids[g];
        for (size_t i = 0; i < grid->count; i++) {
            if (!e->kept[g][i])
                continue;
            latitudes[point] = grid->latitudes[i];
            longitudes[point++] = grid->longitudes[i];
        }
    }
    add_numbers(ctx, list, "latitudes", latitudes, all->count);
    add_numbers(ctx, list, "longitudes", longitudes, all->count);
}

/* Anemoi's name for a member of a cutout. */
static const char *member_name(tl_ctx *ctx, const tl_exporter *e, size_t grid)
{
    return grid + 1 < e->record->n_grids ? tl_format(ctx, "lam_%zu", grid) : "global";
}

json_t *tl_export_arrays(tl_ctx *ctx, const tl_exporter *e, tl_torch_writer *archive)
{
    array_list list = {archive, tl_json_own(ctx, json_object())};
    add_coordinates(ctx, e, list);

    bool is_cutout = e->record->n_grids > 1;
    for (size_t g = 0; g < e->record->n_grids && e->kept[g]; g++) {
        const tl_source_grid *grid = &e->record->grids[g];
        const char *source = is_cutout ? tl_format(ctx, "source%zu/", g) : "";
        for (const tl_point_mask *mask = grid->masks; mask < grid->masks + grid->n_masks; mask++)
            add_mask(ctx, list, tl_format(ctx, "%s%s", source, mask->name), mask->keep, mask->count);
        if (!is_cutout)
            continue;
        add_numbers(ctx, list, tl_format(ctx, "%slatitudes", source), grid->latitudes, grid->count);
        add_numbers(ctx, list, tl_format(ctx, "%slongitudes", source), grid->longitudes, grid->count);
        add_mask(ctx, list, tl_format(ctx, "%s/cutout_mask", member_name(ctx, e, g)), e->kept[g],
                 grid->count);
    }

    const tl_graph *graph = e->domain->layout.graph;
    if (graph->output_mask)
        add_mask(ctx, list, "output_mask", graph->output_mask, graph->points.count);
    return tl_json_own(ctx, json_pack("{sO}", TL_DATA, list.paths));
}

/* anemoi-datasets knows by this hash which grid a mask was made for. It covers the type, the shape and the
 * bytes of both coordinates. */
static const char *grid_hash(tl_ctx *ctx, const tl_source_grid *grid)
{
    unsigned char digest[32] = {0};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool good = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL);
    for (int axis = 0; good && axis < 2; axis++) {
        const double *values = axis ? grid->longitudes : grid->latitudes;
        const char *head = tl_format(ctx, "float%d(%zu,)", grid->float32 ? 32 : 64, grid->count);
        good = EVP_DigestUpdate(state, head, strlen(head));
        for (size_t i = 0; good && i < grid->count; i++)
            good = grid->float32 ? EVP_DigestUpdate(state, &(float){(float)values[i]}, sizeof(float))
                                 : EVP_DigestUpdate(state, &values[i], sizeof(double));
    }

    tl_check(ctx, good && EVP_DigestFinal_ex(state, digest, NULL), "cannot hash a grid of the cutout");
    EVP_MD_CTX_free(state);

    char *hex = TL_NEW(ctx, char, 2 * sizeof digest + 1);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return hex;
}

/* Adds an array in NumPy's format 1.0, with a header of fixed size. */
static void add_npy(tl_ctx *ctx, tl_torch_writer *archive, const char *name, const char *type,
                    const char *shape, const void *values, size_t size)
{
    enum { HEADER = 128, START = 10 };
    char *bytes = TL_NEW(ctx, char, HEADER + size + 1);
    memcpy(bytes, (char[START]){'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, HEADER - START, 0}, START);
    snprintf(bytes + START, HEADER - START + 1, "%-*s\n", HEADER - START - 1,
             tl_format(ctx, "{'descr': '%s', 'fortran_order': False, 'shape': (%s)}", type, shape));
    memcpy(bytes + HEADER, values, size);
    tl_torch_writer_add(ctx, archive, name, (tl_content){HEADER + size, NULL, bytes});
}

tl_draft *tl_export_cutout(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *about = tl_template(ctx, "{'version': '0.5.47', 'type': 'cutout_mask', 'params': {'axis': 3, "
                                     "'cropping_distance': 2.0, 'neighbours': 5, 'min_distance_km': null, "
                                     "'max_distance_km': null, 'datasets': []}}");
    json_t *distance = tl_json_at(e->dataset, "min_distance_km");
    if (distance)
        json_object_set(tl_json_at(about, "params"), "min_distance_km", distance);

    tl_torch_writer *archive = tl_torch_writer_new(ctx, e->cutout_file);
    for (size_t g = 0; g < e->record->n_grids; g++) {
        const tl_source_grid *grid = &e->record->grids[g];
        json_array_append_new(tl_json_at(about, "params.datasets"), json_string(grid_hash(ctx, grid)));
        add_npy(ctx, archive, tl_format(ctx, "%s.npy", member_name(ctx, e, g)), "|b1",
                tl_format(ctx, "%zu,", grid->count), e->kept[g], grid->count);
    }

    const char *text = tl_json_text(ctx, about, 0);
    size_t length = strlen(text);
    uint32_t *wide = TL_NEW(ctx, uint32_t, length);
    for (size_t i = 0; i < length; i++)
        wide[i] = (unsigned char)text[i];
    add_npy(ctx, archive, "metadata.npy", tl_format(ctx, "<U%zu", length), "", wide, length * sizeof *wide);
    return tl_torch_writer_write(ctx, archive);
}
