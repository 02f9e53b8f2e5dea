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

extern const tl_setting tl_setting_table[];
extern const size_t tl_setting_count;

/* Stores the value, or the default if that is NULL or null. `key` is for messages. */
void tl_setting_parse(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value,
                      void *holder);
/* A new reference, which tl_setting_parse reads back. */
json_t *tl_setting_json(const tl_setting *setting, const void *holder);
