# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# What every test script sources. A script does its shared set-up, registers
# tests with `t` and ends with `run_tests`. Set-up and tests run under `set -e`.
# Processes are dear on the sanitizer kernel, so this file prefers builtins.

set -eEu -o pipefail

SELFTESTS=${BASH_SOURCE[0]%lib.sh}
[[ $SELFTESTS == /* ]] || SELFTESTS=$PWD/$SELFTESTS
PATH+=:$SELFTESTS
DEBUGFS=/sys/kernel/debug

# shellcheck source=selftests/lib/siw.sh
. "$SELFTESTS/lib/siw.sh"

_names=() _commands=() _deferred=() _serial=0

# t SENTENCE COMMAND...: registers a test.
t() {
	_names+=("$1")
	shift
	_commands+=("${*@Q}")
}

# defer COMMAND...: runs COMMAND when the test ends, or the script if outside a
# test; last in, first out. If it fails, so does the test.
defer() {
	_deferred+=("${*@Q}")
}

_finish() {
	local _status=$? _i

	trap - ERR EXIT
	set +e
	for ((_i = ${#_deferred[@]} - 1; _i >= 0; _i--)); do
		eval "${_deferred[_i]}" && continue
		echo "# clean-up failed: ${_deferred[_i]}" >&2
		_status=1
	done
	exit "$_status"
}

_report() {
	echo "# ${BASH_SOURCE[1]##*/}:${BASH_LINENO[0]}: status $1 from: $BASH_COMMAND" >&2
}

trap _finish EXIT
trap '_report $?' ERR

# _run INDEX: never in a condition, where the subshell would ignore `set -e`.
_run() (
	_deferred=()
	trap _finish EXIT
	trap '_report $?' ERR
	set -e
	eval "${_commands[$1]}"
)

# scoped COMMAND...: what it defers is undone when it ends.
scoped() (
	_deferred=()
	trap _finish EXIT
	set -e
	"$@"
)

# Runs each test in a subshell and prints KTAP. MATCH selects tests by a regular expression.
run_tests() {
	local _i _chosen=() _number=0 _failed=0 _start=$SECONDS _result

	for _i in "${!_names[@]}"; do
		[[ ! ${_names[_i]} =~ ${MATCH:-.} ]] || _chosen+=("$_i")
	done
	echo "KTAP version 1"
	echo "1..${#_chosen[@]}"
	trap - ERR
	set +e
	for _i in "${_chosen[@]}"; do
		_run "$_i"
		_result=$?
		((_result == 0)) || { _failed=1; printf 'not '; }
		echo "ok $((++_number)) ${_names[_i]}"
	done
	echo "# $((SECONDS - _start)) s in tests, $SECONDS s with set-up"
	exit "$_failed"
}

# fail MESSAGE: ends the test.
fail() {
	local i=1 message=$*

	while [[ ${BASH_SOURCE[i]:-} == "${BASH_SOURCE[0]}" ]]; do
		i=$((i + 1))
	done
	echo "# ${BASH_SOURCE[i]##*/}:${BASH_LINENO[i - 1]}: ${message//$'\n'/$'\n# '}" >&2
	exit 1
}

# expect_eq GOT WANT [WHAT]
expect_eq() {
	[ "$1" = "$2" ] || fail "${3:+$3: }got '$1', want '$2'"
}

# expect_match GOT REGEX [WHAT]
expect_match() {
	[[ $1 =~ $2 ]] || fail "${3:+$3: }got '$1', want a match of '$2'"
}

# expect_fail COMMAND...: `! COMMAND` alone never fails under `set -e`.
expect_fail() {
	! "$@" || fail "succeeded, but should not: $*"
}

# True on a kernel with KASAN, where counts should be scaled down.
slow_kernel() {
	[ -e /sys/module/kasan ] || [ -e "$DEBUGFS/kmemleak" ]
}

# Whether to run the long form, which has more rounds and the comparisons that mostly wait.
is_long() {
	[ "${LONG:-0}" != 0 ]
}

# pause SECONDS: sleeps without a process.
pause() {
	[ -n "${_idle:-}" ] || exec {_idle}<> <(:)
	read -rt "$1" -u "$_idle" || true
}

# wait_until COMMAND...: polls until COMMAND succeeds. It gives up after DEADLINE seconds without
# progress, which COMMAND can report by giving PROGRESS a value that it has not had.
wait_until() {
	local _limit=20 _start=$SECONDS _seen='' PROGRESS=''

	! slow_kernel || _limit=60
	until "$@"; do
		[[ $_seen == *"<$PROGRESS>"* ]] || _seen+="<$PROGRESS>" _start=$SECONDS
		((SECONDS - _start < ${DEADLINE:-$_limit})) || fail "timed out waiting for: $*"
		pause 0.05
	done
}

