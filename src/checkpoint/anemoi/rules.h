/* rules.h: the allow-lists of the importer are tables of rules. What no rule allows is refused by name.
 * A refusal is listed as an obstacle and sets no error, so that one import finds them all. */
#pragma once
#include "checkpoint/anemoi/import.h"

/* What a setting can change, and so what a refusal stops. */
typedef enum {
    TL_AS_PARENT,
    TL_BEARS_ON_FORECASTS, /* the file does not open */
    TL_BEARS_ON_TRAINING,  /* the description gets "cannot_train" */
    TL_BEARS_ON_NEW_GRAPHS /* the description gets "cannot_rebuild" */
} tl_bearing;

/* Any value: the importer reads it, the tensors show it, or it cannot change a number. */
#define TL_ANY .values = NULL
/* Only false or zero. */
#define TL_OFF .values = ""
#define TL_ONLY(list) .values = (list)

typedef struct tl_rule tl_rule;

/* Makes the rule for a value, where that depends on the tables of kinds or on the value's class. */
typedef tl_rule tl_rule_maker(tl_ctx *ctx, const char *key, const json_t *value);

/* A table ends with an empty rule. Null, [] and {} pass under every key. */
struct tl_rule {
    const char *keys;     /* shell patterns, parted by spaces */
    const char *values;   /* classes, words, numbers or compact JSON, parted by spaces */
    const tl_rule *inner; /* for the keys of the value, or of each of its items */
    tl_bearing bearing;
    tl_rule_maker *make; /* if not NULL, it gives `values` and `inner` */
};

/* Appends to a list that spaces part. */
const char *tl_rule_add_word(tl_ctx *ctx, const char *list, const char *word);
/* The value as a rule lists it. A block stands for its class. Only the classes of Anemoi and torch lose their
 * module, since another package's class of the same name may do anything. */
const char *tl_rule_spelling(tl_ctx *ctx, const json_t *value);

/* Whether the word fits one of the shell patterns, which spaces part. */
bool tl_rule_matches(const char *word, const char *patterns);
/* Whether the value is absent, null, [] or {}. */
bool tl_rule_is_empty(const json_t *value);
/* Whether it is that, false or zero. */
bool tl_rule_is_off(const json_t *value);

/* The first rule that has the key, or NULL. */
const tl_rule *tl_rule_for(const tl_rule *rules, const char *key);
/* Checks the value at a dotted path against one rule. */
void tl_rule_check(tl_ctx *ctx, const tl_import *import, const char *path, const json_t *value,
                   const tl_rule *rule, tl_bearing bearing);
/* Checks the keys of a block, which may stand under "datasets.<name>". `where` is its dotted path. */
void tl_rules_check(tl_ctx *ctx, const tl_import *import, const char *where, const json_t *block,
                    const tl_rule *rules, tl_bearing bearing);
/* Refuses the value at a path, which tlkit knows and cannot reproduce. `instead` ends "use a model with". */
void tl_rule_refuse_value(tl_ctx *ctx, const tl_import *import, tl_bearing bearing, const char *path,
                          const json_t *value, const char *instead);
/* Refuses a key that tlkit does not know. */
void tl_rule_refuse_key(tl_ctx *ctx, const tl_import *import, tl_bearing bearing, const char *path);
