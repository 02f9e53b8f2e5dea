#include "formats/netcdf_seal.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/marks.h"
#include "formats/netcdf_lock.h"
#include "formats/store.h"

#include <netcdf.h>
#include <stdlib.h>

#define NC(call) tl_check(ctx, (call) == NC_NOERR, "cannot read the header of a netCDF file")

enum { MAX_HEADER_BYTES = 64 << 20 };

typedef struct {
    char *bytes;
    size_t size, capacity;
} header;

/* Makes the header longer by `size` bytes, and returns them. Returns NULL after an error. */
static void *extend(tl_ctx *ctx, header *h, double size)
{
    if (!tl_require(ctx, (double)h->size + size <= MAX_HEADER_BYTES, "a netCDF header has over 64 MiB"))
        return NULL;
    h->bytes = tl_grow(h->bytes, &h->capacity, h->size + (size_t)size, 1);
    h->size += (size_t)size;
    return h->bytes + h->size - (size_t)size;
}

static void add_entry(tl_ctx *ctx, header *h, const char *name, size_t number)
{
    char line[NC_MAX_NAME + 32];
    int length = snprintf(line, sizeof line, "%s %zu\n", name, number);
    char *room = extend(ctx, h, length);
    if (room)
        memcpy(room, line, (size_t)length);
}

static void add_attributes(tl_ctx *ctx, header *h, int id, int variable)
{
    int count = 0;
    NC(nc_inq_varnatts(id, variable, &count));
    for (int a = 0; tl_ok(ctx) && a < count; a++) {
        char name[NC_MAX_NAME + 1] = "";
        nc_type type = NC_NAT;
        size_t length = 0, size = 0;
        NC(nc_inq_attname(id, variable, a, name));
        NC(nc_inq_att(id, variable, name, &type, &length));
        NC(nc_inq_type(id, type, NULL, &size));
        if (tl_equal(name, TL_NETCDF_SEAL))
            continue;

        add_entry(ctx, h, name, (size_t)type);
        /* NC_STRING and the types after it hold pointers, and tlkit writes none of them. */
        void *room = type < NC_STRING ? extend(ctx, h, (double)length * (double)size) : NULL;
        if (room)
            NC(nc_get_att(id, variable, name, room));
    }
}

const char *tl_netcdf_seal(tl_ctx *ctx, int id)
{
    header h = {0};
    char name[NC_MAX_NAME + 1] = "";
    int dimensions = 0, variables = 0, groups = 0;
    tl_netcdf_lock();
    NC(nc_inq(id, &dimensions, &variables, NULL, NULL));
    NC(nc_inq_grps(id, &groups, NULL));
    add_entry(ctx, &h, "groups", (size_t)groups);
    add_attributes(ctx, &h, id, NC_GLOBAL);

    for (int d = 0; tl_ok(ctx) && d < dimensions; d++) {
        size_t length = 0;
        NC(nc_inq_dim(id, d, name, &length));
        add_entry(ctx, &h, name, length);
    }
    for (int v = 0; tl_ok(ctx) && v < variables; v++) {
        nc_type type = NC_NAT;
        NC(nc_inq_var(id, v, name, &type, NULL, NULL, NULL));
        add_entry(ctx, &h, name, (size_t)type);
        add_attributes(ctx, &h, id, v);
    }
    tl_netcdf_unlock();

    const char *hash = tl_sha256(ctx, (tl_bytes){h.bytes, h.size});
    free(h.bytes);
    return hash;
}

static bool has_seal(tl_ctx *ctx, const char *path, const char *seal)
{
    int id = -1;
    tl_netcdf_lock();
    NC(nc_open(tl_path_resolve(ctx, path), NC_NOWRITE, &id));
    bool intact = tl_ok(ctx) && tl_equal(tl_netcdf_seal(ctx, id), seal);
    if (id >= 0)
        nc_close(id);
    tl_netcdf_unlock();
    return intact;
}

tl_netcdf_content tl_netcdf_seal_content(tl_ctx *ctx, const char *path)
{
    const tl_store *store = tl_netcdf_open(ctx, path);
    const json_t *attributes = store ? store->attributes : NULL;
    if (!tl_after(tl_json_string(attributes, "source", ""), TL_MARK_SOURCE))
        return TL_NETCDF_OTHER;

    /* The first release wrote no seal. It wrote no history either, which CDO and NCO add. */
    const char *seal = tl_json_string(attributes, TL_NETCDF_SEAL, NULL);
    bool unchanged = seal ? has_seal(ctx, path, seal) : !tl_json_at(attributes, "history");
    if (!unchanged)
        return TL_NETCDF_OTHER;

    if (!tl_marks_in_attributes(attributes))
        return TL_NETCDF_NBODY;
    return tl_json_at(attributes, "sampler") ? TL_NETCDF_NOWCAST : TL_NETCDF_FORECAST;
}
