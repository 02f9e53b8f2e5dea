/* mesh.h: icosahedral meshes with edges of many lengths (Lam et al., 2023), refined over a region (Nipen et
 * al., 2024). */
#pragma once
#include "graph/graph.h"

typedef struct {
    int lowest;           /* the level of the longest edges */
    int global, regional; /* the finest levels; equal for a mesh that is not stretched */
} tl_levels;

/* Sets the graph's mesh and its processor edges, without features. The mesh has all vertices of the global
 * level, and those of the regional level that lie within the margin of a regional point. */
void tl_mesh_build(tl_ctx *ctx, tl_graph *graph, tl_levels levels, double margin_km);
/* The margin as a chord of the unit sphere. */
double tl_mesh_margin_chord(double margin_km);
/* Reads the levels off the lengths of the processor edges. False if tl_mesh_build makes no such edges. */
bool tl_mesh_levels(const tl_graph *graph, tl_levels *levels);
/* Levels that suit a global grid, and a regional spacing in radians. Published models have mesh edges two to
 * three times as long as the spacing of their data. */
int tl_mesh_global_level_for(size_t n_points);
int tl_mesh_regional_level_for(double spacing);
/* The level whose edges have about this arc. */
int tl_mesh_level_of_edge(double arc);
