# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Boots the guest. Its root is GUEST_ROOT, over 9p and under a tmpfs
# overlay. What one boot reads and writes is in a directory of its own, RUN.

# shellcheck source=scripts/lib/build.sh
. "$(dirname "${BASH_SOURCE[0]}")/build.sh"

# What in the kernel's log fails a run.
KERNEL_TROUBLE='WARNING:|BUG:|kernel BUG|Oops|Kernel panic|general protection|UBSAN:|ODEBUG:|rust_kernel: panicked'
KERNEL_TROUBLE+='|blocked for more than|detected stall|INFO: (task|trying|possible)|Call Trace:'
KERNEL_TROUBLE+='|ref_tracker: .*(users|already released)'
KERNEL_TROUBLE+='|waiting for .* to become free|GID entry ref leak|unreferenced object'

# Unpacks the modules that a guest without hardware can use. Decompressing
# under emulation is slow, and so is depmod over all of Debian's.
make_guest_modules() {
	local dir=$CACHE/$1

	cd "$CACHE/$KERNEL_DIR/modules" || return
	cp modules.{order,builtin,builtin.modinfo} "$dir/"
	find kernel -regextype posix-extended -type f \( -name '*.ko' -o -regex \
		'kernel/((arch|crypto|lib|net|fs/(9p|configfs|ext4|jbd2|netfs|overlayfs|unicode)|drivers/(block|infiniband/(core|sw|ulp)|nvme|virtio|net/(bonding|ipvlan|team|vxlan)))/.*|(fs|drivers/net)/[^/]*|drivers/hwmon/hwmon.ko.*)' \) \
		-exec cp --parents -t "$dir" {} +
	in_root sh -c "find /cache/$1 -name '*.xz' -print0 | xargs -0r -n 100 -P $(nproc) unxz"
}

