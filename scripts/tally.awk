# SPDX-License-Identifier: GPL-2.0
#
# Counts the results in run_kselftest.sh's output. A skip is a failure, and so
# is a script of `expected` that did not run, or did not finish its plan.
# A failure comes with the start of the reasons that lib.sh printed for it.

function fail(what) {
	failures[++failed] = what substr(reasons, 1, 400)
	reasons = ""
}

/^# selftests: rdma_cm_rs: / { script = $4; plan = seen = bad = 0; reasons = ""; progress[script] = " in its set-up"; next }
/^# # ([^ ]+:[0-9]+|clean-up failed): / { reasons = reasons "; " substr($0, 5) }
/^# 1\.\.[0-9]+/ { plan = substr($2, 4) + 0; progress[script] = " in its first test" }
/^# (not )?ok [0-9]+ / { progress[script] = " after \"" substr($0, 3) "\"" }
/^# ok [0-9]+ / && !/# (SKIP|XFAIL|TODO)/ { seen++; passed++; reasons = ""; next }
/^# (not )?ok [0-9]+ / { seen++; bad++; fail(script ": " substr($0, 3)) }
/^(not )?ok [0-9]+ selftests: / {
	ended[script] = 1
	if (plan == 0 || seen != plan)
		fail(script ": ran " seen " of " plan " planned tests")
	else if (!bad && ($1 == "not" || /# (SKIP|XFAIL)/))
		fail($0)
}
/^Bail out!/ { fail($0) }

END {
	if (!split(expected, scripts))
		fail("no test applies to this kernel")
	for (i = 1; i in scripts; i++)
		if (!(scripts[i] in ended))
			fail(scripts[i] (scripts[i] in progress ? ": stopped" progress[scripts[i]] : ": did not start"))
	for (i = 1; i <= failed; i++)
		print "FAILED " failures[i]
	printf "%d passed, %d failed\n", passed, failed
	exit failed > 0
}
