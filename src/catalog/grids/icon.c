#include "catalog/grids/icon.h"

#include "catalog/cf_space.h"
#include "catalog/grib_keys.h"
#include "geo/sphere.h"

bool tl_icon_waits(const tl_lattice *lattice)
{
    return lattice->uuid && (!lattice->latitudes || !lattice->longitudes);
}

/* The lattice of this grid that waits for places, or NULL. Its count tells cells from edges and vertices. */
static tl_lattice *waiting_for(tl_catalog *catalog, const char *uuid, size_t count)
{
    for (tl_lattice *lattice = catalog->lattices; uuid && lattice < catalog->lattices + catalog->n_lattices;
         lattice++)
        if (tl_icon_waits(lattice) && lattice->count == count && tl_equal(lattice->uuid, uuid))
            return lattice;
    return NULL;
}

/* NULL after an error. */
static double *read_degrees(tl_ctx *ctx, tl_catalog *catalog, tl_store *store, const tl_array *array)
{
    const double *stored = tl_store_read_all(ctx, store, array);
    if (!stored)
        return NULL;

    /* ICON's angles are radians, unless they say otherwise. */
    tl_axis_units units = tl_cf_space_units(ctx, array);
    double scale = units.kind == TL_AXIS_ANGLE ? units.scale : TL_DEGREES(1);
    double *degrees = TL_NEW(&catalog->own, double, array->shape[0]);
    for (size_t i = 0; i < array->shape[0]; i++)
        degrees[i] = stored[i] * scale;
    return degrees;
}

bool tl_icon_offer_store(tl_ctx *ctx, tl_catalog *catalog, tl_store *store)
{
    static const char *const names[][2] = {{"clat", "clon"}, {"elat", "elon"}, {"vlat", "vlon"}};
    const char *uuid = tl_icon_uuid(ctx, tl_json_string(store->attributes, "uuidOfHGrid", ""));
    for (size_t i = 0; uuid && i < TL_COUNT(names); i++) {
        const tl_array *north = tl_store_array(store, names[i][0]),
                       *east = tl_store_array(store, names[i][1]);
        if (!north || !east || north->rank != 1 || east->rank != 1 || north->shape[0] != east->shape[0])
            continue;
        catalog->met_places = true;

        tl_lattice *lattice = catalog->seeks_places ? waiting_for(catalog, uuid, north->shape[0]) : NULL;
        if (lattice) {
            lattice->latitudes = read_degrees(ctx, catalog, store, north);
            lattice->longitudes = read_degrees(ctx, catalog, store, east);
        }
    }

    /* The arrays of a grid file describe its triangles, and are no weather. */
    const tl_array *vertices = tl_store_array(store, "vlat");
    bool is_grid_file =
        tl_store_array(store, "vertex_of_cell") || (vertices && tl_array_axis(vertices, "vertex") >= 0);
    return catalog->seeks_places || (catalog->met_places && is_grid_file);
}

bool tl_icon_offer_field(tl_ctx *ctx, tl_catalog *catalog, const codes_handle *h)
{
    enum { UNSTRUCTURED = 101 };
    const char *code =
        key_long(h, "gridDefinitionTemplateNumber", 0) == UNSTRUCTURED ? parameter_code(ctx, h) : "";
    bool is_latitude = tl_equal(code, "0.191.1");
    if (!is_latitude && !tl_equal(code, "0.191.2"))
        return catalog->seeks_places;
    catalog->met_places = true;

    size_t count = 0;
    check_status(ctx, codes_get_size(h, "values", &count));
    const char *uuid = tl_icon_uuid(ctx, key_text(ctx, h, "uuidOfHGrid"));
    tl_lattice *lattice = catalog->seeks_places ? waiting_for(catalog, uuid, count) : NULL;
    double **angles = NULL;
    if (lattice)
        angles = is_latitude ? &lattice->latitudes : &lattice->longitudes;

    /* A missing value is read as 9999, which is no place. */
    if (angles && !*angles) {
        double *values = TL_NEW(&catalog->own, double, count);
        check_status(ctx, codes_get_double_array(h, "values", values, &count));
        *angles = tl_ok(ctx) ? values : NULL;
    }
    return true;
}
