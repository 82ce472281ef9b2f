//! Renews the webhooks' certificate without failing any call.
//!
//! Each certificate is self-signed, and is trusted for three periods: one before it is served, the one in
//! which it is, and one after. So it does not matter which replica or apiserver learns of a rotation first.

use std::time::{Duration, SystemTime};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};

/// Allowed for the difference between two machines' clocks.
const CLOCK_SKEW: Duration = Duration::from_secs(24 * 3600);
const FORMAT: &str = "1";

/// A certificate and its private key, in PEM.
#[derive(Clone, PartialEq)]
pub struct CertificateAndKey {
    /// The certificate chain.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// The previous, current and next certificates, as the Secret holds them.
#[derive(Clone)]
pub struct CertificateSet {
    /// A certificate that a slow replica may still serve. Empty at first.
    previous: String,
    /// The certificate to serve.
    pub current: CertificateAndKey,
    /// The certificate that is already trusted, and will be served after the next rotation.
    next: CertificateAndKey,
    /// When `current` began to be served.
    since: Timestamp,
}

/// Issues certificates, and says when to rotate them.
pub struct RotationSchedule {
    /// The name that the apiserver verifies.
    pub host: String,
    /// How long each certificate is served.
    pub period: Duration,
}

impl RotationSchedule {
    /// Issues the first two certificates.
    pub fn start(&self, now: Timestamp) -> Result<CertificateSet, rcgen::Error> {
        Ok(CertificateSet {
            previous: String::new(),
            current: self.issue(now)?,
            next: self.issue(now)?,
            since: now,
        })
    }

    /// Whether the current certificate has been served for a whole period.
    pub fn is_due(&self, certificates: &CertificateSet, now: Timestamp) -> bool {
        certificates.age(now) >= self.period
    }

    /// Makes the next certificate the current one, and issues a new next one.
    pub fn rotate(
        &self,
        certificates: CertificateSet,
        now: Timestamp,
    ) -> Result<CertificateSet, rcgen::Error> {
        Ok(CertificateSet {
            previous: certificates.current.certificate,
            current: certificates.next,
            next: self.issue(now)?,
            since: now,
        })
    }

    fn issue(&self, now: Timestamp) -> Result<CertificateAndKey, rcgen::Error> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([self.host.clone()])?);
        params.distinguished_name.push(DnType::CommonName, "ctrlmesh-manager");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = (SystemTime::from(now) - CLOCK_SKEW).into();
        // Late enough for any period, since the flag may be changed while this certificate is in use.
        params.not_after = (SystemTime::from(now) + 4 * MAX_RENEWAL_PERIOD).into();
        Ok(CertificateAndKey { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }
}

/// The longest `--certificate-renewal`.
pub const MAX_RENEWAL_PERIOD: Duration = Duration::from_secs(180 * 24 * 3600);

impl CertificateSet {
    /// False if no replica has run for so long that its certificates are near their end.
    pub fn is_usable(&self, now: Timestamp) -> bool {
        self.age(now) < 2 * MAX_RENEWAL_PERIOD
    }

    /// The certificates that an apiserver must trust.
    pub fn bundle(&self) -> String {
        format!("{}{}{}", self.previous, self.current.certificate, self.next.certificate)
    }

    /// Returns `None` if `secret` has another format, or lacks something that [`Self::write_to`] writes.
    pub fn read_from(secret: &Secret) -> Option<Self> {
        let text = |key: &str| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let pair = |name: &str| {
            Some(CertificateAndKey {
                certificate: text(&format!("{name}.crt"))?,
                key: text(&format!("{name}.key"))?,
            })
        };
        text("format").filter(|format| format == FORMAT)?;
        let (previous, since) = (text("previous.crt").unwrap_or_default(), text("since")?.parse().ok()?);
        Some(Self { previous, current: pair("tls")?, next: pair("next")?, since })
    }

    /// Replaces the data of `secret`.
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
    fn a_rotation_that_only_one_side_has_seen_breaks_no_call() {
        let schedule = RotationSchedule { host: "example.svc".into(), period: Duration::from_secs(3600) };
        let mut now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut certificates = schedule.start(now).unwrap();
        for _ in 0..3 {
            assert!(!schedule.is_due(&certificates, now));
            now += schedule.period;
            assert!(schedule.is_due(&certificates, now) && certificates.is_usable(now));

            let mut secret = Secret::default();
            schedule.rotate(certificates.clone(), now).unwrap().write_to(&mut secret);
            let rotated = CertificateSet::read_from(&secret).unwrap();
            assert!(rotated.current != certificates.current);
            assert!(certificates.bundle().contains(&rotated.current.certificate));
            assert!(rotated.bundle().contains(&certificates.current.certificate));
            certificates = rotated;
        }
        assert!(certificates.is_usable(now + 100 * schedule.period), "a shorter period must not discard it");
        assert!(!certificates.is_usable(now + 2 * MAX_RENEWAL_PERIOD));
    }
}
