//! Renews the webhooks' certificate with no gap.
//!
//! Each certificate is self-signed, and is trusted for three periods: one before it is served, the one in
//! which it is, and one after. So it does not matter which replica or apiserver learns of a step first.

use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};

/// Allowed for the difference between two machines' clocks.
const SKEW: Duration = Duration::from_secs(24 * 3600);
const FORMAT: &str = "1";

/// PEM.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// What the Secret holds.
#[derive(Clone)]
pub struct Keyring {
    /// A certificate that a slow replica may still serve. Empty at first.
    previous: String,
    pub current: Pair,
    next: Pair,
    since: Timestamp,
}

pub struct Schedule {
    /// The name that the apiserver verifies.
    pub host: String,
    pub period: Duration,
}

impl Schedule {
    pub fn start(&self, now: Timestamp) -> Result<Keyring, rcgen::Error> {
        Ok(Keyring { previous: String::new(), current: self.mint(now)?, next: self.mint(now)?, since: now })
    }

    pub fn is_due(&self, keyring: &Keyring, now: Timestamp) -> bool {
        keyring.age(now) >= self.period
    }

    pub fn advance(&self, keyring: Keyring, now: Timestamp) -> Result<Keyring, rcgen::Error> {
        Ok(Keyring {
            previous: keyring.current.certificate,
            current: keyring.next,
            next: self.mint(now)?,
            since: now,
        })
    }

    fn mint(&self, now: Timestamp) -> Result<Pair, rcgen::Error> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([self.host.clone()])?);
        params.distinguished_name.push(DnType::CommonName, "ctrlmesh-manager");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = (SystemTime::from(now) - SKEW).into();
        // Late enough for any period, since the flag may be changed while this certificate is in use.
        params.not_after = (SystemTime::from(now) + 4 * MAX_PERIOD).into();
        Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }
}

/// The longest `--certificate-renewal`.
pub const MAX_PERIOD: Duration = Duration::from_secs(180 * 24 * 3600);

impl Keyring {
    /// False if no replica has run for so long that its certificates are near their end.
    pub fn is_usable(&self, now: Timestamp) -> bool {
        self.age(now) < 2 * MAX_PERIOD
    }

    /// The certificates that an apiserver must trust.
    pub fn bundle(&self) -> String {
        format!("{}{}{}", self.previous, self.current.certificate, self.next.certificate)
    }

    /// `None` for a Secret that is not, or not wholly, what [`Self::write_to`] leaves.
    pub fn read_from(secret: &Secret) -> Option<Self> {
        let text = |key: &str| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let pair = |name: &str| {
            Some(Pair { certificate: text(&format!("{name}.crt"))?, key: text(&format!("{name}.key"))? })
        };
        text("format").filter(|format| format == FORMAT)?;
        let (previous, since) = (text("previous.crt").unwrap_or_default(), text("since")?.parse().ok()?);
        Some(Self { previous, current: pair("tls")?, next: pair("next")?, since })
    }

    pub fn write_to(&self, secret: &mut Secret) {
        let entries = [
            ("format", FORMAT),
            ("since", &self.since.to_string()),
            ("previous.crt", &self.previous),
            ("tls.crt", &self.current.certificate),
            ("tls.key", &self.current.key),
            ("next.crt", &self.next.certificate),
            ("next.key", &self.next.key),
        ];
        secret.data = Some(entries.map(|(key, text)| (key.to_owned(), ByteString(text.into()))).into());
    }

    fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.since).try_into().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_only_one_side_has_seen_breaks_no_call() {
        let schedule = Schedule { host: "example.svc".into(), period: Duration::from_secs(3600) };
        let mut now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut keyring = schedule.start(now).unwrap();
        for _ in 0..3 {
            assert!(!schedule.is_due(&keyring, now));
            now += schedule.period;
            assert!(schedule.is_due(&keyring, now) && keyring.is_usable(now));

            let mut secret = Secret::default();
            schedule.advance(keyring.clone(), now).unwrap().write_to(&mut secret);
            let advanced = Keyring::read_from(&secret).unwrap();
            assert!(advanced.current != keyring.current);
            assert!(keyring.bundle().contains(&advanced.current.certificate));
            assert!(advanced.bundle().contains(&keyring.current.certificate));
            keyring = advanced;
        }
        assert!(keyring.is_usable(now + 100 * schedule.period), "a shorter period must not discard it");
        assert!(!keyring.is_usable(now + 2 * MAX_PERIOD));
    }
}
