/* session.h: a forecast that stays in memory with all its members, and is stepped on demand, on one rank. */
#pragma once
#include "forecast/inference.h"

/* The data of a forecast from one start. States are [point, variable], normalised, on the host. */
typedef struct tl_session_data tl_session_data;
struct tl_session_data {
    int64_t start; /* the time of the latest input */
    bool *holes;   /* [point, output]: where there is no forecast; post-processors add to them */
    /* Sets the inputs of a state at lead 0 or before. Only tl_session_start calls it. */
    void (*read_inputs)(tl_ctx *ctx, tl_session_data *data, int member, int lead, float *state);
    /* Sets the forcings of a state at a later lead, which all members share. */
    void (*read_forcings)(tl_ctx *ctx, tl_session_data *data, int lead, float *state);
};

typedef struct tl_session tl_session;

/* In place of tl_inference_begin: places the job with room for a session, and loads its weights. */
void tl_session_prepare(tl_ctx *ctx, tl_inference *inference);
/* The data of the job's own datasets, as tl_inference_forecast reads it. NULL after an error. */
tl_session_data *tl_session_data_of_datasets(tl_ctx *ctx, const tl_inference *inference, int64_t start);

/* It has the job's workspace until the current scope closes. NULL after an error. */
tl_session *tl_session_start(tl_ctx *ctx, const tl_inference *inference, tl_session_data *data);
/* Advances all members. If the forcings or the boundary cannot be read, it fails and changes nothing. */
void tl_session_step(tl_ctx *ctx, tl_session *session);
/* Gives a limited area its boundary at the lead that it has reached, as tl_boundary_give takes it. */
void tl_session_set_boundary(tl_ctx *ctx, const tl_session *session, const float *fields, int members);
/* How many steps it has made. */
int tl_session_lead(const tl_session *session);
/* fields: [output, point] of the latest step, as tl_outputs_field gives them. */
void tl_session_read(tl_ctx *ctx, const tl_session *session, int member, float *fields);
