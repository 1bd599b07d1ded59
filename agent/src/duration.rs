//! Lengths of time, as people type them in options and in the config.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer};

/// More would overflow the sums that it goes into.
const LONGEST: Duration = Duration::from_hours(100 * 365 * 24);

/// `30s`, `1.5m` or `7d`. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.trim().parse::<Span>().ok().and_then(|span| {
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
        }),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST)
        .ok_or("expected a length of time, such as 250ms, 30s, 1.5m, 2h or 7d")
}

/// The same with its unit, where a bare number could as well be milliseconds or days.
pub fn parse_with_unit(text: &str) -> Result<Duration, &'static str> {
    text.parse::<f64>()
        .map_or_else(|_| parse(text), |_| Err("expected a unit too, as in 250ms, 30s or 7d"))
}

/// A length of time in the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written(pub Duration);

impl<'a> Deserialize<'a> for Written {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        parse_with_unit(&String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}
