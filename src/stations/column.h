/* column.h: from the numbers in a column of reports to the values of a variable. */
#pragma once
#include "base/date.h"
#include "stations/heading.h"

typedef struct {
    const tl_variable *variable;
    const tl_station_parameter *parameter; /* or NULL */
    int64_t period;                        /* seconds; 0 for an instant, and while it is unknown */
    tl_conversion conversion;              /* to the parameter's units, or without one to the variable's */
    tl_conversion to_variable;             /* from those units on */
    bool is_empty;
    bool has_guessed_units; /* they are not stated, and others could give such values too */
} tl_report_column;

/* A column's numbers are numbers[0], numbers[stride] and so on. */
typedef struct {
    const float *numbers;
    size_t count, stride;
} tl_column_numbers;

/* Fails if the units are neither stated nor evident, or if most of the values are impossible in them. */
tl_report_column tl_report_column_new(tl_ctx *ctx, const tl_heading *heading, tl_column_numbers numbers);
/* NaN for a missing value, and infinity for an impossible one. */
double tl_report_column_value(const tl_report_column *column, float number);
