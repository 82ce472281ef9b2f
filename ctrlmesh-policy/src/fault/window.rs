//! When a fault is active.

use ctrlmesh_api::resource::EffectiveTime;
use ctrlmesh_wire::problem::FieldReporter;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::Time;
use k8s_openapi::jiff::tz::TimeZone;

/// The compiled `effectiveTime` of a fault.
#[derive(Debug, Default)]
pub struct FaultTimeWindow {
    /// The first second of the window, in UTC. `end` is the last.
    start: Option<Time>,
    end: Option<Time>,
    days: EffectiveTime,
}

impl FaultTimeWindow {
    /// Compiles `spec`, and reports its problems at `at`, which is the fault's `effectiveTime`.
    pub fn compile(spec: Option<&EffectiveTime>, at: &mut FieldReporter<'_>) -> Self {
        let Some(spec) = spec else { return Self::default() };
        for (field, values, range) in [
            ("daysOfWeek", &spec.days_of_week, 0..=6),
            ("daysOfMonth", &spec.days_of_month, 1..=31),
            ("months", &spec.months, 1..=12),
        ] {
            for (index, value) in values.iter().enumerate().filter(|(_, value)| !range.contains(*value)) {
                let (first, last) = (range.start(), range.end());
                let hint = if first == &0 { ", where 0 is Sunday" } else { "" };
                at.item(field, index).error(format!("{value} is out of range; use {first} to {last}{hint}"));
            }
        }
        Self {
            start: time(spec.start_time.as_deref(), &mut at.child("startTime")),
            end: time(spec.end_time.as_deref(), &mut at.child("endTime")),
            days: spec.clone(),
        }
    }

    /// Whether the fault is active at `now`. A window that spans midnight belongs to the day on which it starts.
    pub fn contains(&self, now: Timestamp) -> bool {
        let now = TimeZone::UTC.to_datetime(now);
        let time = k8s_openapi::jiff::civil::time(now.hour(), now.minute(), now.second(), 0);
        let (start, end) = (self.start.unwrap_or(Time::MIN), self.end.unwrap_or(Time::MAX));
        let day = match (start <= time, time <= end) {
            (true, true) => Some(now.date()),
            (true, false) if end < start => Some(now.date()),
            (false, true) if end < start => now.date().yesterday().ok(),
            _ => None,
        };
        let allows = |values: &[i32], value: i8| values.is_empty() || values.contains(&value.into());
        day.is_some_and(|day| {
            allows(&self.days.days_of_week, day.weekday().to_sunday_zero_offset())
                && allows(&self.days.days_of_month, day.day())
                && allows(&self.days.months, day.month())
        })
    }
}

fn time(text: Option<&str>, at: &mut FieldReporter<'_>) -> Option<Time> {
    let text = text.filter(|text| !text.is_empty())?;
    let time = Time::strptime("%H:%M:%S", text).ok();
    if time.is_none() {
        at.error(format!("{text:?} is not a time of day; write HH:MM:SS in UTC, from 00:00:00 to 23:59:59"));
    }
    time
}
