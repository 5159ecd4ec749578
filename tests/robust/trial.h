/* Makes one call many times: first with good arguments, and then with each bad value of each argument. */
#ifndef ROBUST_TRIAL_H
#define ROBUST_TRIAL_H

#include "support/harness.h"

/* A second context, whose handles are bad arguments for the first. */
extern mten_context *stranger;

/* Gives a variable its good value, and then its bad ones. A call takes part if its text names the variable.
 * A NULL handle stands for an earlier failure; every other bad value must bring a message of its own. */
#define VALUES(variable, ...) DECLARE_(false, variable, __VA_ARGS__)
#define HANDLES(variable, ...) DECLARE_(true, variable, __VA_ARGS__)
#define DECLARE_(handle, variable, ...)                                                                      \
    trial_declare(#variable, (void *)&(variable), sizeof(__typeof__(variable)), handle,                      \
                  (const void *)(__typeof__(variable)[]){__VA_ARGS__},                                       \
                  sizeof((__typeof__(variable)[]){__VA_ARGS__}))
void trial_declare(const char *name, void *variable, size_t bytes, bool handle, const void *values,
                   size_t all_bytes);
/* Forgets the values, and fails the test if any trial went wrong. */
void trial_forget(void);

/* `good` must hold for the good arguments alone. A call that only ASKS leaves no message. */
#define CALL(good) TRIALS_("", true, #good, good)
#define CALL_AS(name, good) TRIALS_(name, true, #good, good)
#define ASKS(good) TRIALS_("", false, #good, good)
#define TRIALS_(name, tells, text, good)                                                                     \
    for (trial_begin(name, tells, text); trial_judge(good);)                                                 \
    (void)0
void trial_begin(const char *name, bool tells, const char *text);
/* Returns whether the arguments are set for another trial. */
bool trial_judge(bool succeeded);

/* Whether the text of any call so far has this word. */
bool trial_has_called(const char *function);

#endif