# Gives RUN the guest's /lib/modules: the kernel's, and PATCHED_MODULES and MODULES in updates/.
install_modules() {
	local dir=$TOP/$RUN/lib/modules/$RELEASE name

	name=guest-$({ echo "$KERNEL_DIR"; declare -f make_guest_modules; } | digest)
	stage "$name" 1 "Unpacking the guest's modules" make_guest_modules
	mkdir -p "$dir/updates"
	cp "$CACHE/$name"/modules.* "$dir/"
	ln -s "/cache/$name/kernel" "$dir/kernel"
	[ ${#PATCHED_MODULES[@]} -eq 0 ] || cp "${PATCHED_MODULES[@]}" "$dir/updates/"
	cp "${MODULES[@]/#/$TOP/}" "$dir/updates/"
	cp -a "$TOP/$BUILD/kselftest" "$TOP/$RUN/"
	in_root scripts/guest/make-initramfs "/src/$RUN" "$RELEASE" "$GUEST_ROOT"
}

# write_command COMMAND...: leaves the script that the guest's init runs.
write_command() {
	{
		printf 'export %s=%q\n' TERM "${TERM:-dumb}" HOME /root LANG C KERNEL "$FLAVOUR" \
			KSELFTEST "/src/$RUN/kselftest" \
			PATH "/usr/sbin:/usr/bin:/src/tools:/src/$RUN/kselftest/rdma_cm_rs"
		echo 'cd /src'
		# Output that goes to one place keeps its order.
		[ ! /dev/fd/1 -ef /dev/fd/2 ] || echo 'exec 2>&1'
		[ -z "${MATCH:-}" ] || printf 'export MATCH=%q\n' "$MATCH"
		[ -z "${LONG:-}" ] || echo 'export LONG=1'
		printf '%q ' "$@"
	} >>"$TOP/$RUN/io/command"
}

# Sets QEMU to the command line, less the terminal.
qemu_command() {
	local append="loglevel=5 panic=-1 oops=panic hung_task_panic=1" cpu

	if [ "$ARCHITECTURE" = arm64 ]; then
		# This CPU has 16 KiB pages, and no pointer authentication to emulate.
		QEMU=(qemu-system-aarch64 -machine "virt,gic-version=3") cpu=cortex-a76
		append+=" console=ttyAMA0 TERMINAL=ttyAMA1"
		# 256 MiB of bounce buffers: arm64 would keep 2.
		append+=" swiotlb=131072"
	else
		QEMU=(qemu-system-x86_64) cpu=Westmere
		append+=" console=ttyS0 TERMINAL=ttyS1 no_timer_check tsc=reliable"
	fi
	append+=" sysctl.kernel.hung_task_timeout_secs=90 sysctl.kernel.hung_task_check_interval_secs=10"
	append+=" softlockup_panic=1 sysctl.kernel.panic_on_rcu_stall=1"
	append+=" printk.devkmsg=on log_buf_len=4M kunit.autorun=0 kasan_multi_shot"
	append+=" mitigations=off cryptomgr.notests"
	[ -n "${PLUGIN:-}" ] || append+=" swiotlb=force"
	append+=" ${APPEND:+$APPEND }RUN=/src/$RUN"

	QEMU+=(-nodefaults -no-user-config -display none -nic none -no-reboot -m 2G
	       -kernel "/cache/$KERNEL_DIR/vmlinuz" -initrd "$RUN/initramfs" -append "$append"
	       -serial "file:$RUN/console"
	       -virtfs "local,path=$GUEST_ROOT,mount_tag=root,security_model=none,readonly=on,multidevs=remap"
	       -virtfs "local,path=$RUN/io,mount_tag=io,security_model=none")
	if [ -n "${ICOUNT:-}" ]; then
		QEMU+=(-accel tcg -cpu "$cpu" -smp 1 -icount "shift=0,sleep=off")
	elif [[ $ARCHITECTURE == amd64 && -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
		ROOT_BINDS+=(--dev-bind /dev/kvm /dev/kvm)
		QEMU+=(-accel kvm -cpu host -smp 2)
	else
		QEMU+=(-accel "tcg,thread=multi" -cpu "$cpu" -smp 2)
	fi
	[ -z "${PLUGIN:-}" ] || QEMU+=(-plugin "$PLUGIN")
	if [ -n "${SHARE:-}" ]; then
		ROOT_BINDS+=(--bind "$SHARE" /mnt)
		QEMU+=(-virtfs "local,path=/mnt,mount_tag=share,security_model=none,multidevs=remap")
		touch "$TOP/$RUN/io/share"
	fi
}

# Runs QEMU and copies the command's output as it comes.
follow_guest() {
	local io=$TOP/$RUN/io qemu

	touch "$io"/{stdout,stderr}
	in_root timeout "${TIMEOUT:-3600}" "${QEMU[@]}" </dev/null >&2 &
	qemu=$!
	tail -c +1 -s 0.1 --pid="$qemu" -f "$io/stderr" >&2 &
	tail -c +1 -s 0.1 --pid="$qemu" -f "$io/stdout" &
	wait
}

# Filters kmemleak's reports. siw leaks what it allocated for a request that iw_cm
# drops because its listener is being destroyed, of which no consumer ever hears. This
# hides no request that a consumer leaks, whose id is allocated elsewhere.
our_leaks() {
	awk 'function flush() { if (report !~ /siw_cm_work_handler/) printf "%s", report; report = "" }
	     /^unreferenced object/ { flush() }
	     { report = report $0 "\n" }
	     END { flush() }'
}

# Keeps the kernel's log, and returns the command's status if the log is clean.
judge_guest() {
	local io=$TOP/$RUN/io log=$TOP/$BUILD/console.log

	# vmalloc's own trace is no trouble while a test makes it fail: see injects_failures.
	tr -d '\r' <"$TOP/$RUN/console" | awk '
		/selftests: failures are / { injected = /injected/; excused = 0 }
		injected && /vmalloc error: size/ { excused = 1 }
		excused && sub(/Call Trace:/, "Failed in:") { excused = 0 }
		{ print }' >"$log" || true
	[ ! -e "$io/kmemleak" ] || our_leaks <"$io/kmemleak" >>"$log"
	cp "$io/dmesg" "$TOP/$BUILD/dmesg.log" 2>/dev/null || rm -f "$TOP/$BUILD/dmesg.log"
	if grep -qE "$KERNEL_TROUBLE" "$log"; then
		grep -m1 -B5 -A150 -E "$KERNEL_TROUBLE" "$log" >&2
		die "the kernel reported trouble: $(grep -m1 -oE "($KERNEL_TROUBLE).*" "$log")" \
		    "Its log is $BUILD/console.log"
	elif [ ! -s "$io/status" ]; then
		tail -n 40 "$log" >&2
		die "the guest hung or stopped before the command ended." \
		    "Its log is $BUILD/console.log. TIMEOUT is ${TIMEOUT:-3600} seconds."
	fi
	return "$(<"$io/status")"
}

# run_guest [COMMAND...]: boots a guest with MODULES and runs COMMAND, or a
# shell, in /src. It follows build_all and closes the build. ICOUNT, SHARE and
# TIMEOUT are as for scripts/vm. PLUGIN is one for QEMU, and its guest does not
# bounce DMA.
run_guest() {
	local status=0

	RELEASE=$(kernel_release)
	RUN=$(cd "$TOP" && mktemp -d build/run.XXXXXX)
	# shellcheck disable=SC2064 # RUN is this call's.
	trap "rm -rf ${TOP@Q}/$RUN" EXIT
	trap 'tail -n 60 "$TOP/$RUN/console" >&2; exit 143' TERM
	mkdir "$TOP/$RUN/io"
	install_modules
	close_build
	qemu_command

	if [ $# -gt 0 ]; then
		write_command "$@"
		follow_guest
	else
		write_command bash -i
		touch "$TOP/$RUN/io/terminal"
		in_root "${QEMU[@]}" -chardev stdio,id=terminal,signal=off -serial chardev:terminal || true
	fi
	judge_guest || status=$?
	rm -rf "${TOP:?}/$RUN"
	return "$status"
}
