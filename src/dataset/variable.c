#include "dataset/variable.h"

#include "base/text.h"

int tl_variables_find(const tl_variables *variables, const char *name)
{
    for (int v = 0; v < variables->count; v++)
        if (tl_equal(variables->items[v].name, name))
            return v;
    return -1;
}

void tl_variables_fill_by_copy(const tl_variables *variables, int v, float *state, const int32_t *rows,
                               size_t count)
{
    const tl_variable *variable = &variables->items[v];
    int from = tl_variables_find(variables, variable->fill_from);
    for (size_t i = 0; i < count; i++) {
        float *row = state + (rows ? (size_t)rows[i] : i) * (size_t)variables->count;
        if (isnan(row[v]))
            row[v] = variable->fill + variable->fill_scale * row[from];
    }
}
