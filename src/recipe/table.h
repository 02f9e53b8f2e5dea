/* table.h: every setting, for recipe.c and value.c. */
#pragma once
#include "recipe/recipe.h"

typedef enum {
    TL_INT,
    TL_REAL,
    TL_BOOL,
    TL_TEXT,
    TL_PATH,
    TL_CHOICE,
    TL_BOOL_OR_CHOICE, /* a choice whose first two are false and true, in any of their spellings */
    TL_NAMES,
    TL_DURATION,
    TL_BYTES,
    TL_PERIOD,
    TL_REAL_MAP,
    TL_TEXT_MAP
} tl_setting_kind;

typedef struct {
    const char *key; /* "*" stands for a domain's name, or for a key of a map */
    size_t offset;   /* in the holder: a tl_domain_recipe for a domain's key, else the tl_recipe */
    tl_setting_kind kind;
    unsigned properties;
    const char
        *initial; /* as a user would type it; NULL for unset. Of a choice: all of them, the default first */
    double low, high;
    const char *help;
} tl_setting;

typedef struct {
    const tl_setting *first, *end;
} tl_setting_range;

/* All settings. Those of the model and of the losses are made from the tables in src/model. */
tl_setting_range tl_setting_table(void);
/* What the recipe has for an option with a key. One that counts per channel is still the multiple. */
tl_model_value tl_setting_model_value(const tl_recipe *recipe, const tl_model_option *option);
/* 0 for a loss that has no parameter. */
double tl_setting_loss_parameter(const tl_recipe *recipe, const tl_loss_kind *loss);

/* Stores the value, or the default if that is NULL or null. `key` is for messages. */
void tl_setting_parse(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value,
                      void *holder);
/* A new reference, which tl_setting_parse reads back. */
json_t *tl_setting_json(const tl_setting *setting, const void *holder);
