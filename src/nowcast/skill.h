/* skill.h: the sums of one frame's errors, and the scores that follow from any sum of those. */
#pragma once
#include "base/lists.h"

typedef struct {
    int rows, columns, members;
    const float *values; /* of the first member */
    size_t stride;       /* from one member to the next */
    const float *mean;
    const float *truth; /* NaN where a pixel does not count; elsewhere the others are finite */
} tl_frame_case;

size_t tl_skill_sums(const tl_named *thresholds);
/* Needs no context, so that threads can share out the frames. */
void tl_skill_add(const tl_frame_case *c, const tl_named *thresholds, double *sums);

typedef struct {
    const char *key;
    int kind, scale;
    bool of_mean, of_events;
} tl_skill;

enum { TL_SKILLS = 21 };
extern const tl_skill tl_skills[TL_SKILLS];

/* A score of events is the mean over `count` thresholds from the `first` on. NaN if it is undefined. */
double tl_skill_of(const tl_skill *skill, const double *sums, int first, int count);
/* The share of the truth's pixels that reach it. */
double tl_skill_frequency(const double *sums, int threshold);
