//! Prints a plan, for a terminal or for a pull request.

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use ctrlmesh_plan::compare::{Plan, PlanVerdict, PlannedChange, PlannedField, ShadowOutcome, Uncertainty};
use ctrlmesh_plan::record::WriteKind;

use crate::terminal::{BAD, GOOD, STRONG, WARNING, count, sanitize};

const LIMIT: &str = "A plan shows only the first step, on today's objects.";
/// The column at which an object's remarks begin.
const REMARKS_COLUMN: usize = 50;
/// A comment on a pull request may have 65,536 characters.
const MAX_MARKDOWN_BYTES: usize = 50_000;

/// What the changed operator's `shadows` have done, if all went well.
pub fn headline(plan: &Plan, shadows: &[ShadowOutcome], settle: Duration) -> String {
    let seconds = settle.as_secs();
    let led =
        if shadows.iter().all(|it| it.recording.progress.locks.is_empty()) { "took no lock" } else { "led" };
    match shadows.len() {
        _ if plan.verdict() == PlanVerdict::CannotTell => "Not all could be seen.".to_owned(),
        0 | 1 => format!("The shadow {led}, listed all that it watches, and was quiet for {seconds}s."),
        shards => {
            format!("{shards} shards {led}, listed all that they watch, and were quiet for {seconds}s.")
        }
    }
}

/// The plan for a terminal.
pub fn text(plan: &Plan, headline: &str) -> String {
    let changes = plan.changes.iter().map(|change| {
        let (style, lines) = (style_of(change.kind), lines_of(change));
        let mut lines = lines.iter();
        let first = format!("{style}{}{style:#}\n", lines.next().map_or("", String::as_str));
        lines.fold(first, |text, line| text + line + "\n")
    });
    let style = match plan.verdict() {
        PlanVerdict::NoChanges => GOOD,
        PlanVerdict::Changes => STRONG,
        PlanVerdict::CannotTell => BAD,
    };
    let notes = notes(plan).iter().map(|it| format!("{it}\n")).collect();
    let end = format!("{style}{}{style:#}\n{LIMIT}\n", summary(plan));
    let parts = [format!("{headline}\n"), changes.collect(), notes, uncertainties(&plan.uncertainties), end];
    parts.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n")
}

/// The plan as Markdown. All text from the cluster is in code blocks, so it stays text.
pub fn markdown(plan: &Plan, headline: &str, workload: &str) -> String {
    let (mut changes, mut shown) = (String::new(), 0);
    for lines in plan.changes.iter().map(lines_of) {
        // A diff block colours `!`, and not `~`.
        let block = lines.join("\n") + "\n";
        let block = block.strip_prefix('~').map_or(block.clone(), |rest| format!("!{rest}"));
        if changes.len() + block.len() > MAX_MARKDOWN_BYTES {
            break;
        }
        (changes, shown) = (changes + &block, shown + 1);
    }
    let mut text =
        format!("### ctrlmesh plan for `{workload}`\n\n**{}**\n\n{headline} {LIMIT}\n", summary(plan));
    text += &code_block("diff", &changes);
    if let more @ 1.. = plan.changes.len() - shown {
        text += &format!("\n{} not shown here; `-o json` has all.\n", count(more, "more change"));
    }
    let remarks = notes(plan).iter().map(|it| format!("{it}\n")).collect::<String>()
        + &uncertainties(&plan.uncertainties);
    text + &code_block("text", &anstream::adapter::strip_str(&remarks).to_string())
}

/// Each reason why a plan cannot tell, with the end of its shadow's log.
pub fn uncertainties(all: &[Uncertainty]) -> String {
    let one = |it: &Uncertainty| {
        let log: String =
            it.log.lines().map(|line| format!("    | {}\n", sanitize(&line.replace('\t', " ")))).collect();
        format!("{WARNING}?{WARNING:#} {}\n{log}", sanitize(&it.reason))
    };
    all.iter().map(one).collect()
}

