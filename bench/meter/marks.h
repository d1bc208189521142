/* SPDX-License-Identifier: GPL-2.0 */
#ifndef BENCH_MARKS_H
#define BENCH_MARKS_H

/* The guest sets a mode with a NOP whose displacement is this plus the mode. */
#define METER_MARK 0x52534d00

enum meter_mode { METER_OFF, METER_COUNT, METER_PROFILE };

#endif /* BENCH_MARKS_H */
