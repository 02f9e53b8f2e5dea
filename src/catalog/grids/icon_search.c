#include "catalog/grids/icon_search.h"

#include "base/lists.h"
#include "base/path.h"
#include "base/text.h"
#include "catalog/grib.h"
#include "catalog/grids/icon.h"

static bool any_waits(const tl_catalog *catalog)
{
    for (size_t i = 0; i < catalog->n_lattices; i++)
        if (tl_icon_waits(&catalog->lattices[i]))
            return true;
    return false;
}

static void search_input(tl_ctx *ctx, tl_input input, void *payload)
{
    tl_catalog *catalog = payload;
    if (!any_waits(catalog))
        return;

    tl_scope scope = tl_scope_labelled(ctx, input.name);
    tl_open_input file = tl_files_open(ctx, &input);
    if (tl_ok(ctx) && file.store)
        tl_icon_offer_store(ctx, catalog, file.store);
    else if (tl_ok(ctx))
        tl_grib_scan(ctx, catalog, -1, file);
    tl_scope_close(ctx, scope);
}

/* The user has not named these files, so one that cannot be read is passed over. */
static void search_folder(tl_ctx *ctx, tl_catalog *catalog, const char *folder)
{
    static const char *const patterns[] = {"*grid*", "*[cC][lL][aA][tT]*", "*[cC][lL][oO][nN]*",
                                           "*constants*"};
    for (size_t p = 0; p < TL_COUNT(patterns); p++) {
        tl_paths paths = tl_path_glob(ctx, folder, patterns[p]);
        for (size_t i = 0; i < paths.count && any_waits(catalog); i++) {
            tl_ctx trial = {0};
            if (tl_path_is_file(paths.items[i]))
                tl_files_find_inputs(&trial, paths.items[i], search_input, catalog);
            tl_ctx_close(&trial);
        }
    }
}

/* For each grid, in the folder of the first file that has it. */
static void search_beside_inputs(tl_ctx *ctx, tl_catalog *catalog)
{
    bool *searched = TL_NEW(ctx, bool, catalog->n_lattices);
    for (const tl_origin *origin = catalog->origins; origin < catalog->origins + catalog->n_origins;
         origin++) {
        if (searched[origin->lattice] || !tl_icon_waits(&catalog->lattices[origin->lattice]))
            continue;
        searched[origin->lattice] = true;
        search_folder(ctx, catalog, tl_path_parent(ctx, catalog->inputs[origin->input].path));
    }
}

static void search_grid_path(tl_ctx *ctx, tl_catalog *catalog)
{
    tl_scope scope = tl_scope_labelled(ctx, TL_GRID_PATH);
    tl_words paths = tl_split(ctx, tl_environment(TL_GRID_PATH), ":");
    for (size_t i = 0; tl_ok(ctx) && i < paths.count && any_waits(catalog); i++)
        tl_files_find_inputs(ctx, paths.items[i], search_input, catalog);
    tl_scope_close(ctx, scope);
}

static void settle(tl_catalog *catalog, tl_lattice *lattice)
{
    if (!tl_icon_waits(lattice)) {
        size_t wrong = tl_lattice_first_misplaced(lattice);
        lattice->problem = NULL;
        if (wrong < lattice->count)
            lattice->problem =
                tl_format(&catalog->own,
                          "the places that were found for the grid %s put point %zu at latitude %g, "
                          "longitude %g; give its grid file in their stead",
                          lattice->uuid, wrong, lattice->latitudes[wrong], lattice->longitudes[wrong]);
    }
    if (lattice->problem)
        lattice->latitudes = lattice->longitudes = NULL;
}

void tl_icon_search(tl_ctx *ctx, tl_catalog *catalog)
{
    if (!any_waits(catalog))
        return;

    tl_scope scope = tl_scope_open(ctx);
    catalog->seeks_places = true;
    for (size_t i = 0; tl_ok(ctx) && i < catalog->n_place_inputs; i++)
        search_input(ctx, catalog->place_inputs[i], catalog);
    search_beside_inputs(ctx, catalog);
    search_grid_path(ctx, catalog);
    catalog->seeks_places = false;
    tl_scope_close(ctx, scope);

    for (tl_lattice *lattice = catalog->lattices; lattice < catalog->lattices + catalog->n_lattices;
         lattice++)
        if (lattice->uuid)
            settle(catalog, lattice);
}
