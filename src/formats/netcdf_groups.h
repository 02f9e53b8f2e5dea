/* netcdf_groups.h: the tree of groups in a netCDF file. The caller holds the lock of netcdf_lock.h. */
#pragma once
#include "formats/store.h"

/* Sets the store's list of the groups below `group` that have variables. */
void tl_netcdf_list_groups(tl_ctx *ctx, int group, tl_store *store);

typedef struct {
    int group, id;
} tl_netcdf_variable;

/* Finds a variable by a path such as /grid/lat or ../lat. Its id is -1 if there is none. */
tl_netcdf_variable tl_netcdf_follow_path(tl_ctx *ctx, int group, const char *path);
/* Whether the name of each of the variable's dimensions means the same dimension in that group. */
bool tl_netcdf_shares_dimensions(tl_netcdf_variable variable, int group);
