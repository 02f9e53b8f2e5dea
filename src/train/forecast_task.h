/* forecast_task.h: how forecast models on graphs are trained, whether deterministic or ensembles. */
#pragma once
#include "train/task.h"

extern const tl_task tl_forecast_task;
