/* settings.h: the choices that decide a new graph. */
#pragma once
#include "graph/mesh.h"
#include "graph/mesh_file.h"

/* The most points of the boundary that its own cut-off gives to a mesh node, as in anemoi-graphs. */
enum { TL_BOUNDARY_NEIGHBOURS = 64 };

typedef struct {
    tl_levels levels;
    double margin_km;  /* how far beyond the region's points the mesh is refined */
    double loss_share; /* of the region, as tl_graph_share_loss takes it */
    int encoder_neighbours, decoder_neighbours;
    /* If positive, the encoder's neighbours must also lie within this many times the mesh's largest spacing.
     */
    double encoder_cutoff;
    bool encoder_reversed; /* each point feeds its nearest nodes, in place of each node reading its nearest
                              points */
    const tl_mesh_file *mesh_file; /* if not NULL, it is the mesh, in its own order */
    int octahedral;   /* if positive, a transformer's mesh over the globe is the Gaussian grid of this size */
    bool base_mesh;   /* the mesh is the base's, with any edges that it has */
    bool transformer; /* the processor has no edges, and the order of the mesh counts */
    bool limited;     /* only the region is forecast, and the mesh ends at the margin */
    /* In a limited area, the points outside the region also feed the nodes within so many mesh spacings. */
    double boundary_cutoff;
} tl_graph_settings;
