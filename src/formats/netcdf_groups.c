#include "formats/netcdf_groups.h"

#include "base/lists.h"
#include "base/text.h"

#include <netcdf.h>

enum { MAX_GROUPS = 1024, MAX_DEPTH = 16 };

typedef struct {
    tl_store *store;
    int top;
    size_t n_seen;
} walk;

/* Whether the group adds to the grid and the dates of the top one: it has none of its names, and no new
 * dimension but perhaps one of levels. */
static bool extends(int top, int group)
{
    int n_dimensions = 0, n_variables = 0, dimension = -1, id;
    char name[NC_MAX_NAME + 1] = "";
    nc_inq_dimids(group, &n_dimensions, NULL, 0);
    if (n_dimensions > 1)
        return false;
    nc_inq_dimids(group, NULL, &dimension, 0);
    if (n_dimensions == 1 && nc_inq_dimname(group, dimension, name) == NC_NOERR &&
        nc_inq_dimid(top, name, &id) == NC_NOERR)
        return false;

    nc_inq_nvars(group, &n_variables);
    for (int v = 0; v < n_variables; v++)
        if (nc_inq_varname(group, v, name) == NC_NOERR && nc_inq_varid(top, name, &id) == NC_NOERR)
            return false;
    return true;
}

static void list_below(tl_ctx *ctx, walk *w, int parent, tl_subgroup above, int depth)
{
    int count = 0;
    nc_inq_grps(parent, &count, NULL);
    w->n_seen += (size_t)count;
    if (count == 0 || !tl_require(ctx, w->n_seen <= MAX_GROUPS && depth < MAX_DEPTH,
                                  "it has over %d groups, or groups over %d deep; give one as FILE/GROUP",
                                  MAX_GROUPS, MAX_DEPTH))
        return;

    if (!w->store->groups)
        w->store->groups = TL_NEW(ctx, tl_subgroup, MAX_GROUPS);
    int *ids = TL_NEW(ctx, int, (size_t)count);
    nc_inq_grps(parent, NULL, ids);
    for (int g = 0; tl_ok(ctx) && g < count; g++) {
        char name[NC_MAX_NAME + 1] = "";
        int n_variables = 0;
        nc_inq_grpname(ids[g], name);
        nc_inq_nvars(ids[g], &n_variables);
        tl_subgroup group = {.path = tl_format(ctx, "%s/%s", above.path, name),
                             .extends = above.extends && extends(w->top, ids[g])};
        if (n_variables > 0)
            w->store->groups[w->store->n_groups++] = group;
        list_below(ctx, w, ids[g], group, depth + 1);
    }
}

void tl_netcdf_list_groups(tl_ctx *ctx, int group, tl_store *store)
{
    list_below(ctx, &(walk){.store = store, .top = group}, group, (tl_subgroup){.path = "", .extends = true},
               0);
}

tl_netcdf_variable tl_netcdf_follow_path(tl_ctx *ctx, int group, const char *path)
{
    int status = NC_NOERR;
    for (int parent; *path == '/' && nc_inq_grp_parent(group, &parent) == NC_NOERR;)
        group = parent;

    tl_words names = tl_split(ctx, path, "/");
    for (size_t n = 0; status == NC_NOERR && n + 1 < names.count; n++) {
        if (tl_equal(names.items[n], ".."))
            status = nc_inq_grp_parent(group, &group);
        else if (!tl_equal(names.items[n], "."))
            status = nc_inq_grp_ncid(group, names.items[n], &group);
    }

    int id = -1;
    bool found = status == NC_NOERR && names.count > 0 &&
                 nc_inq_varid(group, names.items[names.count - 1], &id) == NC_NOERR;
    return (tl_netcdf_variable){.group = group, .id = found ? id : -1};
}

bool tl_netcdf_shares_dimensions(tl_netcdf_variable variable, int group)
{
    int rank = 0, dimensions[TL_MAX_RANK];
    if (nc_inq_varndims(variable.group, variable.id, &rank) != NC_NOERR || rank > TL_MAX_RANK ||
        nc_inq_vardimid(variable.group, variable.id, dimensions) != NC_NOERR)
        return false;

    for (int d = 0; d < rank; d++) {
        char name[NC_MAX_NAME + 1] = "";
        int meant = -1;
        nc_inq_dimname(variable.group, dimensions[d], name);
        if (nc_inq_dimid(group, name, &meant) == NC_NOERR && meant != dimensions[d])
            return false;
    }
    return true;
}
