/* table.h: every setting, with its type, its default and its help. */
#pragma once
#include "base/text.h"
#include "recipe/settings.h"

typedef enum {
    TL_INT,
    TL_REAL,
    TL_BOOL,
    TL_TEXT,
    TL_PATH,
    TL_DATASET, /* a path, or a definition (datasets.h), which a recipe holds as its text */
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
    size_t offset;   /* in the holder: a tl_domain_recipe for a domain's key, else the tl_recipe; or their
                        extensions */
    tl_setting_kind kind;
    unsigned properties;
    /* As a user would type it; NULL for unset. Of a choice: all of them, with spaces between, and the default
     * first. */
    const char *initial;
    double low, high; /* of a number. A negative `low` stands for 0, and admits "auto" though that is not the
                         default */
    const char *help; /* it stands alone, since --help may show it without its neighbours */
} tl_setting;

#define TL_RANGE(least, most) .low = (least), .high = (most)

typedef struct {
    const tl_setting *first, *end;
} tl_setting_range;

/* A further kind of model than those on graphs, with the settings that only it has. */
typedef struct {
    const char *singular, *plural; /* for messages; the singular has its article */
    const char *const
        *groups; /* a key that starts with one of these makes a recipe this kind's; ends with NULL */
    /* Each has the property TL_OF_EXTENSION, and an offset in the `extension` of the recipe or of the domain.
     */
    tl_setting_range settings;
    size_t recipe_size, domain_size; /* of those two */
} tl_recipe_extension;

/* The folder of that kind of model defines it, so that none above has to know of it. */
extern const tl_recipe_extension tl_extension;

/* All settings, the extension's too. Those of the model and of the losses are made from the tables in
 * src/model. */
tl_setting_range tl_setting_table(void);
/* What the recipe has for an option with a key. One that counts per channel is still the multiple. */
tl_model_value tl_setting_model_value(const tl_recipe *recipe, const tl_model_option *option);
/* The factor of a level in the loss: by default, and on the weight that loss.weights gives a parameter. A
 * level below 0 is none. */
double tl_setting_level_weight(int level);
/* 0 for a loss that has no parameter. */
double tl_setting_loss_parameter(const tl_loss_recipe *recipe, const tl_loss_kind *loss);

static inline bool tl_setting_is_of_domain(const tl_setting *setting)
{
    return tl_after(setting->key, "domains.") != NULL;
}

static inline bool tl_setting_is_map(const tl_setting *setting)
{
    return setting->kind == TL_REAL_MAP || setting->kind == TL_TEXT_MAP;
}