# together COUNT COMMAND...: runs COMMAND in so many tasks at once, each with its number in TASK.
together() {
	local TASK _pid _pids=()

	for ((TASK = 1; TASK <= $1; TASK++)); do
		"${@:2}" &
		_pids+=("$!")
	done
	for _pid in "${_pids[@]}"; do
		wait "$_pid"
	done
}

# is_linux SERIES
is_linux() {
	local release

	read -r release </proc/sys/kernel/osrelease
	[[ $release == "$1"[!0-9]* ]]
}

# unique VARIABLE PREFIX: sets VARIABLE to a name that no other test has.
unique() {
	printf -v "$1" '%s%x_%x' "$2" "$BASHPID" $((++_serial))
}

# set_knob FILE VALUE: until the test ends.
set_knob() {
	local old

	read -r old <"$1"
	defer eval "echo $old >$1"
	echo "$2" >"$1"
}

# For a client on rxe that leaves straight after its request. ib_cm handles each message on the CPU
# that received it, and drops a reject that overtakes its request. Any listener then repeats its
# response for a minute. Until the test ends, one CPU receives them, which keeps the order.
ib_cm_in_order() {
	set_knob /sys/bus/workqueue/devices/ib-comp-unb-wq/cpumask 1
}

# Until the test ends, or the script if outside a test, the trace that vmalloc
# prints when it is made to fail does not fail the run.
injects_failures() {
	echo "<4>selftests: failures are injected" >/dev/kmsg
	defer eval 'echo "<4>selftests: failures are over" >/dev/kmsg'
}

# load MODULE [PARAMETER...]: loads MODULE until the test ends, unless it is loaded. With
# KEEP_LOADED, rdma_cm_rs stays for the next script: after a listener on siw it takes seconds to go.
load() {
	[ ! -e "/sys/module/$1/initstate" ] || return 0
	modprobe "$@"
	[[ $1 == rdma_cm_rs && -n ${KEEP_LOADED:-} ]] || defer unload "$1"
}

# unload MODULE: unloads MODULE, and nothing beneath it, if it is loaded.
unload() {
	[ ! -e "/sys/module/$1/initstate" ] || rmmod "$1"
}

# For a script that reads rdma_cm_rs's counts or history, or loads it itself: undoes KEEP_LOADED.
start_afresh() {
	[ -z "${KEEP_LOADED:-}" ] || unload rdma_cm_rs
	unset KEEP_LOADED
}

