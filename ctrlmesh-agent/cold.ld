/*
 * Sets apart the code that a sidecar in good health never runs. The kernel maps an executable 64 KiB at a time,
 * so code that lies between two functions in use is resident too. A pattern that no longer matches does no harm.
 */
SECTIONS {
  .text.cold : {
    /* In use, though some are named after a crate below: equal functions are merged under one name. */
    *(.text.*raw_vec* .text.*RF*fmt..Debug* .text.*Arguments*Debug* .text.*fmtRe*Display*)
    /* Node mode */
    *(.text.*ctrlmesh_agent*node*)
    *(.text.*ctrlmesh_init* .text.*netlink* .text.*aya* .text._ZN6object* .text.*rcgen* .text.*yasna*)
    /* Webhooks, other clusters and egress */
    *(.text.*ctrlmesh_agent*webhook* .text.*ctrlmesh_agent*clusters* .text.*ctrlmesh_agent*egress*)
    *(.text.*ctrlmesh_agent*shadow* .text.*ctrlmesh_agent*watched* .text.*upstream*resolver*)
    *(.text.*pipeline*outbound* .text.*pipeline*admission*)
    *(.text.*ctrlmesh_api*webhook* .text.*ctrlmesh_api*egress* .text.*cluster*kubeconfig* .text.*cluster*gateway*)
    /* Errors, help and backtraces */
    *(.text.*fmt*Debug* .text.*anyhow* .text.*annotate_snippets*renderer* .text.*help_template*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace_rs* .text.*miniz_oxide* .text.*rustc_demangle*)
    /* Rare input */
    *(.text.*encoding_rs* .text.*regex_lite* .text.*slice*sort*quicksort* .text.*slice*sort*drift*)
    *(.text.*wire*cbor* .text.*list*cbor* .text.*list*yaml*)
  }
} INSERT AFTER .text;
