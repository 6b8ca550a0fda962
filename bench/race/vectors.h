/* The new input that each call gets, and the checks of what the call did. */

#pragma once

#include "calls.h"
#include "moves.h"

/* The inputs repeat after this many elements. It is prime, so that a misplaced piece is noticed. */
enum { PERIOD = 509 };

/* Where in the period the latest input starts. It moves with each call, so that an old result is noticed. */
static int period_start;
/* This rank's input, its result of a reduction, and the input of rank 0. */
static union element inputs[2 * PERIOD], results[2 * PERIOD], units[2 * PERIOD];

/* Writes two periods of `factor` times the input of rank 0, so that one period can be read from any start. The
 * elements are whole numbers, whose sum is the same in any order. */
static void write_periods(union element *periods, int is_integer, long factor) {
    for (int i = 0; i < 2 * PERIOD; i++) {
        long value = (1 + i % PERIOD) * factor;
        periods[i] = is_integer ? (union element){.integer = value} : (union element){.real = (double)value};
    }
}

static void write_input(struct contestant *c, const struct call *call) {
    /* An untimed step that is longer on one rank only makes the others wait at the barrier. */
    static struct call periods_for = {.collective = -1};
    if (call->collective != periods_for.collective || call->is_integer != periods_for.is_integer ||
        call->is_max != periods_for.is_max) {
        long terms = operands(call);
        write_periods(inputs, call->is_integer, rank + 1);
        if (is_move()) write_periods(units, 0, 1);
        else write_periods(results, call->is_integer, call->is_max ? terms : terms * (terms + 1) / 2);
        periods_for = *call;
    }
    period_start = (period_start + 1) % PERIOD;
    for (int at = 0; at < call->inputs; at += PERIOD)
        memcpy(c->input + at, inputs + period_start, sizeof(double) * least(PERIOD, call->inputs - at));
}

static void check_reduction(struct contestant *c, const struct call *call) {
    const union element *expected = results + (period_start + call->first) % PERIOD;
    for (int at = 0; at < call->count && operands(call) > 0; at += PERIOD)
        if (memcmp(c->output + at, expected, sizeof(double) * least(PERIOD, call->count - at)) != 0)
            fail(c->label, "the result is wrong");
}

static void check_move(struct contestant *c, const struct call *call) {
    for (int block = 0; block < output_blocks(); block++) {
        struct origin origin = origin_of(block, call);
        const union element *unit = units + (period_start + origin.first) % PERIOD;
        const double *out = c->output + (size_t)block * call->count;
        long wrong = 0;
        for (int at = 0; at < call->count; at += PERIOD)
            for (int i = 0, end = least(PERIOD, call->count - at); i < end; i++)
                wrong += out[at + i] != unit[i].real * (origin.source + 1);
        if (wrong > 0) fail(c->label, "the result is wrong");
    }
}

/* All ranks read the same clock. `left` is when this rank left the barrier. */
static void check_barrier(struct contestant *c, double left) {
    for (int other = 0; other < ranks; other++)
        if (left < arrivals[other].entered) fail(c->label, "a rank left the barrier before another had entered it");
}
