//! Parsers for the values of flags.

use anyhow::{Result, anyhow, ensure};
use ctrlmesh_api::pod::parse_labels;
use ctrlmesh_api::resource::names::is_namespace;
use ctrlmesh_wire::selector::{Labels, is_dns_subdomain};

/// A namespace's name.
pub fn namespace(text: &str) -> Result<String> {
    ensure!(is_namespace(text), "a namespace's name has only lower-case letters, digits and '-'");
    Ok(text.to_owned())
}

/// A ServiceAccount, as `[NAMESPACE:]NAME`.
pub fn account(text: &str) -> Result<(Option<String>, String)> {
    let (namespace, name) =
        text.split_once(':').map_or((None, text), |(namespace, name)| (Some(namespace), name));
    ensure!(is_dns_subdomain(name) && namespace.is_none_or(is_namespace), "write NAME or NAMESPACE:NAME");
    Ok((namespace.map(str::to_owned), name.to_owned()))
}

/// Labels, as `KEY=VALUE,KEY=VALUE`.
pub fn labels(text: &str) -> Result<Labels> {
    parse_labels(&text.replace(',', "\n")).map_err(|_| anyhow!("write labels like app=db,tier=gold"))
}

/// An object's name.
pub fn name(text: &str) -> Result<String> {
    ensure!(is_dns_subdomain(text), "a name has only lower-case letters, digits, '-' and '.'");
    Ok(text.to_owned())
}

/// `KIND/NAME`, with the kind spelt in any way that kubectl accepts. `kinds` has each kind with its short name.
/// `None` if it is none of those.
pub fn kind_and_name(text: &str, kinds: &[(&'static str, &str)]) -> Result<Option<(&'static str, String)>> {
    let (typed, object) = text.split_once('/').unwrap_or_default();
    let typed = typed.split('.').next().unwrap_or_default().to_lowercase();
    let is_meant = |(kind, short): &&(&str, &str)| {
        typed == *short || typed.strip_suffix('s').unwrap_or(&typed) == kind.to_lowercase()
    };
    kinds.iter().find(is_meant).map(|(kind, _)| Ok((*kind, name(object)?))).transpose()
}
