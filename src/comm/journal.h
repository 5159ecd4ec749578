/* The collective calls that a rank has made: a running hash of all, which travels with its data, and the last
 * few in full, for messages. */
#ifndef COMM_JOURNAL_H
#define COMM_JOURNAL_H

#include "placement/spec.h"

enum { JOURNAL_CALLS = 128, JOURNAL_OPERANDS = 3 };

struct journal_operand {
    struct spec *spec;     /* a reference; NULL for a scalar */
    mten_scalar_kind kind; /* of a scalar */
    int64_t bits;          /* a tensor's id, or a scalar's value */
};

struct journal_entry {
    uint64_t hash;    /* of this call and all before it */
    const char *name; /* lasts as long as the context */
    bool adds_underscore;
    int operand_count;
    struct spec *result; /* a reference to the first, or NULL */
    struct journal_operand operands[JOURNAL_OPERANDS];
};

/* Start from zero. Calls are numbered from 1. */
struct journal {
    int64_t count;
    struct journal_entry entries[JOURNAL_CALLS];
};

/* Each argument maps one to one, so two sequences that differ in one word never have the same hash. */
static inline uint64_t journal_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static inline uint64_t journal_hash_at(const struct journal *journal, int64_t call) {
    return journal->entries[(uint64_t)call % JOURNAL_CALLS].hash;
}

uint64_t journal_mix_name(uint64_t hash, const char *name);

/* Enters a call, which the caller completes with the functions below before any traffic. */
struct journal_entry *journal_begin(struct journal *journal, const char *name, bool adds_underscore);

static inline void journal_add_word(struct journal_entry *entry, uint64_t word) {
    entry->hash = journal_mix(entry->hash, word);
}

static inline void journal_add_tensor(struct journal_entry *entry, int64_t id, struct spec *spec) {
    journal_add_word(entry, spec->signature + (uint64_t)id);
    if (entry->operand_count < JOURNAL_OPERANDS)
        entry->operands[entry->operand_count] = (struct journal_operand){spec_retain(spec), 0, id};
    entry->operand_count++;
}

static inline void journal_add_result(struct journal_entry *entry, struct spec *spec) {
    journal_add_word(entry, spec->signature);
    if (!entry->result) entry->result = spec_retain(spec);
}

void journal_add_scalar(struct journal_entry *entry, mten_scalar scalar);

/* Writes "add(#3 f32[4] S(0), 2) -> f32[4] S(0)" for one of the last JOURNAL_CALLS calls. */
void journal_write_call(const struct journal *journal, int64_t call, struct text *text);

/* Releases the specs. The hashes and names stay. */
void journal_drop_specs(struct journal *journal);

#endif
