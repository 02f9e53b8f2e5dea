#include "checkpoint/anemoi/kinds.h"

#include "base/lists.h"
#include "base/text.h"

bool tl_import_is_kind(const tl_kind *kind, const char *class)
{
    return (kind->anemoi_class && tl_equal(tl_last_part(kind->anemoi_class), class)) ||
           (kind->anemoi_aliases && tl_among(class, kind->anemoi_aliases));
}

const void *tl_import_kind(const tl_kind_table *table, const char *class)
{
    for (size_t i = 0; i < table->count; i++)
        if (tl_import_is_kind(table->rows[i], class))
            return table->rows[i];
    return NULL;
}

const char *tl_import_add_classes(tl_ctx *ctx, const char *list, const tl_kind *kind)
{
    if (kind->anemoi_class)
        list = tl_rule_add_word(ctx, list, tl_last_part(kind->anemoi_class));
    return kind->anemoi_aliases ? tl_rule_add_word(ctx, list, kind->anemoi_aliases) : list;
}

const tl_rule *tl_import_argument_rules(tl_ctx *ctx, const char *arguments, const tl_rule *more)
{
    tl_words words = tl_split(ctx, arguments, " ");
    size_t n_more = 0;
    while (more && more[n_more].keys)
        n_more++;

    tl_rule *rules = TL_NEW(ctx, tl_rule, words.count + n_more + 1);
    for (size_t i = 0; i < words.count; i++) {
        const char *word = words.items[i], *equals = strchr(word, '=');
        rules[i].keys = tl_format(ctx, "%.*s", (int)strcspn(word, "="), word);
        rules[i].values = equals ? equals + 1 : NULL;
    }
    for (size_t i = 0; i < n_more; i++)
        rules[words.count + i] = more[i];
    return rules;
}
