//! What an operator would do, before it does it. This crate does no I/O.
//!
//! A plan runs two groups of shadows: the *control*, which is today's operator, and the *candidate*, which has the
//! change. What only the candidate writes is the plan. In the order of a plan:
//!
//! 1. [`shadow`] applies the change to a workload, and makes each group's pods and policy.
//! 2. [`record`] is what each shadow's agent keeps: its writes field by field, its reads, and its locks.
//! 3. [`progress`] says when a shadow has settled, or why it never will.
//! 4. [`compare`] leaves out what the control does too.
//!
//! [`adopt`] proposes a policy from one shadow's recording, and refines it by plans.

pub mod adopt;
pub mod compare;
pub mod progress;
pub mod record;
pub mod shadow;
