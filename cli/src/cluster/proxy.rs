//! Picks the proxy as kubectl does. kube's own choice lets `NO_PROXY` override a kubeconfig, proxies loopback, and
//! does not exempt a domain's subdomains.

use std::collections::HashMap;
use std::env;
use std::net::IpAddr;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::ExecConfig;

/// The variables that [`hide_no_proxy`] has taken out of the environment.
static HIDDEN: OnceLock<Vec<(&str, String)>> = OnceLock::new();

/// Takes `NO_PROXY` out of the environment. kube reads it with each kubeconfig, and fails on entries that kubectl
/// passes over, such as the empty one after a trailing comma.
///
/// # Safety
///
/// The process must have no other thread.
#[expect(unsafe_code, reason = "it edits the environment")]
pub unsafe fn hide_no_proxy() {
    let take = |name| {
        let value = env::var(name).ok()?;
        // SAFETY: no other thread can be reading the environment.
        unsafe { env::remove_var(name) };
        Some((name, value))
    };
    HIDDEN.get_or_init(|| ["NO_PROXY", "no_proxy"].into_iter().filter_map(take).collect());
}

/// A variable of the environment that the command was started with.
pub fn variable(name: &str) -> Option<String> {
    let hidden = HIDDEN.get().into_iter().flatten().find(|(hidden, _)| *hidden == name);
    hidden.map(|(_, value)| value.clone()).or_else(|| env::var(name).ok())
}

/// Gives the hidden variables back to a credential plugin. Its own come later, and so win.
pub fn restore_for(plugin: &mut ExecConfig) {
    let entries = HIDDEN.get().into_iter().flatten().map(|(name, value)| {
        HashMap::from([("name".to_owned(), (*name).to_owned()), ("value".to_owned(), value.clone())])
    });
    plugin.env.get_or_insert_default().splice(..0, entries);
}

/// The proxy for `server`: the kubeconfig's `proxy_url` or, without one, that of the environment's `variable`s.
pub fn choose(
    server: &Uri,
    proxy_url: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    let is_set = |value: &String| !value.is_empty();
    let read =
        |name: &str| variable(name).filter(is_set).or_else(|| variable(&name.to_lowercase()).filter(is_set));
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let (source, proxy) = match (proxy_url.filter(is_set), read(name)) {
        (Some(proxy), _) => ("the kubeconfig's proxy-url", proxy),
        (None, Some(proxy)) if !is_exempt(server, &read("NO_PROXY").unwrap_or_default()) => (name, proxy),
        (None, _) => return Ok(None),
    };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // It is not quoted, since it may have a password.
    let url: Uri = url.parse().with_context(|| format!("{source} is not a URL"))?;
    let has_user = url.authority().is_some_and(|it| it.as_str().contains('@'));
    // kube would leave the credentials out, and the proxy's refusal would not say so.
    ensure!(
        !(has_user && url.scheme_str().is_some_and(|it| it.starts_with("socks"))),
        "{source} has a user name, which ctrlmesh cannot send to a SOCKS proxy; use an HTTP proxy, or a SOCKS one \
         that needs none, such as `ssh -D`"
    );
    Ok(Some(url))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|it| it.is_loopback()) {
        return true;
    }
    let port = format!(
        ":{}",
        server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 })
    );
    // The matcher knows no ports and no `*.`, and takes `.example.com` for that domain itself too.
    let entries = no_proxy.split(',').map(str::trim).map(|entry| {
        let entry = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
        entry.strip_prefix('*').filter(|it| it.starts_with('.')).unwrap_or(entry)
    });
    let entries: Vec<_> = entries.filter(|it| !it.is_empty() && it.strip_prefix('.') != Some(host)).collect();
    entries.contains(&"*")
        || Matcher::builder().all("http://proxy").no(entries.join(",")).build().intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: &str, no_proxy: &str) -> String {
        let variable = |name: &str| match name {
            "https_proxy" => Some("environment:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        let proxy = choose(&server.parse().unwrap(), Some(proxy_url.to_owned()), variable).unwrap();
        proxy.map(|it| it.to_string()).unwrap_or_default()
    }

    #[test]
    fn the_kubeconfig_comes_first_whatever_no_proxy_says() {
        assert_eq!(chosen("https://localhost", "socks5://tunnel:1080", "*"), "socks5://tunnel:1080/");
    }

    #[test]
    fn a_socks_password_is_refused_and_not_shown() {
        let choose = |url: &str| choose(&Uri::from_static("https://api"), Some(url.to_owned()), |_| None);
        let refusal = format!("{:#}", choose("socks5://me:hunter2@tunnel:1080").unwrap_err());
        assert!(refusal.contains("SOCKS") && !refusal.contains("hunter2"), "{refusal}");
        assert!(choose("http://me:hunter2@tunnel:3128").is_ok());
    }

    #[test]
    fn the_environments_proxy_is_used_unless_the_server_is_exempt() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com", "", true),
            ("http://api.example.com", "", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://api.example.com", "other.test, example.com", false),
            ("https://api.example.com", "ample.com", true),
            ("https://api.example.com", "*.example.com", false),
            ("https://example.com", ".example.com", true),
            ("https://api.example.com:6443", "example.com:6443", false),
            ("https://api.example.com", "example.com:6443", true),
            ("https://10.1.2.3", "10.0.0.0/8", false),
            ("https://[fd00::1]:6443", "fd00::/8", false),
            ("https://10.1.2.3", "*", false),
            ("https://10.1.2.3", ",10.*,a b,10.0.0.0/99,", true),
            ("https://10.1.2.3", "10.0.0.0/99,,10.1.2.3", false),
        ] {
            let expected = if is_proxied { "http://environment:3128/" } else { "" };
            assert_eq!(chosen(server, "", no_proxy), expected, "{server} with NO_PROXY={no_proxy}");
        }
    }
}
