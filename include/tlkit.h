/* tlkit.h: tlkit's public API, for C and C++. The manual's library.md has examples.
 *
 * Errors. A call that can fail returns a tlkit_status, and tlkit_error_message then says why. A wrong
 * argument, NULL included, gives TLKIT_INVALID, and the handle stays usable. A call that returns a pointer
 * returns NULL instead.
 *
 * Ownership. Each handle is closed by its own tlkit_*_close, which accepts NULL. No handle depends on
 * another, so they may be closed in any order. Whatever a handle returns (structs, strings and arrays) is
 * read-only, and is valid until that handle is closed. The library keeps no pointer of the caller's after a
 * call returns, except the `log` of a forecast.
 *
 * Threads. One thread at a time may use a handle, and different handles may be used at once. A process trains
 * one run at a time.
 *
 * Shapes and units. Arrays are contiguous, and their last index runs fastest. `count` is always the number of
 * floats in the array, and must be exact. Values are in physical units, and NaN means missing. Times are
 * seconds since 1970-01-01 00:00 UTC, and durations are seconds. Places are degrees north, and east from 0 to
 * 360.
 *
 * Later versions add members only at the end of a struct. So do not allocate the structs that the library
 * returns. Zero an options struct, set its `size` to its sizeof, and then set what you need.
 *
 * The library prints only to a `log` that it is given, and installs signal handlers only if asked. It ends
 * the process in just two cases: when malloc fails, and when ecCodes fails an assertion on a damaged GRIB
 * file. */
#ifndef TLKIT_H
#define TLKIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors, versions and times ---- */

/* The same numbers as the commands' exit status. */
typedef enum {
    TLKIT_OK = 0,
    TLKIT_FAILED = 1, /* because of a file, the data, the device or the model */
    TLKIT_INVALID = 2 /* because of an argument or a setting */
} tlkit_status;

/* One line on this thread's latest failure, or "" if it has had none. It is valid until the next failure. */
const char *tlkit_error_message(void);

/* The version of the library that is loaded, such as "0.1.0". */
const char *tlkit_version(void);

/* Reads a date as the commands do, such as "2024-03-01T06". A day, month or year gives its first second. */
tlkit_status tlkit_time_parse(const char *text, int64_t *time);

/* ---- Points and variables ---- */

typedef struct {
    size_t count;
    const double *latitudes, *longitudes; /* [point] */
    size_t n_regional;                    /* so many of a model's points, the first, are its region's */
    size_t rows, columns;                 /* of a dataset on a two-dimensional grid; otherwise 0 */
    /* [point] of a limited-area model: true where it forecasts, and false at its boundary. Otherwise NULL. */
    const bool *output_mask;
} tlkit_points;

typedef enum {
    TLKIT_NO_ROLE = 0,    /* a dataset's variables have no role */
    TLKIT_FORCING = 1,    /* the model reads it, and does not forecast it */
    TLKIT_PROGNOSTIC = 2, /* the model reads it and forecasts it */
    TLKIT_DIAGNOSTIC = 3  /* the model forecasts it, and does not read it */
} tlkit_role;

typedef struct {
    const char *name;  /* such as "2t" or "z_500" */
    const char *units; /* "" if the file does not state them */
    tlkit_role role;
    int64_t period;     /* that a sum, a mean or an extreme covers; 0 if there is none, or it is not stated */
    double mean, stdev; /* of the dataset, or of the data that the model was normalised by; NaN if unknown */
} tlkit_variable;

/* ---- Datasets ---- */

typedef struct tlkit_dataset tlkit_dataset;

typedef struct {
    const tlkit_points *points;
    size_t n_variables;
    const tlkit_variable *const *variables; /* [variable] */
    size_t n_dates;
    const int64_t *dates; /* [date], rising */
    const bool *missing;  /* [date]: the dataset has no values for it */
    size_t n_members;     /* 1 unless it is an ensemble */
} tlkit_dataset_info;

/* Opens an Anemoi dataset, or netCDF, Zarr or GRIB files (one, a folder or a pattern). Sets *dataset to NULL
 * if it fails. */
tlkit_status tlkit_dataset_open(const char *path, tlkit_dataset **dataset);
const tlkit_dataset_info *tlkit_dataset_get_info(const tlkit_dataset *dataset);
/* Fills values[variable][point] with one member's fields at that time, in the dataset's own units. */
tlkit_status tlkit_dataset_read(tlkit_dataset *dataset, int64_t time, size_t member, float *values,
                                size_t count);
