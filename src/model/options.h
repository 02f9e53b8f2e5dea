/* options.h: the one table of a model's options. Recipes and their help, the check against a base, the
 * description in a checkpoint, import and export all read it. docs/extending.md shows how to add a row. */
#pragma once
#include "model/config.h"

enum { TL_MAX_MODEL_OPTIONS = 48 };

/* The comments give the type of the member of tl_model_config. */
typedef enum {
    TL_OPTION_COUNT,       /* int */
    TL_OPTION_NUMBER,      /* double */
    TL_OPTION_DURATION,    /* int64_t, in seconds */
    TL_OPTION_SWITCH,      /* bool */
    TL_OPTION_KIND,        /* a pointer to a row of `kinds` */
    TL_OPTION_KIND_OR_OFF, /* the same, or NULL; "true" stands for the table's first row */
} tl_model_option_type;

typedef struct {
    const char *field; /* its dotted path in a description; below the set's name if it has `sets` */
    tl_model_option_type type;
    unsigned sets;         /* the bits of the tl_sets that each have a value; 0 if the model has just one */
    size_t offset, stride; /* of the member in tl_model_config, and from one set's member to the next */
    double low, high;
    const tl_kind_table *kinds;
    /* Whether it means anything for this model; NULL if it always does. It may read the rows above it. */
    bool (*applies)(const tl_model_config *config, tl_set set);
    /* Otherwise a description leaves it out while it is unset: zero, off, or the first row of `kinds`. */
    bool always_stored;
    bool per_channel; /* recipes and Anemoi give it as a multiple of the model's channels */

    struct {
        const char *key; /* NULL if only checkpoints set it */
        double initial;
        bool processor_only; /* otherwise the key sets all of `sets` */
        const char *help;
    } recipe;

    /* The keys are dotted paths in Anemoi's config, below the stage's block if the option has `sets`. */
    struct {
        const char *key;       /* of the release that export writes for; NULL if there is none */
        const char *older_key; /* of earlier releases; may be NULL */
        const char *twin_key;  /* another key that must have the same value; may be NULL */
        const char *on_key;    /* the switch of a TL_OPTION_KIND_OR_OFF */
        double absent;         /* the number that Anemoi takes if the key is missing or null */
        bool derived;          /* import works it out itself, mostly from the shapes of the tensors */
    } anemoi;
} tl_model_option;

extern const tl_model_option tl_model_options[];
extern const size_t tl_model_option_count;

/* One value of a model. `set` is TL_SETS for an option of the whole model. */
typedef struct {
    const tl_model_option *option;
    tl_set set;
} tl_model_slot;

typedef struct {
    const tl_model_slot *items;
    size_t count;
} tl_model_slots;

/* An option with `kinds` uses only the kind, and any other only the number. */
typedef struct {
    double number;
    const tl_kind *kind;
} tl_model_value;

/* Every value that a model has, in the order of the table. */
tl_model_slots tl_model_options_slots(tl_ctx *ctx);
/* Such as "processor.heads". */
const char *tl_model_slot_path(tl_ctx *ctx, tl_model_slot slot);
bool tl_model_slot_applies(const tl_model_config *config, tl_model_slot slot);
/* A model's stages may differ, and a recipe has one value for all. It is held against the first of the mesh,
 * the processor and the encoder to which it applies. */
bool tl_model_slot_stands_for_all(const tl_model_config *config, tl_model_slot slot);
bool tl_model_slot_is_set(const tl_model_config *config, tl_model_slot slot);
tl_model_value tl_model_slot_get(const tl_model_config *config, tl_model_slot slot);
/* A count or a duration that is no whole number in the range of int becomes -1, which is refused later. */
void tl_model_slot_put(tl_model_config *config, tl_model_slot slot, tl_model_value value);
/* What Anemoi's config has for a kind in this slot: its class with the module, or else its name. NULL if the
 * slot cannot have that kind. */
const char *tl_model_slot_anemoi_name(tl_model_slot slot, const tl_kind *kind);

/* A model with every option unset, and without variables. */
tl_model_config *tl_model_options_unset(tl_ctx *ctx);
/* Call this after changing options. It unsets those that do not apply, checks the others, and gives the
 * blocks what they take from the whole model. */
void tl_model_options_settle(tl_ctx *ctx, tl_model_config *config);
