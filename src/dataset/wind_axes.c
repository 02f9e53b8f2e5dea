#include "dataset/wind_axes.h"

void tl_wind_axes_check(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field,
                        const tl_variable *variable)
{
    const json_t *metadata =
        json_object_get(tl_json_at(dataset->attributes, "variables_metadata"), field->name);
    if (!json_is_true(tl_json_at(metadata, TL_UNROTATED_KEY)))
        return;

    const char *names[] = {variable->name, variable->former_name};
    for (size_t i = 0; i < TL_COUNT(names) && names[i]; i++) {
        bool northward;
        const char *other = tl_other_component(ctx, names[i], &northward);
        tl_check(
            ctx, !other,
            "%s has %s along the axes of its grid, and its name does not show that it is a wind, so it is "
            "not turned to east and north; make a dataset of the original files with tl-dataset create "
            "--rename %s=%s,OTHER=%s, where OTHER is the other component",
            dataset->path, field->name, field->name, names[i], other);
    }
}