void tlkit_dataset_close(tlkit_dataset *dataset);

/* ---- Checkpoints ---- */

typedef struct tlkit_checkpoint tlkit_checkpoint;

typedef struct {
    const char *name; /* "" if the checkpoint gives it none */
    const tlkit_points *points;
} tlkit_domain;

typedef struct {
    /* Forcings come first, then prognostic variables, then diagnostic ones. So input i is variables[i], and
     * output o is variables[n_forcings + o]. */
    size_t n_variables;
    const tlkit_variable *const *variables; /* [variable] */
    size_t n_forcings, n_inputs, n_outputs;
    int64_t timestep;   /* from one state to the next */
    size_t input_times; /* how many states a step starts from */
    bool is_ensemble;   /* it draws noise, so that members differ from the same inputs */
    size_t n_domains;
    const tlkit_domain *const *domains; /* [domain]; a forecast has just one */
    const char *run_id;                 /* of the run that trained it; "" if unknown */
    int64_t training_step;
} tlkit_model_info;

/* Opens a forecast model: a checkpoint of tlkit's or Anemoi's, or a run's folder. Sets *checkpoint to NULL if
 * it fails. */
tlkit_status tlkit_checkpoint_open(const char *path, tlkit_checkpoint **checkpoint);
const tlkit_model_info *tlkit_checkpoint_get_info(const tlkit_checkpoint *checkpoint);
void tlkit_checkpoint_close(tlkit_checkpoint *checkpoint);

/* ---- Training ---- */

typedef struct tlkit_run tlkit_run;

typedef enum {
    TLKIT_FROM_SCRATCH = 0, /* as tl-train */
    TLKIT_WARM_START = 1,   /* as tl-warmstart; `base` is a checkpoint or a run's folder */
    TLKIT_FORK = 2,         /* as tl-fork; `base` is a run's id */
    TLKIT_RESUME = 3        /* as tl-train --resume; `base` is a run's id or folder */
} tlkit_start;

typedef enum { TLKIT_AFTER_UPDATE = 0, TLKIT_AFTER_VALIDATION = 1 } tlkit_event;

/* It and its strings are valid only during the callback. */
typedef struct {
    tlkit_event event; /* later versions may add events */
    const char *run_id;
    const char *stage;      /* "" if the recipe has no stages */
    int64_t step, steps;    /* the updates that are done, and train.steps */
    double loss;            /* of the latest update's batch; NaN before the first */
    double learning_rate;   /* of that update; NaN before the first */
    double validation_loss; /* of the latest validation; NaN if there has been none */
} tlkit_progress;

/* Is called on the thread that called tlkit_train, and returns whether to go on. If it returns false, the run
 * saves and stops, and can be resumed exactly. It may call the library, except tlkit_train. It must not throw
 * or longjmp. */
typedef bool tlkit_progress_callback(const tlkit_progress *progress, void *payload);

typedef struct {
    size_t size; /* sizeof(tlkit_train_options) */
    tlkit_start start;
    const char *base;             /* NULL from scratch */
    const char *recipe;           /* a recipe file, or NULL */
    const char *const *overrides; /* "key=value", as on the command line; they win over the recipe */
    size_t n_overrides;
    const char *step; /* of a fork or a resume: a kept step's number or "best"; NULL for the default */
    const char
        *domain; /* of a warm start or a fork: keep only this one of the base's domains; NULL for all */
    const char *search; /* of a fork: a further folder in which to look for the run, or NULL */
    tlkit_progress_callback *on_progress; /* may be NULL */
    void *payload;                        /* for the callback */
    FILE *log;          /* receives what the commands print while they train; NULL for silence */
    bool catch_signals; /* from now on, SIGTERM, SIGUSR1, SIGHUP and SIGINT make a run save and stop */
} tlkit_train_options;

typedef struct {
    const char *id, *folder;
    const char *checkpoint; /* the last one */
    const char *weights;    /* the checkpoint to use: the last or, after early stopping, the best */
    int64_t step;
    bool finished;    /* false if the callback, a signal, the time limit or an error has stopped it */
    const char *json; /* all that the command prints with --json */
} tlkit_run_info;

