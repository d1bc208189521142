# SPDX-License-Identifier: GPL-2.0
#
# Turns rustdoc's JSON into lines "PATH MEMBER", for all that a consumer can name.

# A type or a trait without its module, lifetimes and spaces.
def short:
	def arguments: [.args.angle_bracketed.args[]?.type // empty | short]
		| if . == [] then "" else "<\(join(","))>" end;
	if .resolved_path then .resolved_path | short
	elif .borrowed_ref then "&" + (.borrowed_ref.type | short)
	elif .array then "[\(.array.type | short);\(.array.len)]"
	elif .slice then "[\(.slice | short)]"
	elif .id then (.name // .path | split("::")[-1]) + arguments
	elif .generic then "_"
	else .primitive // keys[0]
	end;

.index as $index
| def item: $index[tostring] // empty;

def fields: .kind | objects | (.plain.fields // .struct.fields // .tuple)[] | item.name;

# Of the traits that the compiler implements, only Send and Sync are promised.
def implemented($id):
	select(.blanket_impl == null and (.is_negative | not))
	| if .trait == null then .items[] | item.name
	  else (if .for.resolved_path.id == $id then "" else "@" + (.for | short) end) as $for
		| (.is_synthetic | not) as $written
		| .trait | short
		| select(. == "Send" or . == "Sync" or $written)
		| select(. != "StructuralPartialEq" and . != "Drop" and . != "PinnedDrop")
		| "+" + . + $for
	  end;

def members:
	.id as $id | .inner
	| (.struct // empty | fields),
	  (.enum.variants[]? | item | .name, "\(.name).\(.inner.variant | fields)"),
	  ((.struct // .enum).impls[]? | item.inner.impl | implemented($id)),
	  (.trait.items[]? | item | .name, (select(.inner.function.has_body) | .name + "{}")),
	  (.trait.implementations[]? | item.inner.impl | "@" + (.for | short));

def contents($path):
	.inner.module.items[] | item
	| if .inner.use.is_glob then .inner.use.id | item | contents($path)
	  else (.inner.use.name // .name) as $name
		| "\($path) \($name)",
		  (if .inner.use then .inner.use.id | item else . end
		   | if .inner.module then contents("\($path)::\($name)")
		     else "\($path)::\($name) \(members)"
		     end)
	  end;

.root | item | contents("crate") | sub("^crate::"; "")
