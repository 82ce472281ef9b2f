//! The wire formats that an apiserver speaks.

/// How a request or reply body is serialised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// JSON, compact or indented.
    Json,
    /// Kubernetes' protobuf envelope.
    Protobuf,
    /// YAML.
    Yaml,
    /// CBOR, served behind a feature gate.
    Cbor,
}

impl Encoding {
    /// Reads a `Content-Type` value, parameters and all. A patch type gives the encoding that it is written in.
    pub fn of_content_type(content_type: &str) -> Option<Self> {
        let essence = content_type.split(';').next()?.trim().to_ascii_lowercase();
        let subtype = essence.strip_prefix("application/")?;
        match subtype.rsplit('+').next()? {
            "json" => Some(Self::Json),
            "vnd.kubernetes.protobuf" => Some(Self::Protobuf),
            "yaml" => Some(Self::Yaml),
            "cbor" | "cbor-seq" => Some(Self::Cbor),
            _ => None,
        }
    }

    /// Like [`Self::of_content_type`], for a request body: the apiserver takes an untyped one for JSON.
    pub fn of_request(content_type: Option<&str>) -> Option<Self> {
        content_type.filter(|value| !value.is_empty()).map_or(Some(Self::Json), Self::of_content_type)
    }
}

/// The same JSON, fit for a YAML reader: YAML has no room for some characters that JSON leaves bare.
pub fn json_as_yaml(json: &str) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.to_string(),
    };
    json.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::Encoding::{self, *};

    #[test]
    fn content_types_map_to_their_encoding() {
        for (content_type, expected) in [
            ("application/json;as=Table;v=v1;g=meta.k8s.io", Some(Json)),
            ("Application/JSON; charset=utf-8", Some(Json)),
            ("application/strategic-merge-patch+json", Some(Json)),
            ("application/vnd.kubernetes.protobuf;stream=watch", Some(Protobuf)),
            ("application/apply-patch+yaml", Some(Yaml)),
            ("application/cbor-seq", Some(Cbor)),
            ("text/json", None),
            ("", None),
        ] {
            assert_eq!(Encoding::of_content_type(content_type), expected, "{content_type}");
        }
        assert_eq!(Encoding::of_request(None), Some(Json));
    }
}