/* Trains a forecast model or a nowcaster, through all stages of the recipe, and returns when it has ended.
 * *run describes the last run that was reached. It is NULL after a failure, unless that left a run to resume,
 * so close it whatever the status. */
tlkit_status tlkit_train(const tlkit_train_options *options, tlkit_run **run);
const tlkit_run_info *tlkit_run_get_info(const tlkit_run *run);
void tlkit_run_close(tlkit_run *run);

/* ---- Forecasts in memory ---- */

typedef struct tlkit_forecast tlkit_forecast;

typedef enum {
    TLKIT_DATASETS = 0,     /* the checkpoint's datasets, or those that the overrides name */
    TLKIT_ARRAY = 1,        /* the caller's array, which all members share; no dataset is opened */
    TLKIT_MEMBER_ARRAYS = 2 /* the caller's array for each member; no dataset is opened */
} tlkit_inputs;

typedef struct {
    size_t size;            /* sizeof(tlkit_forecast_options) */
    const char *checkpoint; /* as for tlkit_checkpoint_open */
    tlkit_inputs inputs;
    const char *recipe;           /* a recipe file, or NULL */
    const char *const *overrides; /* "key=value", such as "global=ifs.nc" or "device=cpu" */
    size_t n_overrides;
    const char *domain;        /* which of several domains; may be NULL if there is one */
    size_t members;            /* 0 counts as 1 */
    const char *perturbations; /* with datasets only: as tl-forecast's --perturbations, or NULL */
    FILE *log;            /* receives notes and warnings until the forecast is closed; NULL for silence */
    bool hold_forcings;   /* where a forcing that changes has no later values, keep its latest instead of
                             failing */
    const char *boundary; /* of a limited area: as tl-forecast's --boundary, or NULL */
} tlkit_forecast_options;

/* Loads the model onto its device, with memory for all members. That does not grow with steps or starts. Sets
 * *forecast to NULL if it fails. */
tlkit_status tlkit_forecast_open(const tlkit_forecast_options *options, tlkit_forecast **forecast);
/* Its one domain has the points of all arrays below, in their order. With datasets, that is the data's order,
 * and the data supplies units that the checkpoint does not state. */
const tlkit_model_info *tlkit_forecast_get_info(const tlkit_forecast *forecast);

/* Each of these two drops the forecast so far and begins a new one. `time` is that of the latest input. */

/* With TLKIT_DATASETS. The steps give the same numbers as tl-forecast. */
tlkit_status tlkit_forecast_start_from_datasets(tlkit_forecast *forecast, int64_t time);
/* With TLKIT_ARRAY, inputs[input time][input][point], oldest first. With TLKIT_MEMBER_ARRAYS, one such array
 * after another; they may differ only in the values of prognostic variables. A forcing that follows from
 * place and time, such as insolation, is computed if its whole field is NaN. */
tlkit_status tlkit_forecast_start_from_array(tlkit_forecast *forecast, int64_t time, const float *inputs,
                                             size_t count);

/* Gives a forecast from arrays forcings[forcing][point] at the time that it has reached, for its next step. A
 * field that is all NaN counts as not given. What is not given is computed if it follows from place and time,
 * and is otherwise kept if it has been constant. */
tlkit_status tlkit_forecast_set_forcings(tlkit_forecast *forecast, const float *forcings, size_t count);
/* Gives a limited-area forecast boundary[prognostic][point] at the time that it has reached, for its next
 * step, or one such array for each member. Only points outside the output mask are read. A forecast from
 * arrays needs it after every step, unless the option `boundary` is set. */
tlkit_status tlkit_forecast_set_boundary(tlkit_forecast *forecast, const float *boundary, size_t count);
/* Advances all members by one time step. If it fails for lack of forcings or a boundary, the forecast stays
 * as it was. */
tlkit_status tlkit_forecast_step(tlkit_forecast *forecast);
/* The time that the forecast has reached: its start, plus a time step for each step. */
tlkit_status tlkit_forecast_get_time(const tlkit_forecast *forecast, int64_t *time);
/* Fills outputs[output][point] with a member's values at that time. They are NaN outside an output mask.
 * There are none before the first step. It fails if the model has become unstable, so that a value is not
 * finite. */
tlkit_status tlkit_forecast_read(tlkit_forecast *forecast, size_t member, float *outputs, size_t count);
void tlkit_forecast_close(tlkit_forecast *forecast);

#ifdef __cplusplus
}
#endif
#endif
