/* options.h: what the caller gives to a training job, however it starts. */
#pragma once
#include "base/json.h"
#include "train/progress.h"

typedef struct {
    const json_t *settings;            /* as from tl_command_line_settings */
    const char *domain;                /* the only one of the base's domains to keep, or NULL */
    const char *command;               /* recorded with a new run, so it must hold no secret; not NULL */
    bool catches_signals;              /* whether to install the handlers of train/stop.h, which then stay */
    tl_progress_callback *on_progress; /* may be NULL */
    void *payload;                     /* for on_progress */
} tl_train_options;
