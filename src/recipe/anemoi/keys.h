/* keys.h: what to write in place of a key of Anemoi's. docs/anemoi.md has the same rows, as a test checks. */
#pragma once
#include "recipe/anemoi/config.h"

typedef enum {
    TL_KEY_DIFFERS,  /* the hint says what to do */
    TL_KEY_SAME,     /* tlkit's key takes the same value */
    TL_KEY_CONVERTED /* the translation of a config gives tlkit's value */
} tl_anemoi_key_relation;

typedef struct {
    /* Shell patterns, parted by spaces, for keys without their "datasets.NAME". Each covers the keys within
     * it. */
    const char *theirs;
    const char *ours; /* the first is the answer, and others may follow; NULL if there is no such key */
    tl_anemoi_key_relation relation;
    const char *hint; /* may be NULL */
} tl_anemoi_key;

/* The first row that has a key counts. The table ends with an empty row. */
extern const tl_anemoi_key tl_anemoi_keys[];

/* Returns the message for a key that is Anemoi's, and otherwise NULL. `config` is the one that the key was
 * meant to override, or NULL. */
const char *tl_anemoi_key_answer(tl_ctx *ctx, const char *key, const json_t *value,
                                 const tl_anemoi_config *config);
