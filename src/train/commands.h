/* The calls of autograd, as rows like those of ops, so that hooks see them and programs can hold them. */
#ifndef TRAIN_COMMANDS_H
#define TRAIN_COMMANDS_H

#include "ops/op.h"

/* The row of that name, or NULL. */
const struct op *train_command_find(const char *name);

#endif
