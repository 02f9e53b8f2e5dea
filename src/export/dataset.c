/* The points of a run as anemoi-datasets opens them, and as anemoi-inference cuts its inputs to them. */
#include "base/text.h"
#include "export/parts.h"

#include <openssl/evp.h>

static const tl_part *part_of(const tl_exporter *e, int p)
{
    return &e->domain->layout.grid->parts[p];
}

/* The arguments of open_dataset for the region or the globe. A cutout needs the same variables in both. */
static json_t *open_part(tl_ctx *ctx, const tl_exporter *e, int p)
{
    const tl_dataset *dataset = part_of(e, p)->dataset, *other = part_of(e, TL_PARTS - 1 - p)->dataset;
    const char *path = tl_path_absolute(ctx, NULL, dataset->path);
    tl_check(ctx, !e->training || dataset->data,
             "anemoi-training cannot read %s; make an Anemoi dataset of it with 'tl-dataset create'", path);
    tl_check(ctx, !e->training || !strstr(path, "${"),
             "Anemoi would read the '${' in %s as a reference; use another path", path);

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
    json_t *part = tl_json_own(ctx, json_pack("{ss so sO* so*}", "dataset", path, "select", select, "rename",
                                              json_object_size(rename) > 0 ? rename : NULL, "thinning",
                                              thinning > 1 ? json_integer(thinning) : NULL));
    tl_check(ctx, part, "the path %s is not valid UTF-8; rename it", path);
    return part;
}

/* Which of its dataset's points a part has. */
static bool *mask_of(tl_ctx *ctx, const tl_part *part)
{
    bool *mask = TL_NEW(ctx, bool, part->dataset->n_points);
    for (size_t i = 0; i < part->count; i++)
        mask[part->index[i]] = true;
    return mask;
}

/* Anemoi's cutout does not know the cells of the region's grid, and a base's graph may have other points
 * still. */
static bool anemoi_cuts_alike(tl_ctx *ctx, const tl_exporter *e, double min_distance_km)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_part *globe = part_of(e, TL_GLOBE);
    tl_part scattered = *part_of(e, TL_REGION);
    scattered.rows = scattered.columns = 0;
    const bool *keep = tl_cutout_mask(ctx, globe->dataset, &scattered, &min_distance_km);
    bool alike = keep && memcmp(keep, mask_of(ctx, globe), globe->dataset->n_points) == 0;
    tl_scope_close(ctx, scope);
    return alike;
}

void tl_export_dataset(tl_ctx *ctx, tl_exporter *e)
{
    if (!tl_ok(ctx))
        return;
    const tl_dataset *regional = part_of(e, TL_REGION)->dataset;
    e->dataset = open_part(ctx, e, TL_GLOBE);
    if (!regional)
        return;

    /* Rounded, so that it is the same number in every file. */
    double distance = round(e->domain->recipe->min_distance_km * 1e6) / 1e6;
    bool anemoi_can_open = regional->data && part_of(e, TL_GLOBE)->dataset->data;
    if (anemoi_can_open && (e->training || !anemoi_cuts_alike(ctx, e, distance)))
        e->cutout_file = tl_format(ctx, "%s-cutout.npz", e->stem);
    e->dataset =
        tl_json_own(ctx, json_pack("{s[O?O?] ss sf ss*}", "cutout", open_part(ctx, e, TL_REGION), e->dataset,
                                   "adjust", "all", "min_distance_km", distance, "cache", e->cutout_file));
}

typedef struct {
    const double *all; /* [point of the dataset] */
    double *own;       /* [point of the part] */
    bool single;       /* they are stored as float32 */
} coordinates;

/* The latitudes (axis 0) or the longitudes as they are stored, since anemoi-inference compares them with its
 * input's, and tlkit has changed negative longitudes. */
