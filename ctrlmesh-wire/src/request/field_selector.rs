//! Reads and writes the `metadata.name` term of a `fieldSelector`.

const NAME: &str = "metadata.name";

/// The name that `selector` requires, if it requires one.
pub(super) fn required_name(selector: &str) -> Option<String> {
    // The apiserver sorts the terms, then takes the first that pins the name.
    let name = terms(selector).filter(|term| name_in(term).is_some()).min().and_then(name_in)?;
    let is_path_segment = name != "." && name != ".." && !name.contains(['/', '%']);
    is_path_segment.then_some(name)
}

/// `selector`, requiring the name `to` wherever it required `from`.
pub fn rename(selector: &str, from: &str, to: &str) -> String {
    let renamed = |term: &str| match name_in(term) {
        Some(name) if name == from => name_is(to),
        _ => term.to_owned(),
    };
    terms(selector).map(renamed).collect::<Vec<_>>().join(",")
}

/// The term that selects the object called `name`.
pub fn name_is(name: &str) -> String {
    format!("{NAME}={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}

fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    selector.split(move |c| {
        let splits = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        splits
    })
}

fn name_in(term: &str) -> Option<String> {
    let value = term.strip_prefix(NAME)?.strip_prefix('=')?;
    let mut chars = value.strip_prefix('=').unwrap_or(value).chars();
    let mut name = String::new();
    while let Some(c) = chars.next() {
        name.push(match c {
            '\\' => chars.next().filter(|c| matches!(c, '\\' | ',' | '='))?,
            '=' => return None,
            c => c,
        });
    }
    Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exact_match_names_an_object() {
        for (selector, expected) in [
            ("metadata.name=a", Some("a")),
            ("status.phase=Running,metadata.name==a", Some("a")),
            ("metadata.name=b,metadata.name=a", Some("a")),
            (r"metadata.name=a\,b", Some("a,b")),
            (r"spec.x=y\,metadata.name\=a", None),
            ("metadata.name!=a", None),
            ("metadata.namespace=a", None),
            ("metadata.name=..", None),
        ] {
            assert_eq!(required_name(selector).as_deref(), expected, "{selector}");
        }
    }

    #[test]
    fn names_survive_escaping() {
        assert_eq!(required_name(&name_is(r"a,b=c\d")).as_deref(), Some(r"a,b=c\d"));
        assert_eq!(rename("x=a,metadata.name==a", "a", "b"), "x=a,metadata.name=b");
    }
}
