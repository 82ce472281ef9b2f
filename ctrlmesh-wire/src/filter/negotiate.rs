//! Narrows a request so that its reply can be filtered.

use crate::encoding::Encoding;
use crate::request::QueryString;

/// What to ask the apiserver for, and how the reply then differs from what the caller wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NegotiatedFormat {
    /// The `Accept` header to send.
    pub accept: String,
    /// Whether the client asked for Table rows without objects. The filter needs them, and takes them out once it has
    /// decided.
    pub strip_objects: bool,
}

/// Keeps the media types that the filter reads, in the caller's order, and makes sure that each row
/// of a Table says which object it is.
pub fn negotiate(accept: Option<&str>, query: &mut QueryString<'_>) -> NegotiatedFormat {
    let strip_objects = query.first("includeObject").is_some_and(|policy| policy == "None");
    if strip_objects {
        query.set("includeObject", "Metadata");
    }
    let asked = accept.filter(|it| !it.is_empty()).unwrap_or("application/json");
    let readable: Vec<&str> = asked.split(',').filter(|clause| is_readable(clause)).collect();
    // If no type is readable, the request goes as it came: the apiserver answers 406, or else its reply fails in the
    // filter.
    let accept = if readable.is_empty() { asked } else { &readable.join(",") };
    NegotiatedFormat { accept: accept.trim().to_owned(), strip_objects }
}

fn is_readable(clause: &str) -> bool {
    let range = clause.split(';').next().unwrap_or_default().trim();
    matches!(range, "*" | "*/*" | "application/*") || Encoding::of_content_type(range).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unreadable_media_types_go() {
        let kubectl = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";
        let client_go = "application/vnd.kubernetes.protobuf, */*";
        for (asked, sent) in [
            (None, "application/json"),
            (Some(""), "application/json"),
            (Some(kubectl), kubectl),
            (Some(client_go), client_go),
            (Some("text/html, application/yaml;q=0.9,text/*"), "application/yaml;q=0.9"),
            (Some("text/html"), "text/html"),
        ] {
            assert_eq!(negotiate(asked, &mut QueryString::default()).accept, sent);
        }
    }

    #[test]
    fn rows_always_come_with_metadata() {
        for (asked, sent, strip_objects) in [
            ("includeObject=None&limit=5", "limit=5&includeObject=Metadata", true),
            ("includeObject=N%6Fne&includeObject=Object", "includeObject=Metadata", true),
            ("includeObject=Object&includeObject=None", "includeObject=Object&includeObject=None", false),
            ("", "", false),
        ] {
            let mut query = QueryString::new(asked);
            assert_eq!(negotiate(None, &mut query).strip_objects, strip_objects, "{asked}");
            assert_eq!(query.as_str(), sent);
        }
    }
}