static coordinates coordinates_of(tl_ctx *ctx, const tl_part *part, int axis)
{
    const tl_dataset *dataset = part->dataset;
    coordinates c = {axis ? dataset->longitudes : dataset->latitudes, TL_NEW(ctx, double, part->count),
                     false};
    if (dataset->data) {
        const tl_zarr *array =
            tl_zarr_open(ctx, tl_format(ctx, "%s/%s", dataset->path, axis ? "longitudes" : "latitudes"));
        c.all = tl_zarr_read_vector(ctx, array);
        c.single = c.all && array->type == TL_F32;
    }
    for (size_t i = 0; c.all && i < part->count; i++)
        c.own[i] = c.all[part->index[i]];
    return c;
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

static const bool *all_true(tl_ctx *ctx, size_t count)
{
    return memset(TL_NEW(ctx, bool, count), true, count);
}

json_t *tl_export_arrays(tl_ctx *ctx, const tl_exporter *e, tl_torch_writer *archive)
{
    array_list list = {archive, tl_json_own(ctx, json_object())};
    const tl_part *region = part_of(e, TL_REGION), *globe = part_of(e, TL_GLOBE);
    size_t count = region->count + globe->count;
    for (int axis = 0; axis < 2; axis++) {
        const char *name = axis ? "longitudes" : "latitudes";
        double *whole = TL_NEW(ctx, double, count);
        for (int p = region->dataset ? TL_REGION : TL_GLOBE; p < TL_PARTS; p++) {
            const tl_part *part = part_of(e, p);
            coordinates c = coordinates_of(ctx, part, axis);
            memcpy(whole + (p == TL_GLOBE ? region->count : 0), c.own, part->count * sizeof *whole);
            if (region->dataset)
                add_numbers(ctx, list, tl_format(ctx, "source%d/%s", p, name), c.all,
                            part->dataset->n_points);
        }
        add_numbers(ctx, list, name, whole, count);
    }

    if (region->dataset) {
        add_mask(ctx, list, "lam_0/cutout_mask", all_true(ctx, region->count), region->count);
        add_mask(ctx, list, "global/cutout_mask", mask_of(ctx, globe), globe->dataset->n_points);
        add_mask(ctx, list, "source0/thinning_mask", mask_of(ctx, region), region->dataset->n_points);
    }
    const tl_graph *graph = e->domain->layout.graph;
    if (graph->output_mask)
        add_mask(ctx, list, "output_mask", graph->output_mask, graph->points.count);
    return tl_json_own(ctx, json_pack("{sO}", TL_DATA, list.paths));
}

typedef enum { KEPT_POINTS, WHOLE_DATASET } extent;

/* anemoi-datasets knows by this hash which grid a mask was made for. It covers the type, the shape and the
 * bytes of both coordinates. */
static const char *grid_hash(tl_ctx *ctx, const tl_part *part, extent points)
{
    bool whole = points == WHOLE_DATASET;
    size_t count = whole ? part->dataset->n_points : part->count;
    unsigned char digest[32] = {0};
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    bool good = state && EVP_DigestInit_ex(state, EVP_sha256(), NULL);
    for (int axis = 0; good && axis < 2; axis++) {
        coordinates c = coordinates_of(ctx, part, axis);
        const double *values = whole ? c.all : c.own;
        const char *head = tl_format(ctx, "float%d(%zu,)", c.single ? 32 : 64, count);
        good = values && EVP_DigestUpdate(state, head, strlen(head));
        for (size_t i = 0; good && i < count; i++)
            good = c.single ? EVP_DigestUpdate(state, &(float){(float)values[i]}, sizeof(float))
                            : EVP_DigestUpdate(state, &values[i], sizeof(double));
    }

    tl_check(ctx, good && EVP_DigestFinal_ex(state, digest, NULL), "cannot hash the grid of %s",
             part->dataset->path);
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
    const tl_part *region = part_of(e, TL_REGION), *globe = part_of(e, TL_GLOBE);
    const char *text = tl_json_text(
        ctx,
        tl_template(ctx,
                    "{'version': '0.5.47', 'type': 'cutout_mask', 'params': {'axis': 3, 'cropping_distance': "
                    "2.0, 'neighbours': 5, "
                    "'min_distance_km': %.17e, 'max_distance_km': null, 'datasets': ['%s', '%s']}}",
                    tl_json_number(e->dataset, "min_distance_km", 0), grid_hash(ctx, region, KEPT_POINTS),
                    grid_hash(ctx, globe, WHOLE_DATASET)),
        0);

    size_t length = strlen(text), points = globe->dataset->n_points;
    uint32_t *wide = TL_NEW(ctx, uint32_t, length);
    for (size_t i = 0; i < length; i++)
        wide[i] = (unsigned char)text[i];

    tl_torch_writer *archive = tl_torch_writer_new(ctx, e->cutout_file);
    add_npy(ctx, archive, "lam_0.npy", "|b1", tl_format(ctx, "%zu,", region->count),
            all_true(ctx, region->count), region->count);
    add_npy(ctx, archive, "global.npy", "|b1", tl_format(ctx, "%zu,", points), mask_of(ctx, globe), points);
    add_npy(ctx, archive, "metadata.npy", tl_format(ctx, "<U%zu", length), "", wide, length * sizeof *wide);
    return tl_torch_writer_write(ctx, archive);
}
