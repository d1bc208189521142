// SPDX-License-Identifier: GPL-2.0
/*
 * Clients, one after another, that send the moment they are established and expect an echo.
 */

#include "cm_c.h"

struct tally tally;
bool stop_knocking;

/* Runs a client until it ends, or has been silent for so many jiffies. Every query ends. */
static int visit(const char *address, unsigned int echoes, unsigned int size, long patience)
{
	struct plan plan = { .order = "accept:0", .query_ms = 1000, .echoes = echoes, .size = size };
	unsigned int steps;
	struct end *end;
	int err;

	err = parse_address(address, &plan.dst);
	if (err)
		return err;
	end = end_connect(&plan);
	if (IS_ERR(end))
		return PTR_ERR(end);
	do {
		steps = READ_ONCE(end->steps);
	} while (!wait_for_completion_timeout(&end->ended, patience) &&
		 (READ_ONCE(end->resolving) || READ_ONCE(end->steps) != steps));
	end_free(end);
	return 0;
}

int echo_command(char **argv, struct seq_buf *reply)
{
	unsigned int count, answered = 0;
	int err = kstrtouint(argv[1], 0, &count);

	while (!err && answered < count) {
		tally = (struct tally){};
		err = visit(argv[0], 1, 64, 20 * HZ);
		if (tally.garbled || tally.echoes[0] + tally.echoes[1] != 1)
			break;
		answered++;
	}
	seq_buf_printf(reply, "%u\n", answered);
	return err;
}

int knock_command(char **addresses, struct seq_buf *reply)
{
	char **next = addresses;
	int err = 0;

	while (!err && !READ_ONCE(stop_knocking) && !signal_pending(current)) {
		err = visit(*next, 4, MESSAGE_SIZE, 2 * HZ);
		if (!*++next)
			next = addresses;
		schedule_timeout_interruptible(HZ / 20);
	}
	seq_buf_printf(reply, "attempts=%u garbled=%u ", tally.attempts, tally.garbled);
	seq_buf_printf(reply, "rxe_rejects=%u siw_rejects=%u ", tally.rejects[0], tally.rejects[1]);
	seq_buf_printf(reply, "rxe_echoes=%u siw_echoes=%u\n", tally.echoes[0], tally.echoes[1]);
	return err;
}
