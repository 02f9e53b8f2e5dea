/* print.h: the result of tl_plan_report, for people. */
#pragma once
#include "base/json.h"

void tl_plan_print(FILE *out, const json_t *report);
