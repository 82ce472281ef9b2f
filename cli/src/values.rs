//! Parsers for the values of flags.

use anyhow::{Result, anyhow, bail, ensure};
use ctrlmesh_api::policy::parse_labels;
use ctrlmesh_api::problem::Problems;
use ctrlmesh_api::resource::names::is_namespace;
use ctrlmesh_api::selector::{LabelSelector, Labels, Operator, Requirement, is_dns_subdomain};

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

/// A label selector as kubectl takes it, but for an empty one, which is more likely an unset variable.
pub fn selector(text: &str) -> Result<LabelSelector> {
    let mut is_in_list = false;
    let terms = text.split(|c| {
        is_in_list = c == '(' || (is_in_list && c != ')');
        c == ',' && !is_in_list
    });
    let match_expressions = terms.map(|term| requirement(term.trim())).collect::<Result<_>>()?;
    let (selector, mut problems) =
        (LabelSelector { match_expressions, ..LabelSelector::default() }, Problems::default());
    selector.validate(&mut problems.on(""));
    problems.0.into_iter().next().map_or(Ok(selector), |problem| Err(anyhow!(problem.message)))
}

fn requirement(term: &str) -> Result<Requirement> {
    if let Some((head, values)) = term.strip_suffix(')').and_then(|it| it.split_once('(')) {
        let (key, operator) = match Vec::from_iter(head.split_whitespace())[..] {
            [key, "in"] => (key, Operator::In),
            [key, "notin"] => (key, Operator::NotIn),
            _ => bail!("write a list as KEY in (A,B) or KEY notin (A,B)"),
        };
        return Ok(Requirement::new(key, operator, values.split(',').map(str::trim)));
    }
    let signs = [("!=", Operator::NotIn), ("==", Operator::In), ("=", Operator::In)];
    let comparison = signs.into_iter().find_map(|(sign, operator)| Some((term.split_once(sign)?, operator)));
    Ok(match (comparison, term.strip_prefix('!')) {
        (Some(((key, value), operator)), _) => Requirement::new(key.trim(), operator, [value.trim()]),
        (None, Some(key)) => Requirement::new(key.trim(), Operator::DoesNotExist, None::<&str>),
        (None, None) => Requirement::new(term, Operator::Exists, None::<&str>),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_would() {
        let read = selector("a=1, b == 2,c!=3,d in (4, 5),e notin(6),f,!g").unwrap();
        let terms: Vec<_> = read.requirements().map(|it| it.to_string()).collect();
        assert_eq!(terms, ["a in (1)", "b in (2)", "c notin (3)", "d in (4,5)", "e notin (6)", "f", "!g"]);
        for bad in ["", "a=1,", "a=*", "a in (1", "a among (1)", "=1", "a b", "a>1"] {
            assert!(selector(bad).is_err(), "{bad}");
        }
    }
}
