/*
 * Sets apart the code that a sidecar in good health never runs. The kernel maps an executable 64 KiB at a time,
 * so code that lies between two functions in use is resident too. A pattern that no longer matches does no harm.
 */
SECTIONS {
  .text.cold : {
    /* In use, though some are named after a crate below: equal functions are merged under one name. */
    *(.text.*raw_vec* .text.*RF*fmt..Debug* .text.*Arguments*Debug* .text.*fmtRe*Display*)
    *(.text.*4lock17h* .text.*Sightings3all* .text.*NoClientSessionStorage* .text.*footnote_marker*)
    *(.text.*Enforcement*Debug* .text.*drop_in_place*ctrlmesh_api* .text.*drop_in_place*accept_all*)
    /* Node mode */
    *(.text.*ctrlmesh_agent*node* .text.*ctrlmesh_api*node* .text.*3sys*7process*)
    *(.text.*ctrlmesh_init* .text.*netlink* .text.*aya* .text._ZN6object* .text.*rcgen* .text.*yasna*)
    /* Webhooks, other clusters and egress */
    *(.text.*ctrlmesh_agent*webhook* .text.*ctrlmesh_agent*clusters* .text.*ctrlmesh_agent*egress*)
    *(.text.*ctrlmesh_agent*shadow* .text.*ctrlmesh_agent*watched* .text.*upstream*resolver*)
    *(.text.*pipeline*outbound* .text.*pipeline*admission*)
    *(.text.*ctrlmesh_api*webhook* .text.*ctrlmesh_api*egress* .text.*cluster*kubeconfig* .text.*cluster*gateway*)
    /* Errors, help and backtraces */
    *(.text.*fmt*Debug* .text.*anyhow* .text.*annotate_snippets*renderer* .text.*help_template*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace_rs* .text.*miniz_oxide* .text.*rustc_demangle*)
    *(.text.*jiff*strtime* .text.*jiff*error* .text.*saphyr*snippet* .text.*clap_builder*error*)
    /* Rare input */
    *(.text.*encoding_rs* .text.*regex_lite* .text.*slice*sort*quicksort* .text.*slice*sort*drift*)
    *(.text.*wire*cbor* .text.*list*cbor* .text.*list*yaml* .text.*pipeline*collection* .text.*pipeline*dry_run*)
    *(.text.*rustls*client*tls12* .text.*rustls*server*tls12* .text.*rustls*client*ech* .text.*ring*rsa*keypair*)
    /* Policy from the cluster, which an agent with a policy file does not need */
    *(.text.*policy*cluster* .text.*policy*mirror* .text.*policy*observed*)
    *(.text.*serde..private..de* .text._ZN5serde7private2de* .text.*serde_core..de..impls* .text._ZN10serde_core2de5impls*)
    *(.text.*serde_json..de..Deserializer*)
  }
} INSERT AFTER .text;