# ctl MODULE WORD...: sends a command to a test module, prints the reply and
# leaves it in REPLY. If the command fails, so does ctl, and the reply's last
# line is the error's name.
ctl() {
	local _fd _status

	exec {_fd}<>"$DEBUGFS/$1/control" || fail "$1 has no control file"
	shift
	echo "$*" >&"$_fd"
	IFS= read -rd '' -u "$_fd" REPLY || true
	exec {_fd}>&-

	# The module's last line is "ok" or an error.
	_status=${REPLY##*$'\n'}
	REPLY=${REPLY%"$_status"}
	if [ "$_status" = ok ]; then
		REPLY=${REPLY%$'\n'}
	else
		REPLY+=${_status#-}
	fi
	[ -z "$REPLY" ] || printf '%s\n' "$REPLY"
	[ "$_status" = ok ]
}

# must MODULE WORD...: a command that must succeed. The reply is in REPLY.
must() {
	ctl "$@" >/dev/null || fail "${*:2}: $REPLY"$'\n'"$(dmesg -t | tail -n 4)"
}

# replies WANT MODULE WORD...: for wait_until. A reply that changes is progress.
replies() {
	must "${@:2}"
	PROGRESS=$REPLY
	[ "$REPLY" = "$1" ]
}

# expect_ctl WANT MODULE WORD...: checks a reply, or an error's name, without a subshell.
expect_ctl() {
	ctl "${@:2}" >/dev/null || true
	expect_eq "$REPLY" "$1" "${*:2}"
}

# The add_* functions put the new object's name in VARIABLE and defer its
# removal. A test may remove it earlier.

del_link() {
	[ ! -e "/sys/class/net/$1" ] || ip link delete "$1"
}

del_netns() {
	[ ! -e "/run/netns/$1" ] || ip netns delete "$1"
}

del_rdma() {
	[ ! -e "/sys/class/infiniband/$1" ] || rdma link delete "$1"
}

# _configure LINK [ADDRESS/LENGTH...]: prints `ip -batch` lines that bring LINK up.
_configure() {
	local address

	for address in "${@:2}"; do
		if [[ $address == *:* ]]; then
			echo "address add $address dev $1 nodad"
		else
			echo "address add $address dev $1"
		fi
	done
	echo "link set $1 up"
}

# add_dummy VARIABLE [ADDRESS/LENGTH...]: a dummy link that is up.
add_dummy() {
	unique "$1" d
	defer del_link "${!1}"
	{ echo "link add ${!1} type dummy"; _configure "${!1}" "${@:2}"; } | ip -batch -
}

# add_bond VARIABLE SPARE_VARIABLE ADDRESS/LENGTH...: two dummy links, of which the spare one is
# idle. The bond has the MAC of whichever is active.
add_bond() {
	local _first

	add_dummy _first
	add_dummy "$2"
	unique "$1" b
	defer del_link "${!1}"
	{
		echo "link add ${!1} type bond mode active-backup fail_over_mac active"
		printf "link set %s down\nlink set %s master ${!1}\n" "$_first"{,} "${!2}"{,}
		_configure "${!1}" "${@:3}"
	} | ip -batch -
}

# add_netns VARIABLE: a network namespace whose loopback is up.
add_netns() {
	unique "$1" ns
	defer del_netns "${!1}"
	ip netns add "${!1}"
	ip -n "${!1}" link set lo up
}

# _solicits LINK [NETNS]: IPv6 asks for no neighbour until the link-local address is proven unique.
_solicits() {
	[ -n "$(ip ${2:+-n "$2"} -6 -o address show dev "$1" scope link -tentative)" ]
}

# add_veth VARIABLE PEER_VARIABLE ["ADDRESS..." ["PEER_ADDRESS..." [PEER_NETNS]]]: with an
# IPv6 address, it returns when each end can resolve the other.
add_veth() {
	unique "$1" v
	unique "$2" v
	defer del_link "${!1}"
	# shellcheck disable=SC2086 # The addresses are lists.
	{
		echo "link add ${!1} type veth peer name ${!2} ${5:+netns $5}"
		_configure "${!1}" ${3:-}
	} | ip -batch -
	# shellcheck disable=SC2086
	_configure "${!2}" ${4:-} | ip ${5:+-n "$5"} -batch -
	[[ ${3:-}${4:-} == *:* ]] || return 0
	wait_until _solicits "${!1}"
	wait_until _solicits "${!2}" "${5:-}"
}

# add_rdma rxe|siw VARIABLE LINK [NETNS]: a software RDMA device on LINK.
add_rdma() {
	local _driver=${1/rxe/rdma_rxe}

	[ -e "/sys/module/$_driver" ] || modprobe "$_driver"
	# Without udev, nothing else loads what user-space programs need.
	[ -e /sys/module/rdma_ucm ] || modprobe -a ib_uverbs rdma_ucm
	unique "$2" "$1"
	defer del_rdma "${!2}"
	${4:+ip netns exec "$4"} rdma link add "${!2}" type "$1" netdev "$3"
}

# add_rxe VARIABLE LINK [NETNS]
add_rxe() {
	add_rdma rxe "$@"
}

# add_siw VARIABLE LINK [NETNS]
add_siw() {
	add_rdma siw "$@"
}

# has_gid TEXT: whether the cache's list of entries has TEXT.
has_gid() {
	[[ $(<"$DEBUGFS/rdma_cm_rs/gids") == *"$1"* ]]
}

# holds_nothing MODULE: whether it has no verbs object.
holds_nothing() {
	local all others

	all=$(printf 'resource show %s\n' pd cq qp mr srq | rdma -b -) || fail "rdma failed"
	others=${all//"[$1]"/}
	PROGRESS=$((${#all} - ${#others}))
	((PROGRESS == 0))
}

# dismiss PID: ends a program that runs in the background.
dismiss() {
	kill "$1" 2>/dev/null || true
	wait "$1" 2>/dev/null || true
}

# mark_log: makes kernel_log start here.
mark_log() {
	unique _mark "selftest mark "
	echo "$_mark." >/dev/kmsg
}

# Prints the kernel's messages since mark_log.
kernel_log() {
	local log

	log=$(dmesg -t)
	[[ $log =~ "${_mark:?call mark_log first}."$'\n'?(.*) ]] && printf '%s\n' "${BASH_REMATCH[1]}"
}

# log_has REGEX: whether a message since mark_log matches.
log_has() {
	[[ $(kernel_log) =~ $1 ]]
}

expect_log() {
	log_has "$1" || fail "no '$1' in: $(kernel_log)"
}
