/* systems.h: the forecasting systems that a verification compares: the user's models, and baselines. */
#pragma once
#include "runs/leakage.h"
#include "verify/request.h"

#define TL_ANALYSED_BOUNDARY                                                                                 \
    "of analyses, which flatters it against a model that has to forecast its surroundings"

typedef struct {
    const char *name;
    const char *path;   /* NULL for a baseline */
    bool of_files;      /* its forecasts are read, and not made by a checkpoint */
    int number;         /* among the request's forecasts or checkpoints */
    int lacking_starts; /* that no system is scored on, since its files lack some of their fields */
    int members;
    bool interpolated;    /* from its own points to those of the truth */
    const char *boundary; /* where that of a limited area comes from; otherwise NULL */

    tl_leakage leakage;
} tl_system;

typedef enum { TL_PERSISTENCE, TL_CLIMATOLOGY, TL_BASELINES } tl_baseline;

/* The models come first, and then the baselines. */
typedef struct {
    tl_system *items;
    int count, n_models;
} tl_systems;

/* The request's models, each with a name of its own and one member, and the first `baselines` baselines.
 * Those in files come first, unless --names gives them a place.
 */
tl_systems tl_systems_new(tl_ctx *ctx, const tl_verify_request *request, int baselines);
bool tl_systems_have_ensemble(const tl_systems *systems);

/* The baseline's place among the systems. */
static inline int tl_systems_baseline(const tl_systems *systems, tl_baseline baseline)
{
    return systems->n_models + (int)baseline;
}

/* Each model is compared with the first model, with the first checkpoint and with the baselines. */
static inline bool tl_systems_are_compared(const tl_systems *systems, int system, int against)
{
    const tl_system *other = &systems->items[against];
    bool is_reference =
        against == 0 || against >= systems->n_models || (!other->of_files && other->number == 0);
    return system < systems->n_models && against != system && is_reference;
}
