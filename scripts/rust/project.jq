# SPDX-License-Identifier: GPL-2.0
#
# Turns the kernel's rust-project.json into ours.

def relative:
	if startswith($obj) then "build/ide/obj" + ltrimstr($obj)
	elif startswith($linux) then "build/ide/linux" + ltrimstr($linux)
	else sub("^/usr"; "build/ide/sysroot") end;

def named($name): .crates[] | select(.display_name == $name);

def lines: split("\n") | map(select(. != ""));

($options | lines | INDEX(.)) as $tested
| walk(if type == "string" then relative end)
| .crates |= map(
	select(.root_module | startswith("build/ide/linux/scripts/") | not)
	| .is_workspace_member = false
	| .cfg |= map(select((startswith("CONFIG_") | not) or $tested[.]))
	# include! resolves this against rust/CRATE/lib.rs.
	| if .env.OBJTREE then .env.OBJTREE = "../../../obj" end)
| (.crates | map(.display_name)) as $names
| (["core", "kernel", "pin_init", "zerocopy", "zerocopy_derive"]
	| map(. as $name | {crate: ($names | index($name)), $name})) as $deps
| def module_crate: {
	display_name: (split("/") | last | rtrimstr(".rs")),
	root_module: .,
	edition: "2021",
	is_workspace_member: true,
	cfg: ["MODULE"],
	env: {RUST_MODFILE: rtrimstr(".rs")},
	# One for all, since `#[path]` and include! find only files of the crate's own.
	source: {include_dirs: [".", "build/ide/generated", "build/ide/nvme", "build/ide/nvmet"], exclude_dirs: ["build"]},
	$deps
};
.crates += [
	("rdma_cm_rs.rs" | module_crate
		| .env.RDMA_CM_RS_BINDINGS = "../build/ide/generated/bindings_generated.rs"),
	($modules | lines[] | select(. != "rdma_cm_rs.rs") | module_crate
		| .deps += [{crate: ($names | length), name: "rdma_cm_rs"}])
]
| (.crates | map(.display_name) | index("keeper")) as $keeper
| named("rdma_rs_giver").deps += [{crate: $keeper, name: "keeper"}]
| reduce ("nvme", "nvmet") as $core (.;
	named("\($core)_rdma_rs").env.NVME_BINDINGS = "../build/ide/\($core)/bindings_generated.rs")
