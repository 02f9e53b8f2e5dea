#include "job/transforms.h"

#include "base/text.h"

/* The plane is the region, or all of a graph that has none. */
static size_t points_of_plane(const tl_graph *graph)
{
    return graph->n_regional > 0 ? graph->n_regional : graph->points.count;
}

static double step_after(const tl_graph *graph, size_t point)
{
    return tl_chord(graph->points.places[point], graph->points.places[point + 1]);
}

/* A row ends where the next point is far away. Returns the length of the rows, or 0 unless there are several
 * and all have the same. */
static size_t row_length(const tl_graph *graph, size_t count)
{
    size_t length = 0;
    for (size_t point = 1; point + 1 < count; point++) {
        if (length > 0 && point % length == 0)
            continue;
        bool jumps = step_after(graph, point) > 1.7 * step_after(graph, point - 1);
        if (length == 0 && jumps)
            length = point + 1;
        else if (length > 0 && jumps != ((point + 1) % length == 0))
            return 0;
    }
    return length > 0 && count % length == 0 ? length : 0;
}

/* By the dataset's own word, or else by the places of the points. 0 if they form no plane. */
static size_t columns_of_plane(const tl_layout *layout)
{
    size_t count = points_of_plane(layout->graph);
    for (const tl_part *part = layout->grid->parts; part < layout->grid->parts + TL_PARTS; part++)
        if (part->count == count && part->rows * part->columns == count && part->rows > 1 &&
            part->columns > 1)
            return part->columns;
    return row_length(layout->graph, count);
}

static const char *points_text(tl_ctx *ctx, const tl_graph *graph)
{
    if (graph->n_regional == 0)
        return tl_format(ctx, "the grid's %zu points", graph->points.count);
    return tl_format(ctx, "the %zu points of %s", graph->n_regional,
                     graph->domain ? graph->domain : "the region");
}

static void shape_plane(tl_ctx *ctx, const tl_loss_part *part, const tl_layout *layout,
                        tl_transform *transform)
{
    int64_t count = (int64_t)points_of_plane(layout->graph), found = (int64_t)columns_of_plane(layout);
    const char *points = points_text(ctx, layout->graph);
    /* Among several domains, a stated shape is for those that it fits. */
    bool is_stated = part->rows * part->columns == count;
    if (part->rows > 0 && !is_stated && !layout->graph->domain)
        tl_fail_usage(ctx, "%sshape is %lldx%lld, which does not make %s; set it to null, and tlkit finds it",
                      part->key, (long long)part->rows, (long long)part->columns, points);
    if (!is_stated && found == 0)
        tl_fail_usage(
            ctx,
            "the loss %s needs a spectral transform, and %s are not rows of equal length%s; give their "
            "rows and columns as %sshape, such as 969x849, or use a loss on points, such as %s",
            part->kind->kind.name, points,
            layout->graph->n_regional == 0 && tl_equal(part->transform, "auto")
                ? ", nor a Gaussian or regular grid of the whole globe"
                : "",
            part->key, tl_loss_kind_default(part->kind->of_ensemble)->kind.name);
    if (!tl_ok(ctx))
        return;

    transform->columns = is_stated ? part->columns : found;
    transform->rows = count / TL_MAX(transform->columns, 1);
    transform->lowpass = part->lowpass;
    if (is_stated && found > 0 && found != part->columns)
        tl_note(ctx, "warning     %sshape is %lldx%lld, but %s lie in %lld rows of %lld", part->key,
                (long long)part->rows, (long long)part->columns, points, (long long)(count / found),
                (long long)found);
    if (part->truncation > 0)
        tl_fail_usage(ctx, "%struncation is for spherical harmonics, and the transform is %s; leave it out",
                      part->key, tl_transform_names[transform->kind]);
}

static void shape_sphere(tl_ctx *ctx, const tl_loss_part *part, const tl_graph *graph,
                         tl_transform *transform)
{
    int circles = (int)transform->circles.count;
    if (circles == 0)
        tl_fail_usage(
            ctx,
            "%stransform is sht, which needs a Gaussian or regular grid of the whole globe%s; set it to auto",
            part->key, graph->n_regional > 0 ? " without a region" : "");
    else if (part->truncation > circles)
        tl_fail_usage(ctx, "%struncation is %d, and the grid has %d circles of latitude; lower it", part->key,
                      part->truncation, circles);
    else if (part->lowpass)
        tl_fail_usage(ctx, "%slowpass is for a plane, and the transform is sht; use %struncation", part->key,
                      part->key);
    transform->truncation = part->truncation > 0 ? part->truncation : circles / 2 - 1;
}

tl_transform tl_job_transform(tl_ctx *ctx, const tl_loss_part *part, const tl_layout *layout)
{
    const tl_graph *graph = layout->graph;
    bool is_auto = tl_equal(part->transform, "auto"), is_sht = tl_equal(part->transform, "sht");
    tl_transform transform = {0};
    if (graph->n_regional == 0 && (is_sht || (is_auto && part->rows == 0)))
        transform.circles = tl_circles_find(ctx, graph->points.radians, graph->points.count);
    if (is_sht || transform.circles.count > 0) {
        transform.kind = TL_SHT;
        shape_sphere(ctx, part, graph, &transform);
        return transform;
    }

    /* The Fourier transform takes the jump between a region's opposite edges for power at every scale. */
    bool by_cosines = is_auto ? part->kind->by_bands : tl_equal(part->transform, "dct");
    transform.kind = by_cosines ? TL_DCT : TL_FFT;
    shape_plane(ctx, part, layout, &transform);
    return transform;
}
