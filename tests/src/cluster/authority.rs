//! The cluster's certificate authority.

use std::net::IpAddr;

use anyhow::Result;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::sandbox::unique;

pub(super) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, unique("cluster-ca"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A serving certificate for `addresses` and the apiserver's usual names.
    pub fn issue(&self, addresses: &[IpAddr]) -> Result<(Certificate, KeyPair)> {
        let names = ["", ".default", ".default.svc", ".default.svc.cluster.local"];
        let names = names.iter().map(|suffix| format!("kubernetes{suffix}"));
        let mut params =
            CertificateParams::new(names.chain(addresses.iter().map(IpAddr::to_string)).collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok((params.signed_by(&key, &self.0)?, key))
    }
}
