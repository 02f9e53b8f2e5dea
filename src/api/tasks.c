#include "api/tasks.h"

#include "nowcast/training/task.h"
#include "train/forecast_task.h"

const tl_task *const tl_tasks[] = {&tl_forecast_task, &tl_nowcast_task, NULL};
