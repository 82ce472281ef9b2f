//! Collects what validation finds wrong in a manifest, each problem with the path of its field, as Kubernetes'
//! `field.ErrorList` does.

use std::fmt;

use serde::Serialize;

/// Whether a problem stops a manifest from being used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProblemSeverity {
    /// The manifest is rejected.
    Error,
    /// The manifest works, but probably not as its author meant.
    Warning,
}

/// One finding about one field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ValidationProblem {
    /// Whether the problem rejects the manifest.
    pub severity: ProblemSeverity,
    /// The resource, as `Kind/name`. Empty when the problem is with the file itself.
    pub object: String,
    /// The field's path, as `spec.limits[0].selector`. Empty when the problem is with the whole object.
    pub field: String,
    /// What is wrong, and the likely fix.
    pub message: String,
}

impl fmt::Display for ValidationProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in [&self.object, &self.field].into_iter().filter(|place| !place.is_empty()) {
            // These come from the file, and must not break a log line or drive a terminal.
            for c in place.chars() {
                if c.is_control() { write!(f, "{}", c.escape_default()) } else { write!(f, "{c}") }?;
            }
            f.write_str(": ")?;
        }
        f.write_str(&self.message)
    }
}

/// Everything found so far, so that one pass reports all that is wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ValidationProblems(pub Vec<ValidationProblem>);

impl ValidationProblems {
    /// Starts reporting on the resource `Kind/name`.
    pub fn on(&mut self, object: impl Into<String>) -> FieldReporter<'_> {
        FieldReporter { problems: self, object: object.into(), path: String::new() }
    }

    /// The problems that reject the manifest.
    pub fn errors(&self) -> impl Iterator<Item = &ValidationProblem> {
        self.0.iter().filter(|problem| problem.severity == ProblemSeverity::Error)
    }

    /// The problems that do not reject the manifest.
    pub fn warnings(&self) -> impl Iterator<Item = &ValidationProblem> {
        self.0.iter().filter(|problem| problem.severity == ProblemSeverity::Warning)
    }

    /// Whether the manifest is rejected.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }
}

/// One line: the first error, and how many follow it.
impl fmt::Display for ValidationProblems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut errors = self.errors();
        let Some(first) = errors.next() else { return f.write_str("no errors") };
        match errors.count() {
            0 => write!(f, "{first}"),
            more => write!(f, "{first} (and {more} more: `ctrlmesh check` lists them)"),
        }
    }
}

impl std::error::Error for ValidationProblems {}

/// Reports problems at one field of a resource.
#[derive(Debug)]
pub struct FieldReporter<'a> {
    problems: &'a mut ValidationProblems,
    object: String,
    path: String,
}

impl FieldReporter<'_> {
    /// The reporter for the subfield `name`.
    pub fn child(&mut self, name: &str) -> FieldReporter<'_> {
        let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        FieldReporter { problems: self.problems, object: self.object.clone(), path }
    }

    /// The reporter for entry `index` of the subfield `name`, which is a list.
    pub fn item(&mut self, name: &str, index: usize) -> FieldReporter<'_> {
        self.child(&format!("{name}[{index}]"))
    }

    /// The reporter for entry `index` of this field, which is a list.
    pub fn index(&mut self, index: usize) -> FieldReporter<'_> {
        FieldReporter {
            problems: self.problems,
            object: self.object.clone(),
            path: format!("{}[{index}]", self.path),
        }
    }

    /// Rejects the manifest because of this field.
    pub fn error(&mut self, message: impl Into<String>) {
        self.report(ProblemSeverity::Error, message.into());
    }

    /// Notes that this field is probably a mistake.
    pub fn warn(&mut self, message: impl Into<String>) {
        self.report(ProblemSeverity::Warning, message.into());
    }

    fn report(&mut self, severity: ProblemSeverity, message: String) {
        let (object, field) = (self.object.clone(), self.path.clone());
        self.problems.0.push(ValidationProblem { severity, object, field, message });
    }
}
