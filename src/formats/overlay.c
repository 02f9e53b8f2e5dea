#include "formats/overlay.h"

#include <math.h>

typedef struct {
    tl_store store;
    tl_store *base;
    const double **values; /* [array]; NULL for those that the base reads */
} overlay_store;

static void copy_slab(const tl_array *array, const double *all, const tl_slab *slab, double *values)
{
    size_t count = 1;
    for (int d = 0; d < array->rank; d++)
        count *= slab->count[d];

    for (size_t i = 0; i < count; i++) {
        size_t at = 0, inner = count;
        for (int d = 0; d < array->rank; d++) {
            inner /= slab->count[d];
            at = at * array->shape[d] + slab->start[d] + i / inner % slab->count[d];
        }
        values[i] = all[at];
    }
}

static void read_slab(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab,
                      double *values)
{
    const overlay_store *o = (overlay_store *)store;
    size_t index = (size_t)(array - store->arrays);
    if (o->values[index]) {
        copy_slab(array, o->values[index], slab, values);
        return;
    }

    tl_array *original = &o->base->arrays[index];
    original->n_kept = array->n_kept;
    original->absence = array->absence;
    o->base->read(ctx, o->base, original, slab, values);
}

tl_store *tl_overlay_new(tl_ctx *ctx, tl_store *base, size_t room)
{
    overlay_store *o = TL_NEW(ctx, overlay_store, 1);
    *o = (overlay_store){
        .store = *base, .base = base, .values = TL_NEW(ctx, const double *, base->count + room)};
    o->store.read = read_slab;
    o->store.attributes = tl_json_own(ctx, json_copy((json_t *)base->attributes));
    o->store.arrays = TL_NEW(ctx, tl_array, base->count + room);
    for (size_t i = 0; i < base->count; i++)
        o->store.arrays[i] = base->arrays[i];
    return &o->store;
}

void tl_overlay_set(tl_store *overlay, tl_array array, const double *values)
{
    const tl_array *namesake = tl_store_array(overlay, array.name);
    size_t index = namesake ? (size_t)(namesake - overlay->arrays) : overlay->count++;
    array.type = TL_F64;
    overlay->arrays[index] = array;
    ((overlay_store *)overlay)->values[index] = values;
}

void tl_overlay_set_axis(tl_ctx *ctx, tl_store *overlay, const char *name, const char *dimension,
                         json_t *attributes, const double *values, size_t count)
{
    tl_array axis = {.name = name,
                     .rank = 1,
                     .dimensions = {dimension},
                     .shape = {count},
                     .attributes = tl_json_own(ctx, attributes)};
    tl_overlay_set(overlay, axis, values);
}

void tl_overlay_hide(tl_store *overlay, const char *name)
{
    static const double nothing = NAN;
    const tl_array *array = tl_store_array(overlay, name);
    if (array)
        tl_overlay_set(overlay, (tl_array){.name = array->name}, &nothing);
}
