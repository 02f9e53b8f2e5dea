#include "geo/surround.h"

enum { NEAREST = 16, DIRECTIONS = 8, NEAREST_BESIDE_RAYS = 8 };

/* East and north; axes and diagonals take turns. */
static const double directions[DIRECTIONS][2] = {
    {1, 0},  {M_SQRT1_2, M_SQRT1_2},   {0, 1},  {-M_SQRT1_2, M_SQRT1_2},
    {-1, 0}, {-M_SQRT1_2, -M_SQRT1_2}, {0, -1}, {M_SQRT1_2, -M_SQRT1_2}};

/* As a chord. The plane has no place for the centre's antipode. */
static const double farthest = 1.99;

tl_surround tl_surround_at(tl_vec centre)
{
    tl_vec axis = fabs(centre.z) < 1 - 1e-12 ? (tl_vec){0, 0, 1} : (tl_vec){1, 0, 0};
    tl_vec east = tl_normalise(tl_cross(axis, centre));
    return (tl_surround){.centre = centre, .east = east, .north = tl_cross(centre, east)};
}

void tl_surround_add(tl_surround *around, const tl_vec *places, int32_t index)
{
    /* Of a neighbour's distance from the centre. A closer pair would turn its noise into a steep slope. */
    const double least_separation = 0.25;

    double scale = 2 / fmax(1 + tl_dot(places[index], around->centre), 1e-3);
    double x = scale * tl_dot(places[index], around->east), y = scale * tl_dot(places[index], around->north);
    double least = least_separation * least_separation * (x * x + y * y);
    for (int n = 0; n < around->count; n++) {
        double dx = x - around->x[n], dy = y - around->y[n];
        if (dx * dx + dy * dy <= least)
            return;
    }

    around->index[around->count] = index;
    around->x[around->count] = x;
    around->y[around->count++] = y;
}

/* Whether the neighbours reach at least half of the radius in every direction. */
static bool is_surrounded(const tl_surround *around, double radius)
{
    for (int d = 0; d < DIRECTIONS; d++) {
        double reach = 0;
        for (int n = 0; n < around->count; n++)
            reach = TL_MAX(reach, around->x[n] * directions[d][0] + around->y[n] * directions[d][1]);
        if (reach < radius / 2)
            return false;
    }
    return true;
}

/* Adds the first `wanted` places that lie ahead on a ray, which is probed in growing steps from `start` on.
 * The steps grow slowly enough not to pass over either of a grid's next two rows. */
static void follow_ray(tl_surround *around, const tl_kdtree *tree, const tl_vec *places, int direction,
                       double start, int wanted)
{
    const double growth = 1.5, least_cosine = 0.5;
    tl_vec ahead = tl_along(tl_along((tl_vec){0}, directions[direction][0], around->east),
                            directions[direction][1], around->north);
    double distance = start, passed = 0;
    while (wanted > 0 && distance < farthest) {
        tl_neighbour near;
        tl_kdtree_nearest(tree, tl_normalise(tl_along(around->centre, distance, ahead)), 1, INFINITY, &near);
        double progress = tl_dot(places[near.index], ahead);
        bool in_cone = progress > least_cosine * tl_chord(places[near.index], around->centre);
        if (in_cone && progress > 1.25 * passed) {
            tl_surround_add(around, places, near.index);
            passed = progress;
            wanted--;
        }
        distance = fmax(distance, passed) * growth;
    }
}

tl_surround tl_surround_find(const tl_kdtree *tree, const tl_vec *places, tl_vec centre)
{
    tl_neighbour near[NEAREST];
    size_t count = tl_kdtree_nearest(tree, centre, NEAREST, INFINITY, near);
    tl_surround around = tl_surround_at(centre);
    for (size_t n = 0; n < count; n++)
        tl_surround_add(&around, places, near[n].index);
    if (count < NEAREST || is_surrounded(&around, near[count - 1].chord))
        return around;

    around.count = TL_MIN(around.count, NEAREST_BESIDE_RAYS);
    for (int d = 0; d < DIRECTIONS; d++)
        follow_ray(&around, tree, places, d, near[0].chord, d % 2 == 0 ? 2 : 1);
    return around;
}
