/* table.h: forecasts at places, and the formats in which they are written. */
#pragma once
#include "forecast/writers/writer.h"
#include "stations/observed.h"

typedef struct {
    /* Its variables are those that are written, and its sites those that the model covers. */
    tl_forecast_form form;
    const float *ground; /* [site]: the height of the model's ground in metres, or NaN */
    const int *chosen;   /* [variable of the form]: its index among those of `observed` */
    float *values;       /* [lead, member, variable, site], from the form's start */

    /* The file of the places may have reports too. */
    tl_observed observed;
    const int32_t *reported_site; /* [site]: its index among the sites of the reports */
} tl_place_table;

static inline int tl_place_table_members(const tl_place_table *table)
{
    return TL_MAX(table->form.members, 1);
}

/* [site]. Leads count from 1 on. */
static inline float *tl_place_table_values(const tl_place_table *table, int lead, int member, int variable)
{
    size_t row = (size_t)(lead - 1) * (size_t)tl_place_table_members(table) + (size_t)member;
    row = row * (size_t)table->form.variables->count + (size_t)variable;
    return table->values + row * table->form.sites->count;
}

/* A file that is being written. It has one variable of the table or, if its format takes several, all. */
typedef struct {
    const tl_place_table *table;
    const char *path;
    int variable;
    tl_draft *draft;
    void *state; /* the format's own */
} tl_place_file;

typedef struct {
    const char *endings;
    bool has_one_variable, has_one_start, has_reports;
    /* What takes the place of {variable} in a path; or NULL for the variable's name. */
    const char *(*name_of)(const tl_place_table *table, int variable);
    /* How the format's files start. NULL if they are known as other forecasts are. */
    const char *head;

    void (*begin)(tl_ctx *ctx, tl_place_file *file);
    /* Adds the table's values, for each start in turn. */
    void (*add)(tl_ctx *ctx, tl_place_file *file);
    /* After it, the draft is whole, but not published yet. Any of the three may be NULL. */
    void (*end)(tl_ctx *ctx, tl_place_file *file);
} tl_place_format;

extern const tl_place_format tl_place_csv, tl_place_verif, tl_place_harp;
