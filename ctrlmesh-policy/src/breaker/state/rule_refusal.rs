//! A rule's refusal of one request, and the message that the caller gets.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ctrlmesh_api::resource::keys::RESET;

use crate::breaker::rules::BreakerRule;
use crate::refusal::Refusal;

/// The longest wait for which `Retry-After` is sent. Clients block while they wait to retry, which is acceptable only
/// briefly.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);

/// Why a CircuitBreaker's rule refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleRefusalCause {
    /// A `LimiterOnly` bucket cannot pay.
    TooFewTokens {
        /// What the request costs. Counting stops once the bucket's size is passed, so it may be more.
        cost: u32,
        /// What the bucket holds.
        tokens: u32,
    },
    /// A `Normal` bucket cannot pay, so this request has opened the breaker.
    Opened {
        /// As for [`Self::TooFewTokens`].
        cost: u32,
        /// What the bucket holds.
        tokens: u32,
    },
    /// A `Normal` bucket cannot pay until writes in flight, which may be rejected, have been answered.
    Busy,
    /// The breaker was open already.
    Open,
    /// The breaker is open because its stored state was damaged.
    StateLost,
    /// The rule is `ForceOpened`.
    Forced,
    /// The objects that the request would remove could not be counted.
    Uncounted,
}

/// One rule's refusal of a request. Under Audit it is only counted and logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleRefusal {
    /// The rule that refuses.
    pub rule: Arc<BreakerRule>,
    /// Why the rule refuses.
    pub cause: RuleRefusalCause,
    /// The object or the cluster whose own bucket refused, or why counting failed.
    pub(super) detail: Option<String>,
    /// How long until the same request would pass. `None` means never, or not until a reset.
    pub(super) wait: Option<Duration>,
}

impl RuleRefusal {
    pub(super) fn uncounted(rule: &Arc<BreakerRule>, why: &str) -> Self {
        Self {
            rule: Arc::clone(rule),
            cause: RuleRefusalCause::Uncounted,
            detail: Some(why.to_owned()),
            wait: None,
        }
    }

    /// In how many seconds the same request would pass, if that is soon.
    pub fn retry_after(&self) -> Option<u32> {
        let wait = self.wait.filter(|wait| *wait <= MAX_RETRY_AFTER)?;
        u32::try_from(wait.as_nanos().div_ceil(1_000_000_000).max(1)).ok()
    }
}

impl From<&RuleRefusal> for Refusal {
    fn from(refusal: &RuleRefusal) -> Self {
        Self::Breaker {
            message: refusal.to_string(),
            code: refusal.rule.code,
            retry_after: refusal.retry_after(),
        }
    }
}

impl fmt::Display for RuleRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.rule)?;
        let detail = self.detail.as_deref().unwrap_or_default();
        let scope = if detail.is_empty() { String::new() } else { format!(" for {detail}") };
        let too_few_tokens = |cost: u32, tokens: u32| match cost {
            0 | 1 => "its bucket is empty".to_owned(),
            _ => format!(
                "the request would remove at least {cost} objects, and its bucket can pay for {tokens}"
            ),
        };
        match self.cause {
            RuleRefusalCause::Forced => return f.write_str(" is ForceOpened"),
            RuleRefusalCause::Busy => {
                return write!(f, " has its last tokens{scope} held by writes that are still in flight");
            }
            RuleRefusalCause::Uncounted => {
                return write!(f, " takes a token for each object, and they cannot be counted: {detail}");
            }
            RuleRefusalCause::TooFewTokens { cost, tokens } => {
                return write!(f, " is at its limit{scope}: {}", too_few_tokens(cost, tokens));
            }
            RuleRefusalCause::Opened { cost, tokens } => {
                write!(f, " is now open{scope}: {}", too_few_tokens(cost, tokens))?
            }
            RuleRefusalCause::Open => write!(f, " is open{scope}")?,
            RuleRefusalCause::StateLost => {
                f.write_str(" is open, because the agent's state file was damaged")?
            }
        }
        match self.rule.window {
            Some(window) => write!(
                f,
                "; it closes {window:?} after it opened, or on a new value in the annotation {RESET}"
            ),
            None => write!(f, "; to close it, put a new value in the annotation {RESET}"),
        }
    }
}
