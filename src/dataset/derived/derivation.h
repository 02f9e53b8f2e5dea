/* derivation.h: how a variable that a dataset lacks follows from its fields, by a formula or as a sum. */
#pragma once
#include "dataset/dataset.h"
#include "dataset/derived/formulas.h"

enum { TL_MAX_SOURCES = 16 };

typedef struct {
    int field; /* its index in the dataset; -1 for a constant, which is the conversion's offset */
    tl_conversion conversion; /* from the stored values to those that the formula takes */
} tl_derivation_source;

typedef struct {
    tl_field field; /* the result, without statistics */
    tl_derivation_source sources[TL_MAX_SOURCES];
    size_t n_sources;
    const tl_variable_formula *formula; /* NULL for the sum of the sources */
    tl_saturation saturation;
} tl_derivation;

/* NULL if the dataset has a field of this very name, or lacks what the variable follows from. It fails if the
 * sources have the wrong units, or are sums over different periods. The units of a source that states none
 * are told from its statistics. */
const tl_derivation *tl_derivation_find(tl_ctx *ctx, const tl_dataset *dataset, const char *name);
/* The names that an entry of a list of variables could be derived as: the entry itself or else, for a
 * parameter such as q, its levels. The list may be empty. */
json_t *tl_derivation_names(tl_ctx *ctx, const tl_dataset *dataset, const char *entry);
/* Says what the variable could be derived from, as in "10si and 10wdir". NULL if nothing gives it. */
const char *tl_derivation_needs(tl_ctx *ctx, const char *name);

/* sources[s]: [count], the stored values of that source; NULL for a constant. values: [count]. */
void tl_derivation_compute(const tl_derivation *derivation, const float *const *sources, size_t count,
                           float *values);
