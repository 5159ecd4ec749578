/* Compares what a program printed with its expected answer. */
#ifndef PROGRAM_ANSWER_H
#define PROGRAM_ANSWER_H

#include <stdbool.h>
#include <stdio.h>

enum { ANSWER_FAULT_BYTES = 2048 };

/* Both streams hold a JSON object a line. Floats must be within their dtype's tolerance, and all else equal;
 * of a failure, only the line is compared. Says in `fault` what differs. */
bool answer_matches(FILE *printed, FILE *expected, char *fault);

#endif