fn code_block(language: &str, content: &str) -> String {
    if content.is_empty() {
        return String::new();
    }
    let longest = content.split(|it| it != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(3.max(longest + 1));
    format!("\n{fence}{language}\n{content}{fence}\n")
}

fn style_of(kind: WriteKind) -> Style {
    match kind {
        WriteKind::Create => AnsiColor::Green.on_default(),
        WriteKind::Change => AnsiColor::Yellow.on_default(),
        WriteKind::Delete => AnsiColor::Red.on_default(),
    }
}

/// The object with its remarks, and then its fields and what would refuse it.
fn lines_of(change: &PlannedChange) -> Vec<String> {
    let mut remarks = Vec::new();
    if !change.shards.is_empty() {
        remarks.push(listed(&change.shards, "and") + if change.shards_disagree { " disagree" } else { "" });
    }
    remarks.extend(
        (change.restarts_pods > 0)
            .then(|| format!("restarts {}", count(change.restarts_pods as usize, "pod"))),
    );
    for refusal in &change.refusals {
        let whom = if refusal.shards.len() == change.shards.len() {
            "it".to_owned()
        } else {
            listed(&refusal.shards, "and")
        };
        remarks.push(format!("{} would refuse {whom}", refusal.by));
    }
    let sign = match change.kind {
        WriteKind::Create => '+',
        WriteKind::Change => '~',
        WriteKind::Delete => '-',
    };
    let head = format!("{sign} {:REMARKS_COLUMN$} {}", change.object.to_string(), remarks.join("; "));
    let fields = change.fields.iter().flat_map(|it| field_lines(it, change.kind));
    let refusals = change.refusals.iter().map(|it| format!("    {} says: {}", it.by, it.message));
    [head.trim_end().to_owned()].into_iter().chain(fields).chain(refusals).map(|it| sanitize(&it)).collect()
}

fn field_lines(field: &PlannedField, kind: WriteKind) -> Vec<String> {
    let shown = |value: &Option<String>| value.clone().unwrap_or_else(|| "(none)".to_owned());
    let after = listed(&field.after.iter().map(shown).collect::<Vec<_>>(), "or");
    let line = match (kind, &field.before) {
        (WriteKind::Create, None) => format!("    {}: {after}", field.path),
        (_, before) => format!("    {}: {} → {after}", field.path, shown(before)),
    };
    [line].into_iter().chain(field.excerpt.iter().map(|it| format!("      {it}"))).collect()
}

/// `a, b and c`.
fn listed(items: &[String], conjunction: &str) -> String {
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} {conjunction} {last}", others.join(", ")),
        _ => items.concat(),
    }
}

fn notes(plan: &Plan) -> Vec<String> {
    let calls = plan.outside_calls.iter().map(|(host, is_refused)| match is_refused {
        true => format!(
            "It tried to call {host}, which was refused. --allow-host lets the shadows call a host for real."
        ),
        false => format!("It called {host}."),
    });
    let reads = plan.reads_outside_shard.iter().map(|(resource, namespace)| {
        format!("A shard read {resource} in namespace {namespace}, where it cannot watch them. Leave them undivided.")
    });
    calls.chain(reads).chain(plan.notes.iter().cloned()).map(|it| sanitize(&it)).collect()
}

fn summary(plan: &Plan) -> String {
    let counts = plan.counts();
    let counts =
        format!("{} to create, {} to change, {} to delete.", counts.create, counts.change, counts.delete);
    let left_out = match plan.left_out {
        0 => String::new(),
        1 => " 1 change that today's operator makes too is left out.".to_owned(),
        more => format!(" {more} changes that today's operator makes too are left out."),
    };
    match plan.verdict() {
        PlanVerdict::NoChanges => format!("No changes.{left_out}"),
        PlanVerdict::Changes => format!("Plan: {counts}{left_out}"),
        PlanVerdict::CannotTell => format!("Cannot tell. What was seen: {counts}{left_out}"),
    }
}

#[cfg(test)]
mod tests {
    use ctrlmesh_plan::compare::PlannedRefusal;
    use ctrlmesh_plan::record::{RefusedBy, WrittenObjectKey};

    use super::*;

    fn plan(value: &str) -> Plan {
        let object = WrittenObjectKey {
            resource: "configmaps".into(),
            namespace: "a".into(),
            name: "sum".into(),
            ..Default::default()
        };
        let after = vec![Some(value.to_owned()), None];
        let field =
            PlannedField { path: "data.total".into(), before: Some("3".into()), after, excerpt: None };
        let change = PlannedChange {
            object,
            shards: vec!["one".into(), "two".into()],
            shards_disagree: true,
            refusals: vec![PlannedRefusal {
                by: RefusedBy::Fence,
                message: "not yours".into(),
                shards: vec!["two".into()],
            }],
            fields: vec![field],
            ..PlannedChange::default()
        };
        Plan { changes: vec![change], left_out: 2, ..Plan::default() }
    }

    #[test]
    fn a_change_has_its_shards_its_fields_and_its_refusal() {
        let text = anstream::adapter::strip_str(&text(&plan("1\x1b[2J"), "Done.")).to_string();
        let lines: Vec<_> =
            text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let expected = [
            "Done.",
            "",
            "~ configmaps a/sum one and two disagree; the fence would refuse two",
            "data.total: 3 → 1?[2J or (none)",
            "the fence says: not yours",
            "",
            "Plan: 0 to create, 1 to change, 0 to delete. 2 changes that today's operator makes too are left out.",
            LIMIT,
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn a_value_cannot_end_its_code_block_and_a_long_plan_fits_in_a_comment() {
        let text = markdown(&plan("````\n# heading"), "Done.", "Deployment/db");
        assert!(text.contains("\n`````diff\n! configmaps") && text.ends_with("\n`````\n"), "{text}");
        assert!(!text.contains("\n# heading"));

        let mut long = plan("1");
        long.changes = vec![long.changes[0].clone(); 1000];
        let text = markdown(&long, "Done.", "Deployment/db");
        assert!(
            text.len() < 65_536 && text.contains("1000 to change") && text.contains("more changes not shown")
        );
    }
}
