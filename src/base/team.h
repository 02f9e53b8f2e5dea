/* team.h: how many threads take part in a loop. A loop ends only when all of its threads have, so one that
 * waits for a core holds up the others. The team therefore shrinks while the cores are shared, and tries its
 * full size again after longer and longer pauses. */
#pragma once

/* A zeroed team is whole. */
typedef struct {
    int resting; /* threads that are left out */
    int pause;   /* the periods that the latest rest was to last; 0 once the whole team has had its cores */
    int until_back; /* the periods that are left of it */
} tl_team;

/* Of `threads`, at least one works. */
int tl_team_size(const tl_team *team, int threads);
/* Ends a period in which, on average, `waiting` of the working threads were ready to run and had no core. */
void tl_team_review(tl_team *team, int threads, double waiting);
/* The seconds that the calling thread has ever waited for a core, or 0 if the kernel does not count them. */
double tl_waited_for_a_core(void);
